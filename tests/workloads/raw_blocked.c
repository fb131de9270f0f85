/* Blocks every signal by a bare system call, which no hook sees. */
#include "burn.h"
#include <signal.h>
#include <sys/syscall.h>

NAMED static void hidden_from_hooks_work(void) { BURN_MS(800); }

int main(void)
{
    uint64_t all = ~UINT64_C(0);
    CHECK(syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof all) == 0);
    hidden_from_hooks_work();
    say("raw_blocked ok");
    return 0;
}
