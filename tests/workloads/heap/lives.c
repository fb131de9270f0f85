/* Allocates through the events of a process's life; the first argument says which. */
#include "burn.h"
#include "rprof.h"
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

enum { MIB = 1 << 20 };

NAMED static void *first(int mebibytes) { return malloc((size_t)mebibytes * MIB); }
NAMED static void *second(int mebibytes) { return malloc((size_t)mebibytes * MIB); }
NAMED static void *third(int mebibytes) { return malloc((size_t)mebibytes * MIB); }

/* This runs before any library's constructor. */
static void *early;
static void before_all(void) { early = calloc(1, MIB); }
__attribute__((section(".preinit_array"), used)) static void (*const preinit)(void) = before_all;

static void await_line(void)
{
    char letter;
    say("waiting");
    CHECK(read(0, &letter, 1) == 1);
}

/* Each number has a stack of its own. */
NAMED static void left(int depth, int number);
NAMED static void right(int depth, int number);
#define STEP depth == 0 ? free(malloc(MIB)) : number & 1 ? left(depth - 1, number >> 1) : right(depth - 1, number >> 1)
static void left(int depth, int number) { STEP; }
static void right(int depth, int number) { STEP; }

/* Threads swap blocks, so each frees what others have made, and addresses are used again at once. */
NAMED static void *churn(void *unused)
{
    static void *shared[64];
    for (int i = 0; i < 100000; i++)
        free(__atomic_exchange_n(&shared[i % 64], malloc(100000), __ATOMIC_ACQ_REL));
    for (int i = 0; i < 64; i++)
        free(__atomic_exchange_n(&shared[i], NULL, __ATOMIC_ACQ_REL));
    return unused;
}

int main(int count, char **words)
{
    CHECK(count >= 2 && early);
    free(realloc(early, 16));
    if (!strcmp(words[1], "fork")) {
        void *inherited = first(8);
        if (fork() == 0) {
            free(inherited);
            second(4);
            execl(words[0], words[0], "kill", NULL);
        }
        CHECK(wait(NULL) > 0);
    } else if (!strcmp(words[1], "kill")) {
        free(third(5));
        third(2);
        raise(SIGKILL);
    } else if (!strcmp(words[1], "windows")) {
        void *before = first(50);
        rprof_resume();
        void *freed_later = second(3);
        third(2);
        free(before);
        rprof_pause();
        free(freed_later);
        first(60);
    } else if (!strcmp(words[1], "phases")) {
        free(first(50));
        second(3);
        await_line();
        third(2);
    } else if (!strcmp(words[1], "stacks")) {
        for (int number = 0; number < 1 << 16; number++)
            left(16, number);
    } else if (!strcmp(words[1], "churn")) {
        pthread_t threads[4];
        for (int i = 0; i < 4; i++)
            CHECK(pthread_create(&threads[i], NULL, churn, NULL) == 0);
        for (int i = 0; i < 4; i++)
            pthread_join(threads[i], NULL);
    } else if (!strcmp(words[1], "plugin")) {
        _Bool (*allocates)(void) = dlsym(dlopen(words[2], RTLD_NOW), "plugin_allocates");
        CHECK(allocates && allocates());
    } else {
        Dl_info where;
        CHECK(dladdr(dlsym(RTLD_DEFAULT, "malloc"), &where) && !dlsym(RTLD_DEFAULT, "_Znwm"));
        say(where.dli_fname);
    }
    return 0;
}
