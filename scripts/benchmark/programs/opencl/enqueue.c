/* Prints the launching thread's CPU time for each empty kernel, in the best of many batches: in the enqueue alone, and
 * with the wait that follows. With an argument it times its own kernels, which is the least that any tool must do.
 * A batch is held back until it is whole, as waking the runtime's threads would drown the rest. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <time.h>

enum { BATCH = 500 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int count, char **words)
{
    const char *source = "kernel void nothing() {}";
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL)) return 1;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL)) return 1;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    int times_itself = count > 1 && words[1];
    cl_command_queue queue = clCreateCommandQueue(context, device, times_itself ? CL_QUEUE_PROFILING_ENABLE : 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 1, &device, "", NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "nothing", NULL);
    double enqueue = 1e18, whole = 1e18;
    for (int round = 0; round < 60; round++) {
        cl_event events[BATCH], gate = clCreateUserEvent(context, NULL);
        size_t one = 1;
        double start = now();
        for (int i = 0; i < BATCH; i++) {
            cl_event *event = times_itself ? &events[i] : NULL;
            if (clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, &one, i == 0, i ? NULL : &gate, event)) return 1;
        }
        double enqueued = now();
        clSetUserEventStatus(gate, CL_COMPLETE);
        clFinish(queue);
        for (int i = 0; times_itself && i < BATCH; i++) {
            cl_ulong time;
            clGetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_START, sizeof time, &time, NULL);
            clGetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_END, sizeof time, &time, NULL);
            clReleaseEvent(events[i]);
        }
        double end = now();
        clReleaseEvent(gate);
        if (enqueued - start < enqueue) enqueue = enqueued - start;
        if (end - start < whole) whole = end - start;
    }
    printf("enqueue_ns=%.0f whole_ns=%.0f\n", enqueue / BATCH, whole / BATCH);
}
