// Unwinds through patched functions, and then pauses: no call that was left may include the pause.
#include "burn.h"
#include <pthread.h>
#include <signal.h>
#include <stdexcept>

static int destroyed;
struct Counted {
    ~Counted() { destroyed++; }
};

namespace work {
NAMED void f_throws(int depth)
{
    Counted counted;
    if (depth == 0) throw std::runtime_error("thrown");
    if (depth > 0) f_throws(depth - 1);
}
NAMED void f_passes_on(int depth) { f_throws(depth + destroyed * 0); }
NAMED void f_calls_at_once() { f_passes_on(3); KEEP_FRAME(); }
NAMED void f_rethrows()
{
    try { f_calls_at_once(); } catch (...) { throw; }
}
NAMED bool f_catches()
{
    try { f_rethrows(); } catch (const std::runtime_error &) { return true; }
    return false;
}
}

NAMED void f_ends_thread(int how)
{
    Counted counted;
    if (how == 0) pthread_exit(nullptr);
    pthread_cancel(pthread_self());
    pthread_testcancel();
}
// The header says that raise never throws.
static int (*volatile raise_and_unwind)(int) = raise;
NAMED void f_handler(int) { f_ends_thread(0); KEEP_FRAME(); }
NAMED void *f_thread(void *how)
{
    Counted counted;
    (long)how == 2 ? (void)raise_and_unwind(SIGUSR1) : f_ends_thread((long)how);
    abort();
}
NAMED void f_pause() { usleep(50000); KEEP_FRAME(); }

int main()
{
    for (int i = 0; i < 100; i++) CHECK(work::f_catches());
    try { work::f_passes_on(0); } catch (const std::exception &) { destroyed += 1000; }
    f_pause();
    CHECK(destroyed == 1401);
#ifndef NO_THREADS // glibc ends threads with libgcc's shared unwinder, which mixes with no other.
    signal(SIGUSR1, f_handler);
    for (long how = 0; how < 3; how++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, nullptr, f_thread, (void *)how) == 0 && pthread_join(thread, nullptr) == 0);
    }
    CHECK(destroyed == 1407);
#endif
    say("unwinding ok");
}
