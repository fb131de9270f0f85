/* Runs 32-bit and musl programs, which cannot load a 64-bit glibc library: directly, through
 * a shell, and (for musl) by a bare system call that no hook sees. */
#include "burn.h"
#include <libgen.h>
#include <sys/syscall.h>

NAMED static void after_foreign_work(void) { BURN_MS(100); }

int main(void)
{
    CHECK(chdir(dirname(own_path())) == 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK(freopen("/dev/null", "w", stdout) != NULL);
        syscall(SYS_execve, "./plain_musl", (char *[]){ "plain_musl", NULL }, environ);
    }
    CHECK(system("PATH=.:$PATH; plain_32 >/dev/null & env plain_musl >/dev/null && wait $!") == 0);
    expect_exit(child, 0);
    after_foreign_work();
    say("foreign_children ok");
    return 0;
}
