/* crowd threads TOTAL AT_ONCE [MICROSECONDS] | crowd forks TOTAL | crowd execs TOTAL
 * Starts that many, and prints the nanoseconds that each took on average. */
#include "burn.h"
#include <pthread.h>
#include <spawn.h>

static pthread_barrier_t together;
static int work_us, at_once = 1;

NAMED static void *crowd_work(void *unused)
{
    if (at_once > 1)
        pthread_barrier_wait(&together);
    if (work_us)
        BURN_US(work_us);
    return unused;
}

int main(int argc, char **argv)
{
    struct timespec start, end;
    CHECK(argc >= 3);
    int total = atoi(argv[2]);
    at_once = argc > 3 ? atoi(argv[3]) : 1;
    work_us = argc > 4 ? atoi(argv[4]) : 0;
    pthread_t ids[at_once];
    pthread_barrier_init(&together, NULL, at_once);
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int done = 0; done < total; done += at_once) {
        pid_t child;
        if (argv[1][0] == 't') {
            for (int i = 0; i < at_once; i++)
                CHECK(pthread_create(&ids[i], NULL, crowd_work, NULL) == 0);
            for (int i = 0; i < at_once; i++)
                CHECK(pthread_join(ids[i], NULL) == 0);
            continue;
        }
        if (argv[1][0] == 'e')
            CHECK(posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){ "true", NULL }, environ) == 0);
        else if ((child = fork()) == 0)
            _exit(0);
        expect_exit(child, 0);
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("each_ns=%.0f\n", ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / total);
    return 0;
}
