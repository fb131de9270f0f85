// CUDA work whose counts and times are known. The argument chooses it; figures are printed as NAME=NUMBER.
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cuda_profiler_api.h>
#include <nvtx3/nvToolsExt.h>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

__global__ void nothing() {}

template <int Microseconds> __global__ void spin() {
    __shared__ volatile float scratch[256];
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        scratch[threadIdx.x] = scratch[0] + 1;
    } while (now - start < Microseconds * 1000ull);
}

static void check(cudaError_t status) {
    if (status != cudaSuccess) std::exit(std::printf("%s\n", cudaGetErrorString(status)));
}

__attribute__((noinline)) void load_batch() {
    for (auto until = Clock::now() + 6ms; Clock::now() < until;) {}
}

__attribute__((noinline)) void read_batch() {
    std::this_thread::sleep_for(6ms);
    asm volatile("");
}

// The time that CUDA's events give for its kernel.
__attribute__((noinline)) float train_step(cudaEvent_t *events) {
    float milliseconds;
    nvtxRangePushA("step");
    cudaEventRecord(events[0]);
    spin<4000><<<dim3(4, 2), 128>>>();
    cudaEventRecord(events[1]);
    nvtxRangePop();
    check(cudaEventSynchronize(events[1]));
    cudaEventElapsedTime(&milliseconds, events[0], events[1]);
    return milliseconds;
}

static void stall(void (*between)()) {
    cudaEvent_t events[2];
    for (auto &event : events) cudaEventCreate(&event);
    train_step(events);
    double total = 0;
    for (int step = 0; step < 400; step++) between(), total += train_step(events);
    std::printf("event_mean_ns=%.0f\n", total * 1e6 / 400);
}

static void tour() {
    const size_t size = 64 << 20;
    void *device, *pinned, *pageable = std::calloc(size, 1);
    cudaStream_t streams[2];
    check(cudaMalloc(&device, size));
    check(cudaMallocHost(&pinned, size));
    for (auto &stream : streams) cudaStreamCreate(&stream);
    cudaMemset(device, 0, size);
    cudaMemcpy(device, pageable, size, cudaMemcpyHostToDevice);
    cudaMemcpy(pinned, device, size, cudaMemcpyDeviceToHost);
    std::thread other([&] { for (int count = 0; count < 10; count++) spin<500><<<1, 32, 0, streams[1]>>>(); });
    other.join();
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeThreadLocal);
    for (int count = 0; count < 3; count++) spin<100><<<1, 32, 0, streams[0]>>>();
    cudaStreamEndCapture(streams[0], &graph);
    check(cudaGraphInstantiate(&ready, graph, 0));
    for (int count = 0; count < 20; count++) cudaGraphLaunch(ready, streams[0]);
    check(cudaDeviceSynchronize());
    cudaFree(device);
}

static void launch(int count) {
    for (int launch = 0; launch < count; launch++) nothing<<<1, 1>>>();
    check(cudaDeviceSynchronize());
}

int main(int count, char **words) {
    std::string mode = words[1];
    if (mode == "tour") tour();
    if (mode == "busy") stall(load_batch);
    if (mode == "sleepy") stall(read_batch);
    if (mode == "window") launch(5), cudaProfilerStart(), launch(7), cudaProfilerStop(), launch(11);
    if (mode == "fork") {
        launch(3);
        int status;
        if (fork() == 0) std::exit(0);
        wait(&status);
        launch(4);
        std::printf("status=%d\n", status);
    }
    if (mode == "killed") {
        // The device is never idle, so CUPTI never has a buffer with nothing unfinished in it.
        for (int step = 0; step < 300; step++) spin<10000><<<1, 32>>>(), std::this_thread::sleep_for(step < 2 ? 0ms : 9ms);
        std::printf("done=%d\n", 298 * 9 / 10);
        std::fflush(stdout);
        std::raise(SIGKILL);
    }
    if (mode == "launches") {
        launch(2000);
        auto start = Clock::now();
        launch(std::atoi(words[2]));
        std::printf("each_ns=%.0f\n", std::chrono::duration<double, std::nano>(Clock::now() - start).count() / std::atoi(words[2]));
    }
}
