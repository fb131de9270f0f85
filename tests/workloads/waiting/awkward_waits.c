/* Waits in the ways that a hook could spoil. */
#include "burn.h"
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>

#ifdef __x86_64__
__asm__(".symver pthread_cond_init, pthread_cond_init@GLIBC_2.2.5\n"
        ".symver pthread_cond_wait, pthread_cond_wait@GLIBC_2.2.5\n"
        ".symver pthread_cond_signal, pthread_cond_signal@GLIBC_2.2.5\n"
        ".symver pthread_cond_destroy, pthread_cond_destroy@GLIBC_2.2.5");
#endif

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, robust;
static pthread_cond_t condition;
static sem_t semaphore;
static sigjmp_buf escape;
static int signalled, cleaned, ends[2];

static void before_any_library(void)
{
    CHECK(pthread_mutex_lock(&mutex) == 0 && pthread_mutex_unlock(&mutex) == 0 && write(1, "", 0) == 0);
}
__attribute__((used, section(".preinit_array"))) static void (*const early)(void) = before_any_library;

static void clean(void *unused)
{
    cleaned += unused == NULL;
    pthread_mutex_unlock(&mutex);
}

static void *wait_for_ever(void *unused)
{
    pthread_mutex_lock(&mutex);
    pthread_cleanup_push(clean, NULL);
    signalled = 1;
    pthread_cond_signal(&condition);
    for (;;)
        pthread_cond_wait(&condition, &mutex);
    pthread_cleanup_pop(0);
    return unused;
}

static void *never_wait(void *unused)
{
    pthread_cancel(pthread_self());
    sem_wait(&semaphore);
    return unused;
}

static void *die_holding(void *lock)
{
    pthread_mutex_lock(lock);
    return NULL;
}

static void *run(void *(*routine)(void *), void *argument)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, routine, argument) == 0 && pthread_join(thread, &argument) == 0);
    return argument;
}

static void write_byte(int signal)
{
    CHECK(write(ends[1], &signal, 1) == 1);
}

static void jump(int signal)
{
    siglongjmp(escape, signal);
}

/* Sends the signal once the first thread sleeps. */
static void *interrupt(void *target)
{
    char text[200];
    int file = open("/proc/self/stat", O_RDONLY);
    do
        CHECK(pread(file, text, sizeof text, 0) > 0);
    while (strchr(text, ')')[2] != 'S');
    pthread_kill(*(pthread_t *)target, SIGUSR1);
    return NULL;
}

int main(void)
{
    static pthread_t thread, self;
    void *result;
    pthread_cond_init(&condition, NULL);
    pthread_mutex_lock(&mutex);
    CHECK(pthread_create(&thread, NULL, wait_for_ever, NULL) == 0);
    while (!signalled)
        pthread_cond_wait(&condition, &mutex);
    pthread_mutex_unlock(&mutex);
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED && cleaned);
    CHECK(pthread_cond_destroy(&condition) == 0);

    sem_init(&semaphore, 0, 1);
    CHECK(run(never_wait, NULL) == PTHREAD_CANCELED && sem_trywait(&semaphore) == 0);
    CHECK(sem_timedwait(&semaphore, &(struct timespec){0}) == -1 && errno == ETIMEDOUT);

    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ERRORCHECK);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&robust, &attributes);
    run(die_holding, &robust);
    CHECK(pthread_mutex_lock(&robust) == EOWNERDEAD && pthread_mutex_lock(&robust) == EDEADLK);

    char byte, *volatile nowhere = (char *)8;
    CHECK(pipe(ends) == 0 && read(-1, &byte, 1) == -1 && errno == EBADF);
    CHECK(open(nowhere, O_RDONLY) == -1 && errno == EFAULT);
    errno = EDOM;
    CHECK(usleep(1) == 0 && write(ends[1], "", 0) == 0 && errno == EDOM);

    self = pthread_self();
    signal(SIGUSR1, write_byte);
    CHECK(pthread_create(&thread, NULL, interrupt, &self) == 0);
    CHECK(read(ends[0], &byte, 1) == 1 && pthread_join(thread, NULL) == 0);
    signal(SIGUSR1, jump);
    if (sigsetjmp(escape, 1) == 0) {
        CHECK(pthread_create(&thread, NULL, interrupt, &self) == 0);
        sleep(1000);
    }
    CHECK(pthread_join(thread, NULL) == 0);
    say("awkward_waits ok");
}
