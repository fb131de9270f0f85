/* Computes at the end of awkward stacks, and prints what glibc's backtrace() finds there,
 * outermost first: through a libc callback, a realigned frame with a variable-length array,
 * and two signal frames, one of them on an alternate stack. */
#include "burn.h"
#include <dlfcn.h>
#include <execinfo.h>
#include <libgen.h>
#include <signal.h>

NAMED void leaf(void)
{
    void *frames[64];
    for (int depth = backtrace(frames, 64); depth-- > 0;) {
        Dl_info found;
        CHECK(dladdr(frames[depth], &found) != 0);
        /* Only the program's own functions are sure to have names here. */
        printf("%s%c", strstr(found.dli_fname, "libc") ? "libc" : found.dli_sname, depth ? ' ' : '\n');
    }
    BURN_MS(100);
}

NAMED void realigned(int size)
{
    char variable[size];
    _Alignas(64) char aligned[64];
    KEEP_BUFFER(variable);
    KEEP_BUFFER(aligned);
    leaf();
    KEEP_BUFFER(variable);
}

NAMED int compare(const void *a, const void *b)
{
    realigned(100);
    return *(const int *)a - *(const int *)b;
}

NAMED void on_signal(int signo)
{
    if (signo == SIGUSR1)
        raise(SIGUSR2);
    realigned(signo);
    KEEP_FRAME();
}

int main(void)
{
    static char stack[1 << 16];
    int numbers[] = { 2, 1 };
    CHECK(sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = sizeof stack }, NULL) == 0);
    CHECK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_signal }, NULL) == 0);
    CHECK(sigaction(SIGUSR2, &(struct sigaction){ .sa_handler = on_signal, .sa_flags = SA_ONSTACK }, NULL) == 0);
    leaf();
    qsort(numbers, 2, sizeof *numbers, compare);
    raise(SIGUSR1);
    return 0;
}
