/* Takes backtraces from a timer's handler, wherever it interrupts patched calls. Prints how many calls it made. */
#include "burn.h"
#include <execinfo.h>
#include <signal.h>
#include <sys/time.h>

static volatile long handled, whole, sink;
static void *outermost;

static void *bottom_of_stack(void)
{
    void *frames[64];
    return frames[backtrace(frames, 64) - 1];
}

NAMED void f_handler(int)
{
    whole += bottom_of_stack() == outermost;
    handled++;
}
NAMED double f_inner(double x) { sink++; return x + 1; }
NAMED double f_outer(double x) { return 2 * f_inner(x); }

int main(void)
{
    long calls = 0;
    outermost = bottom_of_stack();
    signal(SIGALRM, f_handler);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL) == 0);
    for (; handled < 1000; calls += 2) CHECK(f_outer(calls) == 2 * calls + 2);
    signal(SIGALRM, SIG_IGN);
    /* Only the few instructions of a stub are without unwind information. */
    CHECK(whole * 4 > handled * 3);
    printf("%ld\n", calls + handled);
}
