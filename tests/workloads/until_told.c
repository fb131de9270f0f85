/* until_told [DEPTH]: computes, at varying depths up to DEPTH, until its standard input
 * closes. Prints its pid, and then a dot after each 100 ms of CPU. */
#include "burn.h"
#include <poll.h>

NAMED static void patient_work(void) { BURN_MS(1); }

NAMED static void descend(int depth)
{
    depth > 0 ? descend(depth - 1) : patient_work();
    KEEP_FRAME();
}

int main(int argc, char **argv)
{
    int deepest = argc > 1 ? atoi(argv[1]) : 1;
    printf("%d\n", getpid());
    while (fflush(stdout), poll(&(struct pollfd){ .fd = 0, .events = POLLIN }, 1, 0) == 0) {
        for (int64_t end = thread_cpu_us() + 100000; thread_cpu_us() < end;)
            descend(rand() % deepest);
        puts(".");
    }
    puts("until_told ok");
    return 0;
}
