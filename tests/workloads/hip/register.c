/* A stand-in for rocprofiler-register. Like AMD's, it aborts if a tool shows itself and there is no SDK. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

int rocprofiler_register_library_api_table(const char *name, void *import, uint32_t version, void **tables,
                                           uint64_t count, void *id) {
    if (!dlsym(RTLD_DEFAULT, "rocprofiler_configure") && !getenv("ROCP_TOOL_LIBRARIES") &&
        !getenv("ROCPROFILER_REGISTER_FORCE_LOAD") && !getenv("ROCPROFILER_REGISTER_LIBRARY"))
        return 1;
    if (!dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table"))
        dlopen(getenv("ROCPROFILER_REGISTER_LIBRARY") ?: "librocprofiler-sdk.so", RTLD_GLOBAL | RTLD_LAZY);
    int (*pass)(const char *, uint64_t, uint64_t, void **, uint64_t) = dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table");
    if (!pass) abort();
    return pass(name, version, 0, tables, count) ? 6 : 0;
}
