/* The least that any CUPTI client costs: it asks for kernel records, and throws them away. */
#include <cupti.h>
#include <stdlib.h>

static void request(uint8_t **buffer, size_t *size, size_t *most) { *buffer = malloc(*size = 8 << 20), *most = 0; }
static void complete(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) { free(buffer); }
static void finish(void) { cuptiActivityFlushAll(1); }

int InitializeInjection(void)
{
    cuptiActivityRegisterCallbacks(request, complete);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    return atexit(finish) == 0;
}
