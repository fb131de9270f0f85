/* waits lock|barrier|write|switch COUNT: prints the nanoseconds of CPU time that each took.
 * waits threads|processes COUNT: so many sleep, while the first thread naps for four seconds. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static pthread_barrier_t barrier;
static long count;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void *rest(void *unused)
{
    sleep(4);
    return unused;
}

static void *meet(void *unused)
{
    for (long i = 0; i < count; i++)
        pthread_barrier_wait(&barrier);
    return unused;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    const char *what = argv[1];
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_t thread;
    count = atol(argv[2]);
    double start = now();
    if (!strcmp(what, "lock")) {
        for (long i = 0; i < count; i++) {
            pthread_mutex_lock(&mutex);
            pthread_mutex_unlock(&mutex);
        }
    } else if (!strcmp(what, "barrier")) {
        pthread_barrier_init(&barrier, NULL, 1);
        meet(NULL);
    } else if (!strcmp(what, "switch")) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
        pthread_barrier_init(&barrier, NULL, 2);
        pthread_create(&thread, NULL, meet, NULL);
        meet(NULL);
    } else if (!strcmp(what, "write")) {
        int file = open("/dev/null", O_WRONLY);
        for (long i = 0; i < count; i++)
            if (write(file, "", 1) != 1)
                return 1;
    } else {
        for (long i = 0; i < count; i++) {
            if (!strcmp(what, "threads"))
                pthread_create(&thread, NULL, rest, NULL);
            else if (fork() == 0)
                _exit(rest(NULL) != NULL);
        }
        for (int i = 0; i < 400; i++)
            usleep(10000);
        while (wait(NULL) > 0) {
        }
    }
    printf("each_ns=%.1f\n", (now() - start) / (count ? count : 1));
}
