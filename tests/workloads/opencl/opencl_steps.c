/* Takes the steps that its arguments name, on the first GPU or else the first device. At the end it prints, for each
 * kernel that it has timed by its own events, "NAME COUNT NANOSECONDS". */
#include "../burn.h"

#include "../../../include/rprof.h"
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <pthread.h>

#define OK(call) CHECK((call) == CL_SUCCESS)
#define NO_EVENTS 0, NULL, NULL
enum { ITEMS = 1024, MEGABYTE = 1 << 20 };

static const char *SOURCE =
    "kernel void scale(global float *x) { size_t i = get_global_id(0); x[i] = 2 * x[i]; }"
    "kernel void smooth(global float *x, local float *tile) {"
    "  size_t i = get_global_id(1) * get_global_size(0) + get_global_id(0), j = get_local_id(0);"
    "  for (int round = 0; round < 200; round++) {"
    "    if (get_local_id(1) == 0) tile[j] = x[i];"
    "    barrier(CLK_LOCAL_MEM_FENCE); x[i] = (x[i] + tile[7 - j]) / 2; barrier(CLK_LOCAL_MEM_FENCE); } }";

static cl_platform_id platform;
static cl_device_id device;
static cl_context context;
/* Only `timed` has asked for profiling. */
static cl_command_queue plain, timed;
static cl_mem data;
static char host[MEGABYTE];
static struct kernel {
    const char *name;
    cl_uint dimensions;
    size_t global[2], local[2];
    cl_kernel handle;
    unsigned long count, time;
} scale = {"scale", 1, {ITEMS}, {64}, NULL, 0, 0}, smooth = {"smooth", 2, {64, 16}, {8, 4}, NULL, 0, 0};

static cl_mem buffer(cl_mem_flags flags, size_t size)
{
    cl_mem made = clCreateBuffer(context, flags, size, flags & CL_MEM_COPY_HOST_PTR ? host : NULL, NULL);
    CHECK(made);
    return made;
}

static void set_up(void)
{
    cl_platform_id platforms[16];
    cl_uint count;
    OK(clGetPlatformIDs(16, platforms, &count));
    for (cl_uint i = 0; i < 2 * count && !device; i++) {
        platform = platforms[i % count];
        clGetDeviceIDs(platform, i < count ? CL_DEVICE_TYPE_GPU : CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    }
    CHECK(context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL));
    CHECK(plain = clCreateCommandQueueWithProperties(context, device, NULL, NULL));
    CHECK(timed = clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, NULL));
    cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, NULL);
    OK(clBuildProgram(program, 1, &device, "", NULL, NULL));
    data = buffer(CL_MEM_COPY_HOST_PTR, MEGABYTE);
    for (struct kernel **it = (struct kernel *[]){&scale, &smooth, NULL}; *it; it++) {
        CHECK((*it)->handle = clCreateKernel(program, (*it)->name, NULL));
        OK(clSetKernelArg((*it)->handle, 0, sizeof data, &data));
    }
    OK(clSetKernelArg(smooth.handle, 1, 512, NULL));
}

static cl_int enqueue(cl_command_queue queue, struct kernel *it, cl_event after, cl_event *event)
{
    return clEnqueueNDRangeKernel(queue, it->handle, it->dimensions, NULL, it->global, it->local, after != NULL,
                                  after ? &after : NULL, event);
}

static void run_timed(struct kernel *it)
{
    cl_event event;
    cl_ulong start, end;
    OK(enqueue(timed, it, NULL, &event));
    OK(clWaitForEvents(1, &event));
    OK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL));
    OK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
    OK(clReleaseEvent(event));
    it->count++;
    it->time += end - start;
}

/* Waits without any call that blocks. */
static void poll_for(cl_command_queue queue, cl_event event)
{
    OK(clFlush(queue));
    for (cl_int status = CL_QUEUED; status != CL_COMPLETE; usleep(100)) {
        OK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    }
    OK(clReleaseEvent(event));
}

static NAMED void forward(void)
{
    rprof_begin("forward");
    for (int i = 0; i < 100; i++) run_timed(&scale);
    rprof_end();
}

static NAMED void backward(void)
{
    rprof_begin("backward");
    for (int i = 0; i < 12; i++) run_timed(&smooth);
    rprof_end();
}

static NAMED void load_batch(void) { BURN_MS(50); }

static NAMED void stall(void)
{
    for (int i = 0; i < 10; i++) {
        run_timed(&scale);
        load_batch();
    }
    run_timed(&scale);
}

static void nap(void) { usleep(600000); }

