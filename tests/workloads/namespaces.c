/* Enters new user, pid and mount namespaces, which only a process with one thread may. */
#include "burn.h"
#include <pthread.h>
#include <sched.h>

NAMED static void namespace_work(void) { BURN_MS(150); }
NAMED static void namespace_exec_work(void) { BURN_MS(150); }

NAMED static void *namespace_thread_work(void *unused)
{
    BURN_MS(150);
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t id;
    if (argc > 1) {
        namespace_exec_work();
        return 0;
    }
    if (unshare(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS) != 0) {
        CHECK(errno != EINVAL);
        return SKIPPED;
    }
    pid_t child = fork();
    if (child == 0) {
        CHECK(getpid() == 1 && pthread_create(&id, NULL, namespace_thread_work, NULL) == 0);
        namespace_work();
        CHECK(pthread_join(id, NULL) == 0);
        execl("/proc/self/exe", argv[0], "again", (char *)NULL);
        CHECK(!"exec failed");
    }
    expect_exit(child, 0);
    say("namespaces ok");
    return 0;
}
