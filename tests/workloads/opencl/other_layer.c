/* A user's own layer, which gives PoCL what it lacks: a device clock that is far off and gains DRIFT percent, a PCI
 * address, and Intel's USM functions, made of shared virtual memory. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <stdlib.h>
#include <string.h>

static cl_icd_dispatch below, own;

static cl_int profiling_info(cl_event event, cl_profiling_info name, size_t room, void *value, size_t *size)
{
    cl_int status = below.clGetEventProfilingInfo(event, name, room, value, size);
    if (status == CL_SUCCESS && value && getenv("DRIFT")) {
        cl_ulong *time = value;
        *time += (cl_long)*time / 100 * atoi(getenv("DRIFT")) + 1700000000000000000;
    }
    return status;
}

static cl_int device_info(cl_device_id device, cl_device_info name, size_t room, void *value, size_t *size)
{
    if (name == CL_DEVICE_PCI_BUS_INFO_KHR && getenv("BUS")) {
        *(cl_device_pci_bus_info_khr *)value = (cl_device_pci_bus_info_khr){.pci_bus = atoi(getenv("BUS"))};
        return CL_SUCCESS;
    }
    cl_int status = below.clGetDeviceInfo(device, name, room, value, size);
    if (name == CL_DEVICE_TYPE && getenv("BUS")) *(cl_device_type *)value = CL_DEVICE_TYPE_GPU;
    return status;
}

static void *allocate(cl_context context, cl_device_id device, void *list, size_t size, cl_uint align, cl_int *error)
{
    (void)device, (void)list, (void)error;
    return below.clSVMAlloc(context, CL_MEM_READ_WRITE, size, align);
}

static cl_int release(cl_context context, void *memory)
{
    below.clSVMFree(context, memory);
    return CL_SUCCESS;
}

static void *extension(cl_platform_id platform, const char *name)
{
    if (strcmp(name, "clDeviceMemAllocINTEL") == 0) return allocate;
    if (strcmp(name, "clMemBlockingFreeINTEL") == 0) return release;
    if (strcmp(name, "clEnqueueMemcpyINTEL") == 0) return below.clEnqueueSVMMemcpy;
    return below.clGetExtensionFunctionAddressForPlatform(platform, name);
}

cl_int clGetLayerInfo(cl_layer_info name, size_t room, void *value, size_t *size)
{
    if (name != CL_LAYER_API_VERSION || room < sizeof(cl_layer_api_version) || size) return CL_INVALID_VALUE;
    *(cl_layer_api_version *)value = CL_LAYER_API_VERSION_100;
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint count, const cl_icd_dispatch *target, cl_uint *own_count, const cl_icd_dispatch **table)
{
    *own_count = sizeof own / sizeof(void *);
    memcpy(&below, target, (count < *own_count ? count : *own_count) * sizeof(void *));
    own.clGetEventProfilingInfo = profiling_info;
    own.clGetDeviceInfo = device_info;
    own.clGetExtensionFunctionAddressForPlatform = extension;
    *table = &own;
    return CL_SUCCESS;
}
