/* Blocks every signal, as a server that takes them through sigwait or ppoll does. The mask
 * must read back whole, in threads and after an exec too, and no wait may find a signal. */
#include "burn.h"
#include <poll.h>
#include <pthread.h>
#include <signal.h>

NAMED static void blocked_main_work(void) { BURN_MS(5); }
NAMED static void blocked_thread_work(void) { BURN_MS(100); }
NAMED static void blocked_handler_work(void) { BURN_MS(100); }
NAMED static void blocked_exec_work(void) { BURN_MS(100); }

static int is_blocked(void)
{
    sigset_t mask;
    CHECK(pthread_sigmask(SIG_BLOCK, NULL, &mask) == 0);
    return sigismember(&mask, SIGURG);
}

static void *thread(void *unused)
{
    blocked_thread_work();
    CHECK(is_blocked());
    return unused;
}

static void on_sigusr1(int signo)
{
    sigset_t all;
    (void)signo;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL); /* Undone by the return. */
    blocked_handler_work();
}

int main(int argc, char **argv)
{
    sigset_t all, none, pending;
    struct timespec brief = { 0, 100000 };
    struct sigaction action = { .sa_handler = on_sigusr1 }, read_back;
    pthread_t id;
    if (argc > 1) {
        blocked_exec_work();
        CHECK(is_blocked());
        say("blocked_signals ok");
        return 0;
    }
    sigfillset(&all);
    sigemptyset(&none);
    sigemptyset(&pending);
    action.sa_mask = all;
    CHECK(sigaction(SIGUSR1, &action, NULL) == 0 && raise(SIGUSR1) == 0 && !is_blocked());
    CHECK(sigaction(SIGUSR1, NULL, &read_back) == 0 && sigismember(&read_back.sa_mask, SIGURG));

    CHECK(sigprocmask(SIG_SETMASK, &all, NULL) == 0 && is_blocked());
    CHECK(pthread_create(&id, NULL, thread, NULL) == 0);
    for (int round = 0; round < 30; round++) {
        blocked_main_work();
        CHECK(sigpending(&pending) == 0 && sigisemptyset(&pending));
        CHECK(sigtimedwait(&all, NULL, &brief) == -1 && errno == EAGAIN);
        CHECK(ppoll(NULL, 0, &brief, &none) == 0);
    }
    CHECK(pthread_join(id, NULL) == 0);
    execl(own_path(), argv[0], "again", (char *)NULL);
    CHECK(!"exec failed");
}
