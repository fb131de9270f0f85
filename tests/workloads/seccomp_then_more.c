/* Makes sockets, timers and memory files fatal, the way libseccomp does, and then goes on
 * to start a thread, fork and exec. One child enters strict mode. */
#include "burn.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define FORBID(number)                                                        \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),                        \
    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)

NAMED static void confined_work(void) { BURN_MS(200); }
static void *nothing(void *unused) { return unused; }

int main(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        FORBID(SYS_socket), FORBID(SYS_timer_create), FORBID(SYS_memfd_create),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    pthread_t id;
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT); /* Refused under another filter. */
        for (volatile int count = 0; count < 50000000; count++)
            ;
        syscall(SYS_exit, 0);
    }
    expect_exit(child, 0);

    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){ sizeof rules / sizeof *rules, rules }) == 0);
    confined_work();
    CHECK(pthread_create(&id, NULL, nothing, NULL) == 0 && pthread_join(id, NULL) == 0);
    if ((child = fork()) == 0)
        execl("/bin/true", "true", (char *)NULL);
    expect_exit(child, 0);
    say("seccomp_then_more ok");
    return 0;
}
