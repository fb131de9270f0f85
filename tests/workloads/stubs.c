/* Spends its time in calls so short that much of it falls in the PLT and the vDSO. */
#include "burn.h"
#include <pthread.h>

int main(void)
{
    struct timespec now;
    for (int64_t end = thread_cpu_us() + 1500000; thread_cpu_us() < end;) {
        for (int i = 0; i < 3000000; i++)
            pthread_testcancel();
        for (int i = 0; i < 100000; i++)
            clock_gettime(CLOCK_MONOTONIC, &now);
    }
    return 0;
}
