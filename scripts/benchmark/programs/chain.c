/* chain FRAMES SECONDS [backtrace]: computes under that many frames, each of another function.
 * With a third argument it samples itself by backtrace(), and prints what each call took. */
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>

static double seconds, spent, calls;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void on_sigprof(int signo)
{
    void *frames[512];
    double start = now();
    calls += signo && backtrace(frames, 512);
    spent += signo ? now() - start : 0 * backtrace(frames, 1);
}

static void (*const links[])(int);
#define LINK(n) __attribute__((noipa)) static void link##n(int left) { links[left](left - 1); __asm__ volatile(""); }
#define NAME(n) link##n,
#define TEN(F, n) F(n##0) F(n##1) F(n##2) F(n##3) F(n##4) F(n##5) F(n##6) F(n##7) F(n##8) F(n##9)
#define FIFTY(F, n) TEN(F, n##0) TEN(F, n##1) TEN(F, n##2) TEN(F, n##3) TEN(F, n##4)
#define ALL(F) FIFTY(F, 1) FIFTY(F, 2) FIFTY(F, 3) FIFTY(F, 4)
ALL(LINK)

static void leaf(int unused)
{
    for (double end = now() + seconds; now() < end;)
        for (volatile int count = unused; count < 100000; count++)
            ;
}

static void (*const links[])(int) = { leaf, ALL(NAME) };

int main(int argc, char **argv)
{
    /* _start, two of libc's, main and the leaf are the other five. */
    int depth = atoi(argv[1]) - 5;
    seconds = atof(argv[2]);
    if (argc > 3) {
        on_sigprof(0); /* The first call loads the unwinder. */
        signal(SIGPROF, on_sigprof);
        setitimer(ITIMER_PROF, &(struct itimerval){ { 0, 4000 }, { 0, 4000 } }, NULL);
    }
    links[depth](depth - 1);
    if (argc > 3)
        printf("handler_ns=%.0f\n", 1e9 * spent / calls);
    return 0;
}
