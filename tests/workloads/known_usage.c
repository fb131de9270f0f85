/* Holds 200 MiB and four threads for a while, and writes 64 MiB. */
#include "burn.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

static pthread_barrier_t together;

static void *waiting(void *unused)
{
    pthread_setname_np(pthread_self(), "helper");
    BURN_MS(40);
    pthread_barrier_wait(&together);
    return unused;
}

int main(void)
{
    pthread_t id;
    int nothing = open("/dev/null", O_WRONLY);
    char *memory = mmap(NULL, 200 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, 200 << 20, MADV_NOHUGEPAGE);
    memset(memory, 1, 200 << 20);
    CHECK(write(nothing, memory, 64 << 20) == 64 << 20);
    pthread_barrier_init(&together, NULL, 4);
    for (int count = 0; count < 3; count++)
        CHECK(pthread_create(&id, NULL, waiting, NULL) == 0);
    for (int count = 0; count < 500; count++)
        usleep(1);
    BURN_MS(700);
    pthread_barrier_wait(&together);
    return 0;
}
