/* Stands in for a Kokkos that is linked into the program, which Debian lacks: it looks for a tool as release RELEASE
 * does, and runs one kernel and one fence. Release 0 is a new one that was built without libdl. */
#include "burn.h"
#include <dlfcn.h>
#include <stdbool.h>

int main(void)
{
    const char *path = getenv("KOKKOS_PROFILE_LIBRARY");
#if RELEASE != 36
    if (path)
        puts("Kokkos::initialize: that variable is deprecated");
    path = getenv("KOKKOS_TOOLS_LIBS");
#endif
    if (!path)
        return puts("Kokkos::initialize: no tool") < 0;
#if RELEASE != 0
    void *tool = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    if (!tool)
        return puts("Unable to load KokkosP library");
    bool settings[256] = {true};
    uint64_t kernel, fence;
    ((void (*)(uint32_t, bool *))dlsym(tool, "kokkosp_request_tool_settings"))(1, settings);
    ((void (*)(const char *, uint32_t, uint64_t *))dlsym(tool, "kokkosp_begin_parallel_for"))("fill", 0, &kernel);
    ((void (*)(const char *, uint32_t, uint64_t *))dlsym(tool, "kokkosp_begin_fence"))("fence", 0, &fence);
    ((void (*)(uint64_t))dlsym(tool, "kokkosp_end_fence"))(fence);
    ((void (*)(uint64_t))dlsym(tool, "kokkosp_end_parallel_for"))(kernel);
    CHECK(!settings[0]);
#endif
    return puts("a tool") < 0;
}
