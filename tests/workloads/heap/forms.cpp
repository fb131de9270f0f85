// Gets blocks in every way there is, and gives them back in every way. Blocks of a MiB are always sampled.
#include "burn.h"
#include <malloc.h>
#include <new>
#include <thread>
#include <vector>

constexpr size_t MIB = 1 << 20;
constexpr std::align_val_t WIDE{256};
static void *volatile kept;
static volatile size_t too_much = SIZE_MAX / 4;

// Each allocates two MiB, and leaks one.
#define FORM(name, get, give_back) \
    extern "C" NAMED void form_##name() \
    { \
        void *block = get; \
        CHECK(block && (kept = get)); \
        give_back; \
    }

static void *by_posix_memalign()
{
    void *block = nullptr;
    CHECK(posix_memalign(&block, 3, MIB) == EINVAL && posix_memalign(&block, 4096, MIB) == 0);
    return block;
}

using std::nothrow;
#define FORMS(X) \
    X(malloc, malloc(MIB), free(block)) \
    X(calloc, calloc(1024, 1024), free(block)) \
    X(realloc, realloc(nullptr, MIB), free(realloc(block, 0))) \
    X(reallocarray, reallocarray(nullptr, 1024, 1024), free(block)) \
    X(memalign, memalign(64, MIB), free(block)) \
    X(aligned_alloc, aligned_alloc(64, MIB), free(block)) \
    X(posix_memalign, by_posix_memalign(), free(block)) \
    X(valloc, valloc(MIB), free(block)) \
    X(new, operator new(MIB), operator delete(block)) \
    X(new_sized, operator new(MIB), operator delete(block, MIB)) \
    X(new_nothrow, operator new(MIB, nothrow), operator delete(block, nothrow)) \
    X(new_aligned, operator new(MIB, WIDE), operator delete(block, WIDE)) \
    X(new_aligned_sized, operator new(MIB, WIDE), operator delete(block, MIB, WIDE)) \
    X(new_aligned_nothrow, operator new(MIB, WIDE, nothrow), operator delete(block, WIDE, nothrow)) \
    X(array, operator new[](MIB), operator delete[](block)) \
    X(array_sized, operator new[](MIB), operator delete[](block, MIB)) \
    X(array_nothrow, operator new[](MIB, nothrow), operator delete[](block, nothrow)) \
    X(array_aligned, operator new[](MIB, WIDE), operator delete[](block, WIDE)) \
    X(array_aligned_sized, operator new[](MIB, WIDE), operator delete[](block, MIB, WIDE)) \
    X(array_aligned_nothrow, operator new[](MIB, WIDE, nothrow), operator delete[](block, WIDE, nothrow))
FORMS(FORM)

// The block that could not be resized is still held, and the exception passes.
extern "C" NAMED void refused()
{
    kept = malloc(MIB);
    CHECK(!realloc(kept, too_much) && !reallocarray(kept, too_much, too_much) && !malloc(too_much) && errno == ENOMEM);
    try {
        kept = operator new(too_much);
        CHECK(false);
    } catch (const std::bad_alloc &) {
    }
}

extern "C" NAMED void grown()
{
    kept = realloc(realloc(malloc(MIB), 2 * MIB), 3 * MIB);
}

extern "C" NAMED void spike()
{
    std::vector<char> bytes;
    bytes.reserve(100 * MIB);
    kept = bytes.data();
}

static void *blocks[200000];

extern "C" NAMED void small_passed_on()
{
    for (void *&block : blocks)
        block = operator new(40);
}

extern "C" NAMED void small_leaked()
{
    for (int i = 0; i < 100000; i++)
        kept = operator new(100);
}

int main()
{
    small_passed_on();
    std::thread([] {
        for (void *block : blocks)
            operator delete(block, 40);
    }).join();
    small_leaked();
    grown();
    spike();
    refused();
#define CALL(name, ...) form_##name();
    FORMS(CALL)
    say("heap_forms ok");
}
