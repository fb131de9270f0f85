/* Prints the least time for one of `count` repeats, over several batches, as NAME=NANOSECONDS. */
#include <stdio.h>
#include <time.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void measure(const char *name, int count, void (*batch)(int))
{
    double least = 1e18;
    for (int round = 0; round < 30; round++) {
        double start = now();
        batch(count);
        double each = (now() - start) / count;
        /* At first rprof draws every call, however short. */
        if (round >= 15 && each < least)
            least = each;
    }
    printf("%s=%.1f\n", name, least);
}
