/* Does what each argument says, on the stand-in for ROCm. */
#include "runtime.h"
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int roctxRangePushA(const char *);
int roctxRangePop(void);

__attribute__((noinline)) void tour(void) {
    void *first = hipMalloc(3000), *second = hipMalloc(500);
    hipMemcpyAsync(HOST_TO_DEVICE, 40000);
    hipMemsetAsync_spt();
    for (int i = 0; i < 10; i++) hipLaunchKernel(SCALE);
    hipGraphLaunch(SCALE, 3);
    ncclAllReduce(1000, 7);
    ncclSend(10, 9);
    hipMemcpyAsync(DEVICE_TO_DEVICE, 30000);
    hipMemcpy(DEVICE_TO_HOST, 20000);
    hipGetLastError();
    hipDeviceSynchronize();
    hipFree(first), hipFree(second);
}

__attribute__((noinline)) void offload(void) {
    hsa_copy(HOST_TO_DEVICE, 1000);
    for (int i = 0; i < 4; i++) hsa_dispatch(OFFLOADED);
    hsa_wait();
}

int main(int count, char **steps) {
    for (int i = 1; i < count; i++) {
#define ON(step) if (!strcmp(steps[i], step))
        ON("tour") tour();
        ON("offload") offload();
        ON("push") roctxRangePushA("inner");
        ON("pop") roctxRangePop();
        ON("untimed") hipLaunchKernel(UNTIMED), hipDeviceSynchronize();
        ON("kill") raise(SIGKILL);
        ON("variables") if (system("env | grep ^ROCP") < 0) abort();
        ON("fork") {
            if (fork() == 0) continue;
            wait(NULL);
            return 0;
        }
    }
    puts("done");
}
