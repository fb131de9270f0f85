/* A stand-in for rocprofiler-sdk. It takes tools as AMD's does, and aborts where that throws. */
#define _GNU_SOURCE
#include "sdk.h"
#include <stdio.h>
#include <unistd.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NOT_FOUND = 4, LOCKED = 16, NOT_IMPLEMENTED };
typedef void Callback(rocprofiler_callback_tracing_record_t, uint64_t *, void *);

static struct { Callback *callback; void *data; uint32_t operations; } services[KINDS];
static rocprofiler_tool_configure_result_t *tools[2];
static int state, is_started;

static pid_t starter;

static void wait_for_threads(void)
{
    if (getpid() != starter) puts("the real one would hang");
}

static void finalize(void) {
    for (int i = 0; i < 2; i++)
        if (tools[i] && tools[i]->finalize) tools[i]->finalize(tools[i]->tool_data);
    is_started = 0;
}

static void initialize(Configure *forced) {
    state = -1;
    starter = getpid();
    atexit(finalize);
    atexit(wait_for_threads);
    Dl_info self;
    if (IS_1X && dladdr(&state, &self)) setenv("ROCPROFILER_REGISTER_LIBRARY", self.dli_fname, 0);
    const char *listed = getenv("ROCP_TOOL_LIBRARIES");
    Configure *found[] = {forced, dlsym(listed ? dlopen(listed, RTLD_LAZY) : RTLD_DEFAULT, "rocprofiler_configure")};
    for (int i = 0, priority = 0; i < 2; i++)
        if (found[i]) tools[i] = found[i](SDK_VERSION, "stand-in", priority++, (uint64_t[3]){0});
    for (int i = 0; i < 2; i++)
        if (tools[i]) tools[i]->initialize(NULL, tools[i]->tool_data);
    state = 1;
}

int rocprofiler_force_configure(Configure *configure) {
    if (state) return LOCKED;
    setenv("ROCPROFILER_REGISTER_FORCE_LOAD", "1", 1);
    return initialize(configure), 0;
}

int rocprofiler_get_version(uint32_t *major, uint32_t *minor, uint32_t *patch) {
    return *major = SDK_VERSION / 10000, *minor = SDK_VERSION / 100 % 100, *patch = SDK_VERSION % 100, 0;
}

int rocprofiler_is_initialized(int *status) { return *status = state, 0; }
int rocprofiler_get_timestamp(uint64_t *time) { return *time = sdk_time(), 0; }
int rocprofiler_create_context(uint64_t *context) { return *context = 42, state < 0 ? 0 : LOCKED; }
int rocprofiler_start_context(uint64_t context) { return is_started = context == 42, 0; }

int rocprofiler_query_callback_tracing_kind_name(int kind, const char **name, uint64_t *length) {
    static const char *names[KINDS] = {
        [HIP_CALL] = "HIP_RUNTIME_API", [CODE_OBJECT] = "CODE_OBJECT", [DISPATCH] = "KERNEL_DISPATCH", [COPY] = "MEMORY_COPY",
        [RCCL_CALL] = SDK_VERSION >= 500 ? "RCCL_API" : NULL, [ALLOCATION] = IS_1X ? "MEMORY_ALLOCATION" : NULL};
    return (*name = kind < KINDS ? names[kind] : NULL) ? 0 : NOT_FOUND;
}

#define AS_TEXT(name) #name,
int rocprofiler_query_callback_tracing_kind_operation_name(int kind, int id, const char **name, uint64_t *length) {
    static const char *hip[] = {HIP_CALLS(AS_TEXT)}, *rccl[] = {RCCL_CALLS(AS_TEXT)};
    *name = kind == HIP_CALL && id < HIP_COUNT ? hip[id] : kind == RCCL_CALL && id < RCCL_COUNT ? rccl[id] : NULL;
    return *name ? 0 : NOT_FOUND;
}

int rocprofiler_configure_callback_tracing_service(uint64_t context, int kind, const int *operations, size_t count,
                                                   Callback *callback, void *data) {
    if (state >= 0) return LOCKED;
    if (kind == RCCL_CALL && SDK_VERSION == 500) return NOT_IMPLEMENTED;
    if (kind >= (IS_1X ? KINDS : RCCL_CALL)) abort();
    services[kind].callback = callback, services[kind].data = data, services[kind].operations = count ? 0 : ~0u;
    while (count--) services[kind].operations |= 1u << operations[count];
    return 0;
}

int rocprofiler_query_available_agents(int version, int (*callback)(int, const void **, size_t, void *), size_t size,
                                       void *data) {
    static rocprofiler_agent_v0_t agents[3];
    if (version != 1 || size > sizeof *agents) return 18;
    for (int node = 0; node < 3; node++)
        agents[node] = (rocprofiler_agent_v0_t){
            sizeof *agents, AGENT_ID(node), node ? 2 : 1, .location_id = node ? (0x0f + node) << 8 : 0,
            .product_name = node ? "AMD Instinct MI210" : "EPYC", .node_id = node, .logical_node_id = node};
    return callback(version, (const void *[]){agents, agents + 1, agents + 2}, 3, data);
}

static int is_traced(int kind, int operation) { return is_started && services[kind].operations >> operation & 1; }

static void tell(int kind, int operation, int phase, uint64_t correlation, void *payload) {
    /* The id of the enclosing call can be any small number, a kind's too. */
    rocprofiler_callback_tracing_record_t record = {42, gettid(), {correlation, {0}}, kind, operation, phase, payload};
    record.correlation_id.others[IS_1X] = kind;
    if (is_traced(kind, operation)) services[kind].callback(record, &(uint64_t){0}, services[kind].data);
}

int rocprofiler_set_api_table(const char *name, uint64_t version, uint64_t instance, void **tables, uint64_t count) {
    if (!state) initialize(NULL);
    *(Table *)tables[0] = (Table){is_traced, tell};
    return 0;
}
