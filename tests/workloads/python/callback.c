/* Native code for ctypes: it works, calls back into Python, and jumps to code that no table describes. */
#include "burn.h"
#include <pthread.h>
#include <sys/mman.h>

NAMED void native_work(int us)
{
    BURN_US(us);
}

NAMED void native_caller(void (*callback)(void))
{
    callback();
    KEEP_FRAME();
}

NAMED static void *native_thread(void *callback)
{
    native_caller((void (*)(void))callback);
    return NULL;
}

void call_on_new_thread(void *callback)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, native_thread, callback) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
}

/* Calls `native_work` from generated code that has cleared the frame pointer. */
void work_beyond_a_cut(int us)
{
#ifdef __x86_64__
    /* push rbp; xor ebp, ebp; call rsi; pop rbp; ret */
    static const uint8_t code[] = {0x55, 0x31, 0xed, 0xff, 0xd6, 0x5d, 0xc3};
#else
    /* stp x29, x30, [sp, -16]!; mov x29, 0; blr x1; ldp x29, x30, [sp], 16; ret */
    static const uint32_t code[] = {0xa9bf7bfd, 0xd280001d, 0xd63f0020, 0xa8c17bfd, 0xd65f03c0};
#endif
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    memcpy(page, code, sizeof code);
    __builtin___clear_cache(page, page + sizeof code);
    ((void (*)(int, void (*)(int)))page)(us, native_work);
}
