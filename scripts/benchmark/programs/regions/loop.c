/* Times an empty region. */
#include "rprof.h"
#include <stdio.h>
#include <time.h>

int main(void)
{
    enum { CALLS = 5000000 };
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int call = 0; call < CALLS; call++) {
        rprof_begin("advance_step");
        rprof_end();
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("each_ns=%.2f\n", ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / CALLS);
}
