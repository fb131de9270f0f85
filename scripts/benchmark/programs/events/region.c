/* What a region costs while counters are read at both its ends: by rprof, or with arguments (TYPE CONFIG ...) by
 * read() on a group of perf events, which is what PAPI falls back on for events that rdpmc cannot read. */
#define _GNU_SOURCE
#include "rprof.h"

#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { REGIONS = 50000, ROUNDS = 20 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int count, char **arguments)
{
    int leader = -1;
    for (int at = 1; at + 1 < count; at += 2) {
        struct perf_event_attr event = {.type = atoi(arguments[at]), .size = sizeof event,
            .config = atoi(arguments[at + 1]), .read_format = PERF_FORMAT_GROUP, .exclude_kernel = 1};
        int opened = syscall(SYS_perf_event_open, &event, 0, -1, leader, 0);
        if (opened < 0) return perror("perf_event_open"), 1;
        if (leader < 0) leader = opened;
    }
    double least = 1e18;
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t values[16];
        double start = now();
        for (int region = 0; region < REGIONS; region++) {
            if (leader < 0) {
                rprof_begin("region");
                rprof_end();
            } else if (read(leader, values, sizeof values) < 0 || read(leader, values, sizeof values) < 0) {
                return perror("read"), 1;
            }
        }
        double each = (now() - start) / REGIONS;
        if (each < least) least = each;
    }
    printf("region_ns=%.1f\n", least);
}
