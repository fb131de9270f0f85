/* A thread works, sleeps for long and naps often, and short threads follow. No call may be cut short.
 * Prints what that thread itself has measured, in nanoseconds: its life, its CPU time, its wait for a core, and
 * its time blocked in each of the two phases. */
#include "burn.h"
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>

struct clocks {
    long long wall, cpu, queued;
};

static struct clocks clocks(void)
{
    struct clocks now = {0};
    char text[100] = "";
    int file = open("/proc/thread-self/schedstat", O_RDONLY);
    CHECK(read(file, text, sizeof text - 1) > 0 && sscanf(text, "%*s %lld", &now.queued) == 1);
    close(file);
    now.wall = wall_us() * 1000;
    now.cpu = thread_cpu_us() * 1000;
    return now;
}

static long long blocked(struct clocks from, struct clocks to)
{
    return to.wall - from.wall - (to.cpu - from.cpu) - (to.queued - from.queued);
}

NAMED static void long_sleep(void)
{
    CHECK(poll(NULL, 0, 700) == 0);
}

NAMED static void many_naps(void)
{
    for (int i = 0; i < 200; i++)
        CHECK(usleep(2000) == 0);
}

NAMED static void *phases(void *asked_at)
{
    pthread_setname_np(pthread_self(), "phases");
    BURN_MS(100);
    struct clocks start = clocks();
    long_sleep();
    struct clocks middle = clocks();
    many_naps();
    BURN_MS(100);
    struct clocks end = clocks();
    printf("%lld %lld %lld %lld %lld\n", end.wall - *(int64_t *)asked_at * 1000, end.cpu, end.queued,
           blocked(start, middle), blocked(middle, end));
    return NULL;
}

static void *nothing(void *unused)
{
    return unused;
}

int main(void)
{
    pthread_t thread;
    int64_t now = wall_us();
    CHECK(pthread_create(&thread, NULL, phases, &now) == 0 && pthread_join(thread, NULL) == 0);
    for (int i = 0; i < 50; i++)
        CHECK(pthread_create(&thread, NULL, nothing, NULL) == 0 && pthread_join(thread, NULL) == 0);
}
