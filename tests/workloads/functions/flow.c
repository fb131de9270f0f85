/* Enters and leaves functions in every way that C has. Each way ends before a pause that no call may include. */
#include "burn.h"
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

static volatile int sink;

NAMED int f_leaf(int n) { return sink += n; }
NAMED int f_recursive(int n)
{
    int below = n > 1 ? f_recursive(n - 1) : 0;
    KEEP_FRAME();
    return below + 1;
}

NAMED int f_tail_callee(int n) { return sink = n + 1; }
NAMED int f_tail_caller(int n) { return f_tail_callee(n + sink * 0 + 1); }
int f_odd(int n);
NAMED int f_even(int n) { return n == 0 ? 1 : f_odd(n - 1); }
NAMED int f_odd(int n) { return n == 0 ? 0 : f_even(n - 1); }

static sigjmp_buf target;
NAMED void f_jumps(int depth)
{
    if (depth == 0) siglongjmp(target, 1);
    if (depth > 0) f_jumps(depth - 1);
    KEEP_FRAME();
}

NAMED void f_handler(int number) { number == SIGUSR1 ? (void)f_leaf(1) : f_jumps(0); }
NAMED void f_raises(int number) { raise(number); KEEP_FRAME(); }

NAMED void *f_thread(void *unused)
{
    for (int i = 0; i < 1000; i++) f_leaf(i);
    return unused;
}

NAMED pid_t f_forks(void) { pid_t child = fork(); KEEP_FRAME(); return child; }
NAMED pid_t f_vforks(void)
{
    pid_t child = vfork();
    if (child == 0) _exit(f_leaf(1) * 0 + 3);
    return child;
}

/* A coroutine is suspended inside two calls on one thread, and finishes them on another. */
static ucontext_t scheduler, coroutine;
NAMED void f_yields(void) { swapcontext(&coroutine, &scheduler); }
NAMED void f_coroutine(void) { f_yields(); f_leaf(1); KEEP_FRAME(); }
NAMED void *f_resumes(void *unused) { CHECK(swapcontext(&scheduler, &coroutine) == 0); return unused; }

NAMED void f_pause(void) { usleep(50000); KEEP_FRAME(); }

int main(void)
{
    static char stack[1 << 18];
    pthread_t threads[3];
    CHECK(f_recursive(10000) == 10000 && f_tail_caller(1) == 3 && f_even(1000));

    struct sigaction action = {.sa_handler = f_handler, .sa_flags = SA_ONSTACK};
    CHECK(sigaction(SIGUSR1, &action, NULL) == 0 && sigaction(SIGUSR2, &action, NULL) == 0);
    f_raises(SIGUSR1);
    if (sigsetjmp(target, 1) == 0) f_raises(SIGUSR2);
    if (sigsetjmp(target, 1) == 0) f_jumps(4);
    f_pause();

    for (int i = 0; i < 3; i++) CHECK(pthread_create(&threads[i], NULL, f_thread, NULL) == 0);
    for (int i = 0; i < 3; i++) CHECK(pthread_join(threads[i], NULL) == 0);

    pid_t child = f_forks();
    if (child == 0) _exit(f_leaf(1) * 0 + 2);
    expect_exit(child, 2);
    expect_exit(f_vforks(), 3);

    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    coroutine.uc_link = &scheduler;
    makecontext(&coroutine, f_coroutine, 0);
    f_resumes(NULL);
    CHECK(pthread_create(threads, NULL, f_resumes, NULL) == 0 && pthread_join(*threads, NULL) == 0);
    say("flow ok");
}
