/* Gives up root, as a service does, and then forks and execs as the other user. */
#include "burn.h"

NAMED static void other_user_work(void) { BURN_MS(150); }
NAMED static void other_user_exec_work(void) { BURN_MS(150); }

int main(int argc, char **argv)
{
    if (argc > 1) {
        other_user_exec_work();
        return 0;
    }
    if (setgid(65534) != 0 || setuid(65534) != 0)
        return SKIPPED;
    pid_t child = fork();
    if (child == 0) {
        other_user_work();
        execl("/proc/self/exe", argv[0], "again", (char *)NULL);
        CHECK(!"exec failed");
    }
    expect_exit(child, 0);
    say("changed_uid ok");
    return 0;
}
