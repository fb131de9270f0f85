/* Forks and execs with no room for files, descriptors or queued signals. */
#include "burn.h"
#include <sys/resource.h>

NAMED static void limited_work(void) { BURN_MS(500); }
NAMED static void limited_exec_work(void) { BURN_MS(500); }

static void limit(int resource, rlim_t value) { CHECK(setrlimit(resource, &(struct rlimit){ value, value }) == 0); }

int main(int argc, char **argv)
{
    if (argc > 1) {
        limited_exec_work();
        return 0;
    }
    limit(RLIMIT_SIGPENDING, 0);
    pid_t first = fork();
    if (first == 0) {
        limited_work();
        _exit(0);
    }
    limit(RLIMIT_FSIZE, 0);
    limit(RLIMIT_NOFILE, 4);
    pid_t second = fork();
    if (second == 0)
        execl(own_path(), argv[0], "again", (char *)NULL);
    expect_exit(first, 0);
    expect_exit(second, 0);
    say("tight_limits ok");
    return 0;
}
