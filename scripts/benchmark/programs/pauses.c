/* pauses SECONDS: spins on every core, pinned, and prints the share of the time in which it
 * was not running: the sum of all gaps of over a microsecond between readings of the clock. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static int64_t duration;
static _Atomic int64_t paused;

static int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void *spin(void *core)
{
    cpu_set_t only;
    int64_t gaps = 0;
    CPU_ZERO(&only);
    CPU_SET((intptr_t)core, &only);
    pthread_setaffinity_np(pthread_self(), sizeof only, &only);
    for (int64_t last = now(), end = last + duration, next; last < end; last = next)
        gaps += (next = now()) - last > 1000 ? next - last : 0;
    paused += gaps;
    return NULL;
}

int main(int argc, char **argv)
{
    cpu_set_t allowed;
    pthread_t threads[CPU_SETSIZE];
    int count = 0;
    duration = argc > 1 ? atof(argv[1]) * 1e9 : 1e9;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (intptr_t core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &allowed))
            pthread_create(&threads[count++], NULL, spin, (void *)core);
    for (int index = 0; index < count; index++)
        pthread_join(threads[index], NULL);
    printf("paused=%f\n", (double)paused / duration / count);
    return 0;
}
