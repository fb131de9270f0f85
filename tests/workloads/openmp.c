/* Computes in an OpenMP team, whose threads are still there at exit. */
#include "burn.h"

NAMED static void parallel_work(void) { BURN_MS(100); }

int main(void)
{
#pragma omp parallel num_threads(4)
    parallel_work();
    say("openmp ok");
    return 0;
}
