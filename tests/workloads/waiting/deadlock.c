/* Two threads take two locks in opposite orders, and a third waits in a frame of varying size.
 * Prints its pid once nothing can save it. With an argument, nobody may read its memory. */
#include "burn.h"
#include <pthread.h>
#include <sys/prctl.h>

static pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER, ledger = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t all_set;

NAMED static void take_both(pthread_mutex_t *first, pthread_mutex_t *second)
{
    char untouched[4000];
    KEEP_BUFFER(untouched);
    pthread_mutex_lock(first);
    pthread_barrier_wait(&all_set);
    pthread_mutex_lock(second);
    KEEP_FRAME();
}

/* Leaves return addresses on the stack, where a search would find them. */
NAMED static void decoy(int depth)
{
    if (depth > 0)
        decoy(depth - 1);
    KEEP_FRAME();
}

NAMED static void *deposit(void *unused)
{
    decoy(100);
    take_both(&accounts, &ledger);
    return unused;
}

NAMED static void *audit(void *unused)
{
    decoy(100);
    take_both(&ledger, &accounts);
    return unused;
}

NAMED static void varying_frame(size_t size)
{
    char untouched[size];
    KEEP_BUFFER(untouched);
    pthread_barrier_wait(&all_set);
    pthread_mutex_lock(&ledger);
    KEEP_BUFFER(untouched);
}

NAMED static void *bystander(void *unused)
{
    decoy(100);
    varying_frame(4000);
    return unused;
}

int main(int argc, char **argv)
{
    void *(*routines[])(void *) = {deposit, audit, bystander};
    pthread_t thread;
    CHECK(argv[0] && prctl(PR_SET_DUMPABLE, argc == 1) == 0);
    pthread_barrier_init(&all_set, NULL, 4);
    for (int i = 0; i < 3; i++)
        CHECK(pthread_create(&thread, NULL, routines[i], NULL) == 0);
    pthread_barrier_wait(&all_set);
    printf("%d\n", getpid());
    fflush(stdout);
    pthread_join(thread, NULL);
    return CHECK_FAILED;
}
