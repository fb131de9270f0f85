/* uneven_work MODE: spends 600 ms of CPU in `plain_work`, and prints the microseconds that
 * it spends in `uneven_work`, which is hard to sample fairly:
 *   threads   threads of 0.3 ms each
 *   calls     system calls of many ticks each
 *   locked    bursts that keep step with the kernel's tick, and end before it */
#include "burn.h"
#include <pthread.h>
#include <sys/mman.h>

static int64_t spent;
static char mode;

NAMED static void plain_work(void) { BURN_MS(600); }

NAMED static void *uneven_work(void *unused)
{
    int64_t start = thread_cpu_us();
    if (mode == 'c')
        munmap(mmap(NULL, 256 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0), 256 << 20);
    else
        BURN_US(mode == 't' ? 300 : 500);
    spent += thread_cpu_us() - start;
    return unused;
}

static void *repeat(void *unused)
{
    struct timespec before, now;
    pthread_t id;
    while (spent < 600000) {
        if (mode == 'l') { /* The coarse clock moves at each tick. */
            clock_gettime(CLOCK_MONOTONIC_COARSE, &before);
            do
                usleep(100), clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
            while (now.tv_nsec == before.tv_nsec);
        }
        if (mode == 't')
            CHECK(pthread_create(&id, NULL, uneven_work, NULL) == 0 && pthread_join(id, NULL) == 0);
        else
            uneven_work(NULL);
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t id;
    CHECK(argc == 2);
    mode = argv[1][0];
    plain_work();
    CHECK(pthread_create(&id, NULL, repeat, NULL) == 0 && pthread_join(id, NULL) == 0);
    printf("%ld\n", (long)spent);
    return 0;
}
