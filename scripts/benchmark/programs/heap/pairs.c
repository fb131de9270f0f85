/* pairs COUNT SIZE: frees and allocates so many blocks, 64 held at a time, and prints the CPU time of each pair. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int count, char **words)
{
    static void *volatile held[64];
    if (count != 3)
        return 2;
    long pairs = atol(words[1]), size = atol(words[2]);
    double start = now();
    for (long i = 0; i < pairs; i++) {
        free(held[i % 64]);
        held[i % 64] = malloc(size);
    }
    printf("each_ns=%.2f\n", (now() - start) / pairs);
    return 0;
}
