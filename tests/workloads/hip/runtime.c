/* A stand-in for HIP, HSA and RCCL. A thread plays the device, which is the program's device 0. */
#define _GNU_SOURCE
#include "runtime.h"
#include "sdk.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef NO_REGISTER
#define rocprofiler_register_library_api_table(...) (void)(__VA_ARGS__)
#else
int rocprofiler_register_library_api_table(const char *, void *, uint32_t, void **, uint64_t, void *);
#endif

typedef struct {
    int kind, operation;
    uint64_t correlation, enqueued, time;
    union {
        rocprofiler_callback_tracing_kernel_dispatch_data_t dispatch;
        rocprofiler_callback_tracing_memory_copy_data_t copy;
    };
} Work;

static Table compiler, hip, hsa, rccl;
static int queue[2], nodes[2] = {1, 2}, node_count = 2, node;
static _Atomic uint64_t correlations, unfinished;
static __thread uint64_t current;

static void hand_over(const char *name, Table *table) {
    rocprofiler_register_library_api_table(name, NULL, 60200, (void *[]){table}, 1, &(uint64_t){0});
}

static void tell(Table *table, int kind, int operation, int phase, uint64_t correlation, void *payload) {
    if (table->tell) table->tell(kind, operation, phase, correlation, payload);
}

__attribute__((constructor)) static void load(void) { hand_over("hip_compiler", &compiler); }

static void *device(void *unused) {
    uint64_t end = 0;
    for (Work work; read(queue[0], &work, sizeof work) == sizeof work; unfinished--) {
        work.copy.start_timestamp = (end > work.enqueued ? end : work.enqueued) + 5000;
        end = work.copy.end_timestamp = work.copy.start_timestamp + work.time;
        while (sdk_time() < end) usleep(50);
        if (work.kind == COPY)
            tell(&hsa, COPY, work.operation, EXIT, work.correlation, &work.copy);
        else if (work.dispatch.dispatch_info.kernel_id != UNTIMED)
            tell(&hsa, DISPATCH, 2, PHASE_NONE, work.correlation, &work.dispatch);
    }
    return NULL;
}

static void start_hsa(void) {
    static const char *names[KERNELS] = {
        NULL, "_Z5scaleIfEvPT_i.kd", "__omp_offloading_fd02_1a2b_relax_l42.kd", "__amd_rocclr_fillBufferAligned.kd",
        "ncclDevKernel_Generic.kd", "__amd_rocclr_initHeap.kd", "untimed.kd"};
    if (node) return;
    hand_over("hsa", &hsa);
    const char *shown = getenv("ROCR_VISIBLE_DEVICES"), *chosen = getenv("HIP_VISIBLE_DEVICES") ?: "0";
    if (shown) node_count = sscanf(shown, "%d,%d", nodes, nodes + 1), nodes[0]++, nodes[1]++;
    node = strncmp(chosen, "GPU-", 4) ? nodes[atoi(chosen)] : atoi(chosen + 4);
    for (int id = 1; id < KERNELS; id++) {
        rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t symbol = {
            sizeof symbol, id, 1, names[id], .sgpr_count = 16, .arch_vgpr_count = 24, .accum_vgpr_count = 8};
        tell(&hsa, CODE_OBJECT, 2, ENTER, 0, &symbol);
    }
    if (pipe(queue) || pthread_create(&(pthread_t){0}, NULL, device, NULL)) abort();
}

int hsa_iterate_agents(int (*callback)(uint64_t, void *), void *data) {
    for (int i = -1; i < node_count; i++) callback(i < 0 ? 0 : nodes[i], data);
    return 0;
}

int hsa_agent_get_info(uint64_t agent, int attribute, void *value) {
    if (attribute == 0xa004) *(uint32_t *)value = agent;
    else if (attribute == 0xa011) sprintf(value, "GPU-%016d", (int)agent);
    else abort();
    return 0;
}

static void enqueue(Work work) {
    work.correlation = current ?: ++correlations;
    tell(&hsa, work.kind, work.operation, ENTER, work.correlation, &work.copy);
    if (work.kind == DISPATCH) tell(&hsa, DISPATCH, work.operation, EXIT, work.correlation, &work.dispatch);
    unfinished++, work.enqueued = sdk_time();
    if (write(queue[1], &work, sizeof work) != sizeof work) abort();
}

