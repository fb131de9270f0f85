/* Threads that allocate all the time, one after another and with a fork between. Also built
 * with jemalloc, with ThreadSanitizer, and statically. */
#include "burn.h"
#include <pthread.h>
#ifndef NAME
#define NAME "allocating_threads"
#endif

NAMED static void allocating_work(void)
{
    for (int64_t end = thread_cpu_us() + 150000; thread_cpu_us() < end;) {
        for (int count = 0; count < 200000; count++) {
            void *block = malloc(1 + count % 4000 * 7);
            KEEP_BUFFER(block);
            free(block);
        }
    }
}

NAMED static void *worker(void *unused)
{
    allocating_work();
    KEEP_FRAME();
    return unused;
}

int main(void)
{
    for (int round = 0; round < 3; round++) {
        pthread_t id;
        CHECK(pthread_create(&id, NULL, worker, NULL) == 0 && pthread_join(id, NULL) == 0);
        pid_t child = fork();
        if (child == 0)
            _exit(7);
        expect_exit(child, 7);
    }
    say(NAME " ok");
    return 0;
}
