/* Sets every signal to its default and then ignores every one, as daemons do. */
#include "burn.h"
#include <signal.h>

NAMED static void after_default_work(void) { BURN_MS(150); }
NAMED static void after_ignore_work(void) { BURN_MS(150); }

int main(void)
{
    CHECK(signal(SIGURG, SIG_DFL) == SIG_DFL);
    for (int signo = 1; signo < NSIG; signo++)
        sigaction(signo, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
    after_default_work();
    for (int signo = 1; signo < NSIG; signo++)
        signal(signo, SIG_IGN);
    after_ignore_work();
    CHECK(raise(SIGURG) == 0 && signal(SIGURG, SIG_DFL) == SIG_IGN);
    say("reset_signals ok");
    return 0;
}
