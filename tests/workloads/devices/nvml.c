// Stands in for NVML, and is compiled against NVIDIA's header. Files in the current folder steer it.
#include "cards.h"
#include <nvml.h>
#include <time.h>

#define GPU(device) ((const struct gpu *)(device))
#define GIVE(place, value) return *(place) = (value), NVML_SUCCESS

nvmlReturn_t nvmlInit_v2(void) {
    char command[64] = "";
    fread(command, 1, sizeof command - 1, fopen("/proc/self/cmdline", "r"));
    while (!strcmp(command + sizeof "rprof", "poll-gpus") && !access("poller-waits", F_OK)) usleep(1000);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *text, unsigned size) { return snprintf(text, size, "580.1"), 0; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) { GIVE(count, CARDS); }
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *it) { GIVE(it, (nvmlDevice_t)&GPUS[index]); }
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t it, char *text, unsigned size) { return snprintf(text, size, "%s", GPU(it)->name), 0; }
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t it, nvmlMemory_v2_t *memory) { GIVE(&memory->total, GPU(it)->memory); }
nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t it, int *major, int *minor) { *major = 9; GIVE(minor, 0); }
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t it, nvmlUtilization_t *load) { GIVE(&load->gpu, 50 + GPU(it)->card); }
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t it, unsigned *now, unsigned *next) { GIVE(now, GPU(it)->card == 1); }
nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t it, unsigned *count) { GIVE(count, 7); }
nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t it, nvmlDeviceAttributes_t *sizes) { GIVE(&sizes->multiprocessorCount, GPU(it)->units); }

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t it, unsigned index, nvmlDevice_t *instance) {
    if (index > 1) return NVML_ERROR_NOT_FOUND;
    GIVE(instance, (nvmlDevice_t)&GPUS[CARDS + index]);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t it, nvmlPciInfo_t *pci) {
    GIVE(pci, ((nvmlPciInfo_t){.domain = DOMAIN, .bus = BUS(GPU(it)), .device = SLOT}));
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t it, char *text, unsigned size) {
    unsigned char bytes[16];
    uuid_of(GPU(it), bytes);
    text += sprintf(text, GPU(it)->is_instance ? "MIG" : "GPU");
    for (int at = 0; at < 16; at++) text += sprintf(text, 0x551 >> at & 1 ? "-%02x" : "%02x", bytes[at]);
    return NVML_SUCCESS;
}

// The process that the file "client" names is on the second and third cards.
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t it, unsigned *count, nvmlProcessInfo_t *list) {
    FILE *file = GPU(it)->card ? fopen("client", "r") : NULL;
    unsigned room = *count, pid;
    *count = file && fscanf(file, "%u", &pid) == 1;
    if (file) fclose(file);
    if (*count > room) return NVML_ERROR_INSUFFICIENT_SIZE;
    if (*count) *list = (nvmlProcessInfo_t){.pid = pid, .usedGpuMemory = GIB};
    return NVML_SUCCESS;
}

// A sample is its time. Only the third card has GPM.
nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t it, nvmlGpmSupport_t *gpm) { GIVE(&gpm->isSupportedDevice, GPU(it)->card == 2); }
nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) { GIVE(sample, malloc(sizeof(double))); }
nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) { return free(sample), 0; }

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t it, nvmlGpmSample_t sample) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    GIVE((double *)sample, now.tv_sec + now.tv_nsec / 1e9);
}

// Like the driver, it gives nonsense for samples that are in the wrong order or too close.
nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request) {
    static const double VALUES[NVML_GPM_METRIC_MAX] = {
        [NVML_GPM_METRIC_SM_UTIL] = 71, [NVML_GPM_METRIC_ANY_TENSOR_UTIL] = 42, [NVML_GPM_METRIC_DRAM_BW_UTIL] = 23,
        [NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC] = 0.5, [NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC] = 0.25};
    if (request->version != NVML_GPM_METRICS_GET_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    double span = *(double *)request->sample2 - *(double *)request->sample1;
    for (nvmlGpmMetric_t *it = request->metrics; it < request->metrics + request->numMetrics; it++)
        it->value = span < 0.1 ? -1 : VALUES[it->metricId], it->nvmlReturn = NVML_SUCCESS;
    return fclose(fopen("gpm-was-read", "w")), NVML_SUCCESS;
}
