/* The first thread leaves, and another computes on and ends the process. */
#include "burn.h"
#include <pthread.h>

NAMED static void last_thread_work(void) { BURN_MS(300); }

NAMED static void *last_thread(void *first)
{
    CHECK(pthread_join((pthread_t)first, NULL) == 0);
    last_thread_work();
    say("main_leaves_first ok");
    return NULL;
}

int main(void)
{
    pthread_t id;
    CHECK(pthread_create(&id, NULL, last_thread, (void *)pthread_self()) == 0);
    pthread_exit(NULL);
}
