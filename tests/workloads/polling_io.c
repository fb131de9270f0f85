/* Computes between calls that any signal or stop would cut short: epoll_wait, and writes
 * larger than their pipe. Also built statically, for the outside sampler. */
#include "burn.h"
#include <sys/epoll.h>
#ifndef NAME
#define NAME "polling_io"
#endif
/* A stop by ptrace, like one by Ctrl-Z, makes such a write return early. */
#define MAY_BE_STOPPED (strcmp(NAME, "static_io") == 0)

NAMED static void between_polls_work(void) { BURN_US(1500); }

int main(void)
{
    static char block[1 << 20];
    struct epoll_event event;
    int ends[2], poller = epoll_create1(0);
    CHECK(pipe(ends) == 0);
    pid_t reader = fork();
    if (reader == 0) {
        close(ends[1]);
        while (read(ends[0], block, sizeof block) > 0)
            ;
        _exit(0);
    }
    for (int round = 0; round < 300; round++) {
        between_polls_work();
        ssize_t written = write(ends[1], block, sizeof block);
        CHECK(written == sizeof block || (written > 0 && MAY_BE_STOPPED));
        CHECK(epoll_wait(poller, &event, 1, 1) == 0);
    }
    close(ends[1]);
    expect_exit(reader, 0);
    say(NAME " ok");
    return 0;
}
