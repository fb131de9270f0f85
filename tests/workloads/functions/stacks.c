/* Checks backtrace() under patched calls, and then spends its time in them: in very many, and in a long one.
 * With an argument, it does so on a thread that blocks rprof's signal, and so is sampled from outside. */
#include "burn.h"
#include <dlfcn.h>
#include <execinfo.h>
#include <sys/syscall.h>

static volatile long sink;

NAMED void f_traces(void)
{
    void *frames[3];
    const char *names[] = {"f_traces", "f_outer", "main"};
    CHECK(backtrace(frames, 3) == 3);
    for (int i = 0; i < 3; i++) {
        Dl_info info;
        CHECK(dladdr(frames[i], &info) && info.dli_sname && strcmp(info.dli_sname, names[i]) == 0);
    }
}
NAMED void f_long(void) { BURN_MS(200); }
NAMED void f_short(void) { sink++; }
NAMED void f_calls_at_once(void) { f_short(); KEEP_FRAME(); }
NAMED void f_outer(void)
{
    f_traces();
    for (int64_t end = thread_cpu_us() + 600000; thread_cpu_us() < end;)
        for (int i = 0; i < 100000; i++) f_calls_at_once();
    f_long();
    KEEP_FRAME();
}

int main(int count, char **)
{
    uint64_t all = -1;
    if (count > 1) CHECK(syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, 8) == 0);
    f_outer();
    BURN_MS(200);
    say("stacks ok");
}
