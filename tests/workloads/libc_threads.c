/* Computes in threads that do not come from pthread_create: a timer's, and C11's. */
#include "burn.h"
#include <semaphore.h>
#include <signal.h>
#include <threads.h>

static sem_t done;

NAMED static void timer_callback_work(union sigval unused)
{
    (void)unused;
    BURN_MS(700);
    sem_post(&done);
}

NAMED static int c11_thread_work(void *unused)
{
    (void)unused;
    BURN_MS(100);
    return 42;
}

int main(void)
{
    timer_t timer;
    thrd_t thread;
    int result;
    struct sigevent event = { .sigev_notify = SIGEV_THREAD, .sigev_notify_function = timer_callback_work };
    CHECK(thrd_create(&thread, c11_thread_work, NULL) == thrd_success);
    CHECK(thrd_join(thread, &result) == thrd_success && result == 42);
    CHECK(sem_init(&done, 0, 0) == 0 && timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){ .it_value = { 0, 1 } }, NULL) == 0);
    CHECK(sem_wait(&done) == 0);
    say("libc_threads ok");
    return 0;
}
