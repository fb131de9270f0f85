/* Holds what src/preload/runtimes/hip/ takes for granted to AMD's headers, or with -DSDK_VERSION to the stand-in's.
   -DTRIMMED leaves out what the headers in Triton's wheel lack. The test compiles it. */
#include <stddef.h>

#define AT(type, field, offset) _Static_assert(offsetof(rocprofiler_##type##_t, field) == offset, #type "." #field);
#define IS(name, value) _Static_assert(name == value, #name);

#ifdef SDK_VERSION
#include "sdk.h"
#define HAS_RCCL 1
#else
#include <hsa/hsa_ext_amd.h>
#include <rocprofiler-sdk/agent.h>
#include <rocprofiler-sdk/callback_tracing.h>
#include <rocprofiler-sdk/registration.h>
#include <rocprofiler-sdk/version.h>
#define IS_1X (ROCPROFILER_VERSION_MAJOR == 1)
#define HAS_RCCL (IS_1X || ROCPROFILER_VERSION_MINOR >= 5)

IS(ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API, 5) IS(ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT, 10)
IS(ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH, 12) IS(ROCPROFILER_CALLBACK_TRACING_MEMORY_COPY, 13)
IS(ROCPROFILER_CALLBACK_PHASE_ENTER, 1) IS(ROCPROFILER_CALLBACK_PHASE_LOAD, 1) IS(ROCPROFILER_CALLBACK_PHASE_EXIT, 2)
IS(ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER, 2)
IS(ROCPROFILER_KERNEL_DISPATCH_ENQUEUE, 1) IS(ROCPROFILER_KERNEL_DISPATCH_COMPLETE, 2)
IS(ROCPROFILER_MEMORY_COPY_HOST_TO_DEVICE, 2) IS(ROCPROFILER_MEMORY_COPY_DEVICE_TO_HOST, 3)
IS(ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE, 4)
IS(ROCPROFILER_AGENT_INFO_VERSION_0, 1) IS(ROCPROFILER_AGENT_TYPE_GPU, 2)
IS(HSA_AMD_AGENT_INFO_DRIVER_NODE_ID, 0xa004) IS(HSA_AMD_AGENT_INFO_UUID, 0xa011)
#if HAS_RCCL
IS(ROCPROFILER_CALLBACK_TRACING_RCCL_API, 14)
#endif
#if IS_1X
IS(ROCPROFILER_CALLBACK_TRACING_MEMORY_ALLOCATION, 16)
IS(ROCPROFILER_MEMORY_ALLOCATION_ALLOCATE, 1) IS(ROCPROFILER_MEMORY_ALLOCATION_VMEM_ALLOCATE, 2)
IS(ROCPROFILER_MEMORY_ALLOCATION_FREE, 3) IS(ROCPROFILER_MEMORY_ALLOCATION_VMEM_FREE, 4)
#endif
#endif

AT(callback_tracing_record, correlation_id.internal, 16) AT(callback_tracing_record, kind, 32 + 8 * IS_1X)
AT(callback_tracing_record, operation, 36 + 8 * IS_1X) AT(callback_tracing_record, phase, 40 + 8 * IS_1X)
AT(callback_tracing_record, payload, 48 + 8 * IS_1X) IS(sizeof(rocprofiler_callback_tracing_record_t), 56 + 8 * IS_1X)

#define SYMBOL(field, offset) AT(callback_tracing_code_object_kernel_symbol_register_data, field, offset)
SYMBOL(kernel_id, 8) SYMBOL(kernel_name, 24) SYMBOL(arch_vgpr_count, 60) SYMBOL(accum_vgpr_count, 64)

AT(kernel_dispatch_info, agent_id, 8) AT(kernel_dispatch_info, queue_id, 16) AT(kernel_dispatch_info, kernel_id, 24)
AT(kernel_dispatch_info, group_segment_size, 44) AT(kernel_dispatch_info, workgroup_size, 48)
AT(kernel_dispatch_info, grid_size, 60)

AT(agent_v0, id, 8) AT(agent_v0, type, 16) AT(agent_v0, location_id, 108) AT(agent_v0, domain, 112)
AT(agent_v0, product_name, 264) AT(agent_v0, node_id, 280) AT(agent_v0, logical_node_id, 284)

AT(tool_configure_result, initialize, 8) AT(tool_configure_result, finalize, 16)
IS(sizeof(rocprofiler_tool_configure_result_t), 32)

#ifndef TRIMMED
#define DATA(kind, field, offset) AT(callback_tracing_##kind##_data, field, offset)
DATA(kernel_dispatch, start_timestamp, 8) DATA(kernel_dispatch, end_timestamp, 16) DATA(kernel_dispatch, dispatch_info, 24)
DATA(memory_copy, start_timestamp, 8) DATA(memory_copy, end_timestamp, 16) DATA(memory_copy, dst_agent_id, 24)
DATA(memory_copy, src_agent_id, 32) DATA(memory_copy, bytes, 40)
#if HAS_RCCL
DATA(rccl_api, args.ncclAllReduce.count, 24) DATA(rccl_api, args.ncclAllReduce.datatype, 32)
DATA(rccl_api, args.ncclSend.count, 16) DATA(rccl_api, args.ncclSend.datatype, 24)
#endif
#if IS_1X
DATA(memory_allocation, agent_id, 24) DATA(memory_allocation, address, 32) DATA(memory_allocation, allocation_size, 40)
#endif
#endif