static void copies(void)
{
    size_t zero[3] = {0}, block[3] = {16, 4, 2}, pixels[3] = {8, 8, 1};
    cl_mem other = buffer(0, 2 * MEGABYTE), pinned = buffer(CL_MEM_ALLOC_HOST_PTR, MEGABYTE);
    cl_mem part = clCreateSubBuffer(other, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){0, 4096}, NULL);
    OK(clEnqueueWriteBuffer(plain, data, CL_FALSE, 0, 1000, host, NO_EVENTS));
    OK(clEnqueueCopyBuffer(plain, data, other, 0, 0, 2000, NO_EVENTS));
    OK(clEnqueueFillBuffer(plain, other, host, 4, 0, 3000, NO_EVENTS));
    OK(clEnqueueReadBuffer(plain, other, CL_TRUE, 0, 4000, host, NO_EVENTS));
    OK(clEnqueueWriteBufferRect(plain, data, CL_TRUE, zero, zero, block, 0, 0, 0, 0, host, NO_EVENTS));
    OK(clEnqueueCopyBufferRect(plain, data, other, zero, zero, block, 0, 0, 0, 0, NO_EVENTS));
    OK(clEnqueueReadBufferRect(plain, other, CL_TRUE, zero, zero, block, 0, 0, 0, 0, host, NO_EVENTS));

    cl_image_desc shape = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 16, .image_height = 16};
    cl_mem image = clCreateImage(context, 0, &(cl_image_format){CL_RGBA, CL_FLOAT}, &shape, NULL, NULL);
    OK(clEnqueueFillImage(plain, image, host, zero, pixels, NO_EVENTS));
    OK(clEnqueueWriteImage(plain, image, CL_TRUE, zero, pixels, 0, 0, host, NO_EVENTS));
    OK(clEnqueueCopyImage(plain, image, image, zero, (size_t[]){8, 8, 0}, pixels, NO_EVENTS));
    OK(clEnqueueCopyImageToBuffer(plain, image, other, zero, pixels, 0, NO_EVENTS));
    OK(clEnqueueCopyBufferToImage(plain, other, image, 0, zero, pixels, NO_EVENTS));
    OK(clEnqueueReadImage(plain, image, CL_TRUE, zero, pixels, 0, 0, host, NO_EVENTS));

    char *mapped = clEnqueueMapBuffer(plain, pinned, CL_TRUE, CL_MAP_WRITE, 0, 5000, NO_EVENTS, NULL);
    OK(clEnqueueWriteBuffer(plain, data, CL_TRUE, 0, 600, mapped + 100, NO_EVENTS));
    OK(clEnqueueUnmapMemObject(plain, pinned, mapped, NO_EVENTS));
    mapped = clEnqueueMapBuffer(plain, other, CL_TRUE, CL_MAP_READ, 0, 7000, NO_EVENTS, NULL);
    OK(clEnqueueUnmapMemObject(plain, other, mapped, NO_EVENTS));

    char *shared = clSVMAlloc(context, CL_MEM_READ_WRITE, 4 * MEGABYTE, 0);
    OK(clEnqueueSVMMemFill(plain, shared, host, 4, 800, NO_EVENTS));
    OK(clEnqueueSVMMemcpy(plain, CL_TRUE, shared + 128, host, 900, NO_EVENTS));
    OK(clFinish(plain));
    clSVMFree(context, shared);
    for (cl_mem *it = (cl_mem[]){part, other, pinned, image, NULL}; *it; it++) OK(clReleaseMemObject(*it));
}

/* As SYCL does it. */
static void usm(void)
{
#define FETCH(name) clGetExtensionFunctionAddressForPlatform(platform, name)
    void *(*allocate)(cl_context, cl_device_id, void *, size_t, cl_uint, cl_int *) = FETCH("clDeviceMemAllocINTEL");
    cl_int (*release)(cl_context, void *) = FETCH("clMemBlockingFreeINTEL");
    __typeof__(clEnqueueSVMMemcpy) *copy = FETCH("clEnqueueMemcpyINTEL");
    CHECK(allocate && release && copy && copy == FETCH("clEnqueueMemcpyINTEL") && !FETCH("clEnqueueMemsetNOBODY"));
    char *memory = allocate(context, device, NULL, MEGABYTE, 0, NULL);
    OK(copy(plain, CL_FALSE, memory + 64, host, 1000, NO_EVENTS));
    OK(copy(plain, CL_TRUE, host, memory, 2000, NO_EVENTS));
    OK(release(context, memory));
}

static cl_uint references(cl_command_queue queue)
{
    cl_uint count;
    OK(clGetCommandQueueInfo(queue, CL_QUEUE_REFERENCE_COUNT, sizeof count, &count, NULL));
    return count;
}

