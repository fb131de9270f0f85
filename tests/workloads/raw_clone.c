/* Forks by a bare system call, which runs no fork handlers. The child starts a thread too. */
#include "burn.h"
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>

NAMED static void cloned_child_work(void) { BURN_MS(700); }
static void *nothing(void *unused) { return unused; }

int main(void)
{
    pthread_t id;
    pid_t child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0) {
        CHECK(pthread_create(&id, NULL, nothing, NULL) == 0 && pthread_join(id, NULL) == 0);
        cloned_child_work();
        exit(0);
    }
    expect_exit(child, 0);
    say("raw_clone ok");
    return 0;
}
