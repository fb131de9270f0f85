/* A user's own tool, for OpenMP and for Kokkos. It says when it is used. */
#include <stdint.h>
#include <stdio.h>

static int initialize(void) { return puts("the user's OpenMP tool") > 0; }
static void finalize(void) {}

void *ompt_start_tool(void)
{
    static void *tool[3] = {initialize, finalize};
    return tool;
}

void kokkosp_push_profile_region(const char *name) { printf("the user's Kokkos tool saw %s\n", name); }

/* Goes through the loader, which finds a preloaded function of that name first. */
void kokkosp_begin_parallel_scan(const char *name, uint32_t device, uint64_t *handle)
{
    *handle = device;
    kokkosp_push_profile_region(name);
}
