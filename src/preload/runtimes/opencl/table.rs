//! Every function of OpenCL on Linux: its place in the dispatch table, how many arguments it takes, and what we do.
//!
//! It is code and not data, as each process would pay for the relocations of a table of addresses.

use super::allocations::{self, allocate, create_memory, free};
use super::call::{self, Handler, VENDORS};
use super::commands::End::{Address, Memory};
use super::commands::Size::{Bytes, Pixels, Region};
use super::commands::{self, copy, fill, map, unmap};
use super::ffi::ENTRIES;
use super::{pending, queues};
use crate::preload::gpu::Role;
use crate::wire::gpu::Place;

#[rustfmt::skip]
macro_rules! entrance {
    (1, $slot:expr) => { call::with_1::<{ $slot }> };
    (2, $slot:expr) => { call::with_2::<{ $slot }> };
    (3, $slot:expr) => { call::with_3::<{ $slot }> };
    (4, $slot:expr) => { call::with_4::<{ $slot }> };
    (5, $slot:expr) => { call::with_5::<{ $slot }> };
    (6, $slot:expr) => { call::with_6::<{ $slot }> };
    (7, $slot:expr) => { call::with_7::<{ $slot }> };
    (8, $slot:expr) => { call::with_8::<{ $slot }> };
    (9, $slot:expr) => { call::with_9::<{ $slot }> };
    (10, $slot:expr) => { call::with_10::<{ $slot }> };
    (11, $slot:expr) => { call::with_11::<{ $slot }> };
    (12, $slot:expr) => { call::with_12::<{ $slot }> };
    (13, $slot:expr) => { call::with_13::<{ $slot }> };
    (14, $slot:expr) => { call::with_14::<{ $slot }> };
}

macro_rules! function {
    ($slot:expr, $name:ident, $arity:tt, $handler:expr) => {
        call::define($slot, stringify!($name), entrance!($arity, $slot) as *const () as usize, $arity, $handler)
    };
}

macro_rules! functions {
    ($($slot:literal $name:ident $arity:tt $(=> $handler:expr)?;)*) => {
        $(function!($slot, $name, $arity, None$(.or(Some::<Handler>($handler)))?);)*
    };
}

macro_rules! extensions {
    ($($index:literal $name:ident $arity:tt $(=> $handler:expr)?;)*) => {$(
        let handler = None$(.or(Some::<Handler>($handler)))?;
        function!(ENTRIES + $index * VENDORS, $name, $arity, handler);
        function!(ENTRIES + $index * VENDORS + 1, $name, $arity, handler);
        function!(ENTRIES + $index * VENDORS + 2, $name, $arity, handler);
        function!(ENTRIES + $index * VENDORS + 3, $name, $arity, handler);
    )*};
}

