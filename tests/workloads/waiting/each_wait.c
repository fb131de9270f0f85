/* Waits once in each way, while a helper makes sure that it must, and takes free locks many times. */
#include "burn.h"
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_spinlock_t spinlock;
static pthread_barrier_t barrier;
static sem_t semaphore;
static atomic_int step;
static clockid_t main_clock;

/* Until the first thread has taken so many steps and then gone to sleep. */
static void await_step(int wanted)
{
    char path[64], text[200];
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", getpid());
    for (int asleep = 0; !asleep; sched_yield()) {
        int reached = step == wanted, file = open(path, O_RDONLY);
        CHECK(pread(file, text, sizeof text, 0) > 0);
        close(file);
        asleep = reached && strchr(text, ')')[2] == 'S';
    }
}

static long long main_cpu_ms(void)
{
    struct timespec now;
    CHECK(clock_gettime(main_clock, &now) == 0);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void *helper(void *unused)
{
    pthread_mutex_lock(&mutex);
    pthread_rwlock_wrlock(&rwlock);
    pthread_spin_lock(&spinlock);
    pthread_barrier_wait(&barrier);
    await_step(1);
    pthread_mutex_unlock(&mutex);
    await_step(2);
    pthread_cond_signal(&condition);
    await_step(3);
    pthread_rwlock_unlock(&rwlock);
    await_step(4);
    sem_post(&semaphore);
    while (step != 5)
        usleep(1000);
    for (long long end = main_cpu_ms() + 200; main_cpu_ms() < end;)
        usleep(1000);
    pthread_spin_unlock(&spinlock);
    return unused;
}

int main(void)
{
    static char bytes[12345];
    pthread_t thread;
    pthread_getcpuclockid(pthread_self(), &main_clock);
    pthread_spin_init(&spinlock, 0);
    pthread_barrier_init(&barrier, NULL, 2);
    sem_init(&semaphore, 0, 1000);
    for (int i = 0; i < 1000; i++) {
        CHECK(pthread_mutex_lock(&mutex) == 0 && pthread_mutex_unlock(&mutex) == 0 && sem_wait(&semaphore) == 0);
        CHECK(pthread_rwlock_rdlock(&rwlock) == 0 && pthread_rwlock_unlock(&rwlock) == 0);
    }
    CHECK(pthread_create(&thread, NULL, helper, NULL) == 0);
    pthread_barrier_wait(&barrier);
    step++;
    CHECK(pthread_mutex_lock(&mutex) == 0);
    step++;
    CHECK(pthread_cond_wait(&condition, &mutex) == 0);
    step++;
    CHECK(pthread_rwlock_rdlock(&rwlock) == 0);
    step++;
    CHECK(sem_wait(&semaphore) == 0);
    step++;
    CHECK(pthread_spin_lock(&spinlock) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    BURN_MS(100);
    CHECK(nanosleep(&(struct timespec){0, 50000000}, NULL) == 0);

    int file = open("plain", O_CREAT | O_WRONLY, 0600);
    CHECK(write(file, bytes, sizeof bytes) == sizeof bytes && fdatasync(file) == 0 && close(file) == 0);
    /* The same descriptor, for another file. */
    FILE *stream = fopen("stream", "w+");
    for (int i = 0; i < 1000; i++)
        fprintf(stream, "%9d\n", i);
    rewind(stream);
    while (getc(stream) != EOF) {
    }
    CHECK(fclose(stream) == 0);
}
