/* A library with a parallel region, which comes out right only if all its calls reach one runtime. */
#include <omp.h>

int team(void)
{
    int seen = 0;
#pragma omp parallel num_threads(3) reduction(| : seen)
    seen = 1 << omp_get_thread_num();
    return seen;
}
