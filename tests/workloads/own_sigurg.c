/* Uses SIGURG itself: first through a signalfd, then with a handler. It must get each
 * of its own signals once, when it is ready for it, and no other. */
#include "burn.h"
#include <signal.h>
#include <sys/signalfd.h>

static volatile sig_atomic_t handled, last_value;

NAMED static void with_handler_work(void) { BURN_MS(10); }
NAMED static void while_blocked_work(void) { BURN_MS(20); }

static void on_sigurg(int signo, siginfo_t *info, void *context)
{
    CHECK(signo == SIGURG && context != NULL);
    last_value = info->si_value.sival_int;
    handled++;
}

int main(void)
{
    sigset_t urgent, none;
    struct signalfd_siginfo taken;
    struct sigaction action = { .sa_sigaction = on_sigurg, .sa_flags = SA_SIGINFO }, old;
    sigemptyset(&none);
    sigemptyset(&urgent);
    sigaddset(&urgent, SIGURG);

    CHECK(sigprocmask(SIG_BLOCK, &urgent, NULL) == 0);
    int fd = signalfd(-1, &urgent, SFD_NONBLOCK);
    while_blocked_work();
    CHECK(read(fd, &taken, sizeof taken) == -1 && kill(getpid(), SIGURG) == 0);
    while_blocked_work();
    CHECK(read(fd, &taken, sizeof taken) == sizeof taken && taken.ssi_pid == (unsigned)getpid());
    CHECK(read(fd, &taken, sizeof taken) == -1);

    CHECK(sigaction(SIGURG, &action, &old) == 0 && old.sa_handler == SIG_DFL);
    CHECK(raise(SIGURG) == 0);
    while_blocked_work();
    CHECK(handled == 0 && sigsuspend(&none) == -1 && handled == 1);

    CHECK(sigprocmask(SIG_UNBLOCK, &urgent, NULL) == 0);
    for (int round = 2; round < 25; round++) {
        with_handler_work();
        CHECK(sigqueue(getpid(), SIGURG, (union sigval){ .sival_int = round }) == 0);
        CHECK(handled == round && last_value == round);
    }
    CHECK(sigaction(SIGURG, NULL, &old) == 0 && old.sa_sigaction == on_sigurg);
    say("own_sigurg ok");
    return 0;
}
