// A plug-in with an operator new of its own, which it must keep in a program that has none.
#include <cstdlib>

static volatile bool was_used;

__attribute__((noinline)) void *operator new(size_t size)
{
    was_used = true;
    return malloc(size);
}

extern "C" bool plugin_allocates()
{
    return operator new(1 << 20) && was_used;
}
