/* Computes in coroutines whose stacks are one guarded page each. */
#include "burn.h"
#include <sys/mman.h>
#include <ucontext.h>

enum { COUNT = 4, PAGE = 4096 };
static ucontext_t scheduler, contexts[COUNT];

NAMED static void coroutine_work(void) { BURN_MS(5); }

NAMED static void coroutine(int index)
{
    for (;;) {
        coroutine_work();
        swapcontext(&contexts[index], &scheduler);
    }
}

int main(void)
{
    for (volatile int index = 0; index < COUNT; index++) {
        char *region = mmap(NULL, 3 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(mprotect(region + PAGE, PAGE, PROT_READ | PROT_WRITE) == 0);
        getcontext(&contexts[index]);
        contexts[index].uc_stack = (stack_t){ .ss_sp = region + PAGE, .ss_size = PAGE };
        makecontext(&contexts[index], (void (*)(void))coroutine, 1, index);
    }
    for (volatile int turn = 0; turn < 60; turn++)
        CHECK(swapcontext(&scheduler, &contexts[turn % COUNT]) == 0);
    say("coroutines ok");
    return 0;
}
