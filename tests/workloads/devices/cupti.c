// As much of CUPTI as it takes to report a kernel on a chosen device, compiled against NVIDIA's headers.
#include <cupti.h>
#include <time.h>
#include <unistd.h>

static CUpti_CallbackFunc on_call;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;

#define LAUNCH CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel
#define IGNORED(signature) CUptiResult signature { return CUPTI_SUCCESS; }

IGNORED(cuptiUnsubscribe(CUpti_SubscriberHandle it))
IGNORED(cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle it, CUpti_CallbackDomain domain, CUpti_CallbackId id))
IGNORED(cuptiActivityEnable(CUpti_ActivityKind kind))
IGNORED(cuptiActivityDisable(CUpti_ActivityKind kind))
IGNORED(cuptiActivityFlushAll(uint32_t flags))
IGNORED(cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count))
IGNORED(cuptiGetResultString(CUptiResult result, const char **text))
IGNORED(cuptiGetLastError(void))

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *it, CUpti_CallbackFunc callback, void *data) {
    return on_call = callback, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc a, CUpti_BuffersCallbackCompleteFunc b) {
    return request = a, complete = b, CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    return *name = "cuLaunchKernel", id == LAUNCH ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetTimestamp(uint64_t *time) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return *time = now.tv_sec * 1000000000ull + now.tv_nsec, CUPTI_SUCCESS;
}

// A buffer holds one record.
CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record) {
    return *record ? CUPTI_ERROR_MAX_LIMIT_REACHED : (*record = (CUpti_Activity *)buffer, CUPTI_SUCCESS);
}

void run_kernel(unsigned device, unsigned nanoseconds) {
    static unsigned launches;
    CUpti_CallbackData call = {.functionName = "cuLaunchKernel", .symbolName = "work", .correlationId = ++launches};
    for (call.callbackSite = CUPTI_API_ENTER; call.callbackSite <= CUPTI_API_EXIT; call.callbackSite++)
        on_call(NULL, CUPTI_CB_DOMAIN_DRIVER_API, LAUNCH, &call);
    uint64_t start;
    cuptiGetTimestamp(&start);
    usleep(nanoseconds / 1000 + 1000);
    uint8_t *buffer;
    size_t size, most;
    request(&buffer, &size, &most);
    *(CUpti_ActivityKernel9 *)buffer = (CUpti_ActivityKernel9){.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .name = "work",
        .start = start, .end = start + nanoseconds, .deviceId = device, .correlationId = launches};
    complete(NULL, 0, buffer, size, sizeof(CUpti_ActivityKernel9));
}
