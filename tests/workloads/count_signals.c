/* Prints its pid, and the number of each SIGINT, SIGTERM, SIGCONT or real-time signal that
 * it gets. Ends on SIGUSR1. */
#include "burn.h"
#include <signal.h>

int main(void)
{
    sigset_t set;
    int signals[] = { SIGINT, SIGTERM, SIGCONT, SIGUSR1, SIGRTMIN + 1 }, signo;
    sigemptyset(&set);
    for (int i = 0; i < 5; i++)
        sigaddset(&set, signals[i]);
    sigprocmask(SIG_BLOCK, &set, NULL);
    setlinebuf(stdout);
    printf("%d\n", getpid());
    while (sigwait(&set, &signo) == 0 && signo != SIGUSR1)
        printf("%d\n", signo);
    return 0;
}