void hsa_dispatch(enum Kernel kernel) {
    start_hsa();
    Work work = {DISPATCH, 1, .time = kernel * 100000, .dispatch.size = sizeof work.dispatch};
    work.dispatch.dispatch_info = (rocprofiler_kernel_dispatch_info_t){
        72, AGENT_ID(node), 0, kernel, .group_segment_size = 512, .workgroup_size = {256, 2, 1}, .grid_size = {1000, 6, 1}};
    enqueue(work);
}

/* A byte takes a nanosecond. */
void hsa_copy(enum Direction direction, size_t bytes) {
    start_hsa();
    int to = direction == HOST_TO_DEVICE ? node : direction == DEVICE_TO_HOST ? 0 : 3 - node;
    int from = direction == HOST_TO_DEVICE ? 0 : node;
    enqueue((Work){COPY, direction, .time = bytes, .copy = {48, 0, 0, AGENT_ID(to), AGENT_ID(from), bytes}});
}

void hsa_wait(void) {
    while (unfinished) usleep(100);
}

/* As with AMD's, only a call that is traced has an id, and work takes that of the innermost such call. */
#define TRACED(table, kind, name, payload, body)                                               \
    static int is_known;                                                                       \
    if (!table.tell && !is_known++) hand_over(#table, &table);                                 \
    uint64_t outer = current, is_traced = table.tell && table.is_traced(kind, ID_##name);      \
    if (is_traced) current = ++correlations;                                                   \
    tell(&table, kind, ID_##name, ENTER, current, payload);                                    \
    start_hsa();                                                                               \
    body;                                                                                      \
    tell(&table, kind, ID_##name, EXIT, current, payload);                                     \
    current = outer
#define HIP(name, body) TRACED(hip, HIP_CALL, name, &(uint64_t){8}, body)

static void allocation(int operation, uint64_t agent, void *address, size_t bytes) {
    rocprofiler_callback_tracing_memory_allocation_data_t data = {sizeof data, 0, 0, agent, 0, bytes};
    data.address = bytes ? 0 : (uint64_t)address;
    tell(&hsa, ALLOCATION, operation, ENTER, current, &data);
    data.address = (uint64_t)address;
    tell(&hsa, ALLOCATION, operation, EXIT, current, &data);
}

void *hipMalloc(size_t bytes) {
    void *memory = malloc(1);
    HIP(hipMalloc, allocation(1, AGENT_ID(node), memory, bytes));
    return memory;
}

void hipLaunchKernel(enum Kernel kernel) {
    static int launches;
    HIP(hipLaunchKernel, if (!launches++) hsa_dispatch(HEAP_SETUP); hsa_dispatch(kernel));
}

void hipFree(void *memory) { HIP(hipFree, allocation(3, 0, memory, 0)); }
void hipGraphLaunch(enum Kernel kernel, int count) { HIP(hipGraphLaunch, while (count--) hsa_dispatch(kernel)); }
void hipMemcpy(enum Direction direction, size_t bytes) { HIP(hipMemcpy, hsa_copy(direction, bytes); hsa_wait()); }
void hipMemcpyAsync(enum Direction direction, size_t bytes) { HIP(hipMemcpyAsync, hsa_copy(direction, bytes)); }
void hipMemsetAsync_spt(void) { HIP(hipMemsetAsync_spt, hsa_dispatch(FILL)); }
void hipDeviceSynchronize(void) { HIP(hipDeviceSynchronize, hsa_wait()); }
void hipGetLastError(void) { HIP(hipGetLastError, ); }

void ncclAllReduce(size_t count, int datatype) {
    rocprofiler_callback_tracing_rccl_api_data_t data = {sizeof data, .args.ncclAllReduce = {0, 0, count, datatype}};
    TRACED(rccl, RCCL_CALL, ncclAllReduce, &data, hipLaunchKernel(ALL_REDUCE));
}

void ncclSend(size_t count, int datatype) {
    rocprofiler_callback_tracing_rccl_api_data_t data = {sizeof data, .args.ncclSend = {0, count, datatype}};
    TRACED(rccl, RCCL_CALL, ncclSend, &data, );
}
