/* Regions as programs should not use them, or at their limits. The argument chooses which. */
#include "burn.h"
#include "rprof.h"
#include <pthread.h>
#include <signal.h>

static void *leave_open(void *unused)
{
    rprof_end();
    rprof_begin("left by a thread");
    return unused;
}

static void *flood(void *unused)
{
    for (int call = 0; call < 1000000; call++) {
        rprof_begin("short");
        rprof_counter("calls", call);
        if (call % 100000 == 99999) {
            rprof_begin("long");
            BURN_MS(2);
            rprof_end();
        }
        rprof_end();
    }
    return unused;
}

static void descend(int depth)
{
    rprof_begin("deep");
    if (depth > 1) descend(depth - 1);
    rprof_end();
}

int main(int count, char **words)
{
    CHECK(count == 2);
    pthread_t thread;
    if (!strcmp(words[1], "unbalanced")) {
        rprof_end();
        rprof_range_stop(12345);
        rprof_range twice = rprof_range_start("stopped twice");
        rprof_range_stop(twice);
        rprof_range_stop(twice);
        rprof_begin(NULL);
        rprof_end();
        rprof_begin("=cmd()\033[2J,\"\xff");
        rprof_end();
        for (int round = 0; round < 3; round++)
            CHECK(pthread_create(&thread, NULL, leave_open, NULL) == 0 && pthread_join(thread, NULL) == 0);
        rprof_begin("forked in");
        pid_t child = fork();
        rprof_end();
        if (child == 0) {
            rprof_begin("child");
            rprof_end();
            _exit(0);
        }
        expect_exit(child, 0);
        rprof_range_start("open range");
        rprof_begin("killed in");
        rprof_set_integer(0, "kept", 1);
        rprof_begin("killed in");
        raise(SIGKILL);
    } else if (!strcmp(words[1], "flood")) {
        CHECK(pthread_create(&thread, NULL, flood, NULL) == 0);
        flood(NULL);
        CHECK(pthread_join(thread, NULL) == 0);
    } else if (!strcmp(words[1], "limits")) {
        descend(10000);
        char name[32];
        for (int index = 0; index < 40000; index++) {
            snprintf(name, sizeof name, "name %d", index);
            rprof_begin(name);
            rprof_end();
        }
    }
}