/* Prints all by which it might tell that it is traced. */
static void probe(void)
{
    cl_queue_properties key = CL_QUEUE_PROPERTIES, lists[][3] = {{0}, {key, 0}, {key, 1}, {key, 2}};
    cl_command_queue queues[7] = {clCreateCommandQueueWithProperties(context, device, NULL, NULL)};
    for (int i = 0; i < 2; i++) queues[1 + i] = clCreateCommandQueue(context, device, 2 * i, NULL);
    for (int i = 0; i < 4; i++) queues[3 + i] = clCreateCommandQueueWithProperties(context, device, lists[i], NULL);
    for (int i = 0; i < 7; i++) {
        cl_ulong bits, list[8] = {0}, time;
        size_t size = 0;
        OK(clGetCommandQueueInfo(queues[i], CL_QUEUE_PROPERTIES, sizeof bits, &bits, NULL));
        cl_int listed = clGetCommandQueueInfo(queues[i], CL_QUEUE_PROPERTIES_ARRAY, sizeof list, list, &size);
        cl_int cramped = clGetCommandQueueInfo(queues[i], CL_QUEUE_PROPERTIES_ARRAY, 8, list + 7, NULL);
        cl_uint held, before = references(queues[i]);
        cl_event gate = clCreateUserEvent(context, NULL), event;
        OK(enqueue(queues[i], &scale, gate, &event));
        OK(clGetEventInfo(event, CL_EVENT_REFERENCE_COUNT, sizeof held, &held, NULL));
        OK(enqueue(queues[i], &scale, NULL, NULL));
        OK(clSetUserEventStatus(gate, CL_COMPLETE));
        OK(clFinish(queues[i]));
        cl_int profiled = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL);
        OK(clReleaseEvent(event));
        OK(clReleaseEvent(gate));
        /* Each event holds its queue. A buffer holds its last event, and the runtime lets go in its own time. */
        OK(enqueue(plain, &scale, NULL, NULL));
        OK(clFinish(plain));
        for (int64_t end = wall_us() + 10000000; references(queues[i]) != before; usleep(100)) CHECK(wall_us() < end);
        printf("%lu %d %zu %lx %lx %d %u %d\n", bits, listed, size, list[0], list[1], cramped, held, profiled);
    }
    cl_int errors[3];
    cl_event untouched = NULL;
    CHECK(!clCreateCommandQueue(context, device, 1 << 20, &errors[0]));
    CHECK(!clCreateCommandQueueWithProperties(context, device, (cl_queue_properties[]){0x7777, 1, 0}, &errors[1]));
    CHECK(!clEnqueueMapBuffer(plain, data, CL_TRUE, CL_MAP_READ, 0, 2 * MEGABYTE, NO_EVENTS, &errors[2]));
    printf("%d %d %d\n", errors[0], errors[1], errors[2]);
    printf("%d %d\n", enqueue(NULL, &scale, NULL, NULL), clWaitForEvents(0, NULL));
    printf("%d", clEnqueueNDRangeKernel(plain, scale.handle, 9, NULL, NULL, NULL, 0, NULL, &untouched));
    printf(" %d %d\n", untouched == NULL, clGetEventProfilingInfo(NULL, CL_PROFILING_COMMAND_END, 0, NULL, NULL));
}

static void *flood(void *properties)
{
    cl_command_queue queue = clCreateCommandQueue(context, device, (uintptr_t)properties, NULL);
    for (int i = 0; i < 3000; i++) OK(enqueue(queue, &scale, NULL, NULL));
    OK(clFinish(queue));
    OK(clReleaseCommandQueue(queue));
    return NULL;
}

/* 9,000 kernels, a third of them out of order. */
static void threads(void)
{
    pthread_t all[3];
    for (uintptr_t i = 0; i < 3; i++) CHECK(pthread_create(&all[i], NULL, flood, (void *)(i % 2)) == 0);
    for (int i = 0; i < 3; i++) CHECK(pthread_join(all[i], NULL) == 0);
}

/* 50 kernels, which complete with no call that waits. */
static void unawaited(void)
{
    cl_event last;
    for (int i = 1; i <= 50; i++) OK(enqueue(plain, &scale, NULL, i == 50 ? &last : NULL));
    poll_for(plain, last);
}

static void stuck(void) { OK(enqueue(timed, &scale, clCreateUserEvent(context, NULL), NULL)); }

/* Each kernel runs between two marks, long after its launch and long before any wait. */
static void gated(void)
{
    for (int i = 0; i < 20; i++) {
        cl_event gate = clCreateUserEvent(context, NULL), event;
        OK(enqueue(plain, &scale, gate, &event));
        usleep(15000);
        rprof_mark("opened");
        OK(clSetUserEventStatus(gate, CL_COMPLETE));
        poll_for(plain, event);
        rprof_mark("completed");
        usleep(15000);
        OK(clReleaseEvent(gate));
    }
}

static void child(void)
{
    pid_t pid = fork();
    if (pid == 0) _exit(0);
    expect_exit(pid, 0);
}

static void hang(void)
{
    printf("%d\n", getpid());
    fflush(stdout);
    getchar();
}

int main(int count, char **words)
{
#define STEP(name) {#name, name}
    const struct {
        const char *name;
        void (*take)(void);
    } steps[] = {STEP(forward), STEP(backward), STEP(stall), STEP(nap), STEP(copies), STEP(usm), STEP(probe),
                 STEP(threads), STEP(unawaited), STEP(stuck), STEP(gated), STEP(child), STEP(hang),
                 {"pause", rprof_pause}, {"resume", rprof_resume}};
    set_up();
    for (int i = 1; i < count; i++) {
        size_t step = 0;
        while (strcmp(steps[step].name, words[i]) != 0) CHECK(++step < sizeof steps / sizeof *steps);
        steps[step].take();
    }
    for (struct kernel **it = (struct kernel *[]){&scale, &smooth, NULL}; *it; it++) {
        if ((*it)->count > 0) printf("%s %lu %lu\n", (*it)->name, (*it)->count, (*it)->time);
    }
}