pub fn define() {
    functions! {
        7 clReleaseContext 1 => pending::release_holder;
        8 clGetContextInfo 5 => pending::get_context_info;
        9 clCreateCommandQueue 4 => queues::create;
        11 clReleaseCommandQueue 1 => pending::release_holder;
        12 clGetCommandQueueInfo 5 => queues::get_info;
        13 clSetCommandQueueProperty 4 => queues::set_property;
        14 clCreateBuffer 5 => create_memory;
        15 clCreateImage2D 8 => create_memory;
        16 clCreateImage3D 10 => create_memory;
        37 clReleaseKernel 1 => commands::release_kernel;
        41 clWaitForEvents 2 => pending::wait_for_events;
        42 clGetEventInfo 5 => pending::get_event_info;
        45 clGetEventProfilingInfo 5 => queues::get_profiling_info;
        47 clFinish 1 => pending::finish_queue;
        48 clEnqueueReadBuffer 9 => |it| copy(it, Some(2), [Memory(1), Address(5)], Bytes(4));
        49 clEnqueueWriteBuffer 9 => |it| copy(it, Some(2), [Address(5), Memory(1)], Bytes(4));
        50 clEnqueueCopyBuffer 9 => |it| copy(it, None, [Memory(1), Memory(2)], Bytes(5));
        51 clEnqueueReadImage 11 => |it| copy(it, Some(2), [Memory(1), Address(7)], Pixels(1, 4));
        52 clEnqueueWriteImage 11 => |it| copy(it, Some(2), [Address(7), Memory(1)], Pixels(1, 4));
        53 clEnqueueCopyImage 9 => |it| copy(it, None, [Memory(1), Memory(2)], Pixels(1, 5));
        54 clEnqueueCopyImageToBuffer 9 => |it| copy(it, None, [Memory(1), Memory(2)], Pixels(1, 4));
        55 clEnqueueCopyBufferToImage 9 => |it| copy(it, None, [Memory(1), Memory(2)], Pixels(2, 5));
        56 clEnqueueMapBuffer 10 => |it| map(it, false, Bytes(5));
        57 clEnqueueMapImage 12 => |it| map(it, false, Pixels(1, 5));
        58 clEnqueueUnmapMemObject 6 => |it| unmap(it, 2);
        59 clEnqueueNDRangeKernel 9 => commands::kernel;
        60 clEnqueueTask 5 => commands::task;
        61 clEnqueueNativeKernel 10 => commands::native_kernel;
        65 clGetExtensionFunctionAddress 1 => call::find_extension;
        86 clEnqueueReadBufferRect 14 => |it| copy(it, Some(2), [Memory(1), Address(10)], Region(5));
        87 clEnqueueWriteBufferRect 14 => |it| copy(it, Some(2), [Address(10), Memory(1)], Region(5));
        88 clEnqueueCopyBufferRect 13 => |it| copy(it, None, [Memory(1), Memory(2)], Region(5));
        96 clCreateImage 6 => create_memory;
        102 clEnqueueFillBuffer 9 => |it| fill(it, Bytes(5));
        103 clEnqueueFillImage 8 => |it| fill(it, Pixels(1, 4));
        104 clEnqueueMigrateMemObjects 7 => commands::migrate;
        107 clGetExtensionFunctionAddressForPlatform 2 => call::find_extension;
        123 clCreateCommandQueueWithProperties 4 => queues::create_from_list;
        124 clCreatePipe 6 => create_memory;
        126 clSVMAlloc 4 => |it| allocate(it, Place::Managed, 2, None);
        127 clSVMFree 2 => |it| free(it, Role::Other);
        128 clEnqueueSVMFree 8 => allocations::enqueue_free;
        129 clEnqueueSVMMemcpy 8 => |it| copy(it, Some(1), [Address(3), Address(2)], Bytes(4));
        130 clEnqueueSVMMemFill 8 => |it| fill(it, Bytes(4));
        131 clEnqueueSVMMap 8 => |it| map(it, true, Bytes(4));
        132 clEnqueueSVMUnmap 5 => |it| unmap(it, 1);
        139 clEnqueueSVMMigrateMem 8 => commands::migrate;
        146 clCreateBufferWithProperties 6 => create_memory;
        147 clCreateImageWithProperties 7 => create_memory;
        0 clGetPlatformIDs 3; 1 clGetPlatformInfo 5; 2 clGetDeviceIDs 5; 3 clGetDeviceInfo 5; 4 clCreateContext 6;
        5 clCreateContextFromType 5; 6 clRetainContext 1; 10 clRetainCommandQueue 1; 17 clRetainMemObject 1;
        18 clReleaseMemObject 1; 19 clGetSupportedImageFormats 6; 20 clGetMemObjectInfo 5; 21 clGetImageInfo 5;
        22 clCreateSampler 5; 23 clRetainSampler 1; 24 clReleaseSampler 1; 25 clGetSamplerInfo 5;
        26 clCreateProgramWithSource 5; 27 clCreateProgramWithBinary 7; 28 clRetainProgram 1; 29 clReleaseProgram 1;
        30 clBuildProgram 6; 31 clUnloadCompiler 1; 32 clGetProgramInfo 5; 33 clGetProgramBuildInfo 6;
        34 clCreateKernel 3; 35 clCreateKernelsInProgram 4; 36 clRetainKernel 1; 38 clSetKernelArg 4;
        39 clGetKernelInfo 5; 40 clGetKernelWorkGroupInfo 6; 43 clRetainEvent 1; 44 clReleaseEvent 1; 46 clFlush 1;
        62 clEnqueueMarker 2; 63 clEnqueueWaitForEvents 3; 64 clEnqueueBarrier 1; 66 clCreateFromGLBuffer 4;
        67 clCreateFromGLTexture2D 6; 68 clCreateFromGLTexture3D 6; 69 clCreateFromGLRenderbuffer 4;
        70 clGetGLObjectInfo 3; 71 clGetGLTextureInfo 5; 72 clEnqueueAcquireGLObjects 6;
        73 clEnqueueReleaseGLObjects 6; 74 clGetGLContextInfoKHR 5; 81 clSetEventCallback 4; 82 clCreateSubBuffer 5;
        83 clSetMemObjectDestructorCallback 3; 84 clCreateUserEvent 2; 85 clSetUserEventStatus 2;
        89 clCreateSubDevicesEXT 5; 90 clRetainDeviceEXT 1; 91 clReleaseDeviceEXT 1;
        92 clCreateEventFromGLsyncKHR 3; 93 clCreateSubDevices 5; 94 clRetainDevice 1; 95 clReleaseDevice 1;
        97 clCreateProgramWithBuiltInKernels 5; 98 clCompileProgram 9; 99 clLinkProgram 9;
        100 clUnloadPlatformCompiler 1; 101 clGetKernelArgInfo 6; 105 clEnqueueMarkerWithWaitList 4;
        106 clEnqueueBarrierWithWaitList 4; 108 clCreateFromGLTexture 6; 119 clCreateFromEGLImageKHR 6;
        120 clEnqueueAcquireEGLObjectsKHR 6; 121 clEnqueueReleaseEGLObjectsKHR 6; 122 clCreateEventFromEGLSyncKHR 4;
        125 clGetPipeInfo 5; 133 clCreateSamplerWithProperties 3; 134 clSetKernelArgSVMPointer 3;
        135 clSetKernelExecInfo 4; 136 clGetKernelSubGroupInfoKHR 8; 137 clCloneKernel 2;
        138 clCreateProgramWithIL 4; 140 clGetDeviceAndHostTimer 3; 141 clGetHostTimer 2;
        142 clGetKernelSubGroupInfo 8; 143 clSetDefaultDeviceCommandQueue 3; 144 clSetProgramReleaseCallback 3;
        145 clSetProgramSpecializationConstant 4; 148 clSetContextDestructorCallback 3;
    }
    extensions! {
        0 clCreateCommandQueueWithPropertiesKHR 4 => queues::create_from_list;
        1 clEnqueueCommandBufferKHR 6 => commands::command_buffer;
        2 clCreateBufferWithPropertiesINTEL 6 => create_memory;
        3 clHostMemAllocINTEL 5 => |it| allocate(it, Place::Pinned, 2, None);
        4 clDeviceMemAllocINTEL 6 => |it| allocate(it, Place::Device, 3, Some(1));
        5 clSharedMemAllocINTEL 6 => |it| allocate(it, Place::Managed, 3, Some(1));
        6 clMemFreeINTEL 2 => |it| free(it, Role::Other);
        7 clMemBlockingFreeINTEL 2 => |it| free(it, Role::Wait);
        8 clEnqueueMemcpyINTEL 8 => |it| copy(it, Some(1), [Address(3), Address(2)], Bytes(4));
        9 clEnqueueMemFillINTEL 8 => |it| fill(it, Bytes(4));
        10 clEnqueueMemsetINTEL 7 => |it| fill(it, Bytes(3));
        11 clEnqueueMigrateMemINTEL 7 => commands::migrate;
        12 clEnqueueMemAdviseINTEL 7; 13 clGetMemAllocInfoINTEL 6; 14 clSetKernelArgMemPointerINTEL 3;
    }
}
