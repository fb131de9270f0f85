// Throws without pause, and unwinds threads by pthread_cancel and pthread_exit, and out of a
// signal handler through the hook on pthread_sigmask. Every destructor must run.
#include "burn.h"
#include <atomic>
#include <pthread.h>
#include <signal.h>
#include <stdexcept>

static std::atomic<int> destroyed, spun;
struct Guard {
    ~Guard() { destroyed++; }
};

NAMED static void thrower() { throw std::runtime_error("expected"); }

NAMED static void throwing_work()
{
    for (int64_t end = thread_cpu_us() + 200000; thread_cpu_us() < end;) {
        for (int count = 0; count < 20000; count++) {
            try {
                thrower();
            } catch (const std::runtime_error &) {
            }
        }
    }
}

NAMED static void cancelled_work() { BURN_MS(100); }

static void *cancelled(void *)
{
    Guard guard;
    cancelled_work();
    spun = 1;
    for (;;)
        pause();
}

static void *leaves_from_handler(void *)
{
    Guard guard;
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, SIGUSR1);
    signal(SIGUSR1, [](int) { pthread_exit(nullptr); });
    // Through a pointer, or the compiler takes it that nothing unwinds from here.
    int (*volatile change)(int, const sigset_t *, sigset_t *) = pthread_sigmask;
    change(SIG_BLOCK, &one, nullptr);
    raise(SIGUSR1);
    change(SIG_UNBLOCK, &one, nullptr);
    abort();
}

int main()
{
    pthread_t id;
    void *result;
    CHECK(pthread_create(&id, nullptr, cancelled, nullptr) == 0);
    do
        throwing_work();
    while (!spun);
    CHECK(pthread_cancel(id) == 0 && pthread_join(id, &result) == 0 && result == PTHREAD_CANCELED);
    CHECK(pthread_create(&id, nullptr, leaves_from_handler, nullptr) == 0 && pthread_join(id, nullptr) == 0);
    CHECK(destroyed == 2);
    say("cancel_and_throw ok");
}
