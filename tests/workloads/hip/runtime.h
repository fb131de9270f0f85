/* What the stand-in for HIP, HSA and RCCL offers. Its calls have AMD's names, and only the arguments that matter. */
#include <stddef.h>
#include <stdint.h>

/* Each takes so many microseconds: its own number, times 100. */
enum Kernel { SCALE = 1, OFFLOADED, FILL, ALL_REDUCE, HEAP_SETUP, UNTIMED, KERNELS };
enum Direction { HOST_TO_DEVICE = 2, DEVICE_TO_HOST, DEVICE_TO_DEVICE };

void *hipMalloc(size_t bytes);
void hipFree(void *memory);
void hipLaunchKernel(enum Kernel kernel);
void hipGraphLaunch(enum Kernel kernel, int count);
void hipMemcpy(enum Direction direction, size_t bytes);
void hipMemcpyAsync(enum Direction direction, size_t bytes);
void hipMemsetAsync_spt(void);
void hipDeviceSynchronize(void);
void hipGetLastError(void);
void ncclAllReduce(size_t count, int datatype);
void ncclSend(size_t count, int datatype);

/* As OpenMP's offloading does it, with no call of HIP. */
void hsa_dispatch(enum Kernel kernel);
void hsa_copy(enum Direction direction, size_t bytes);
void hsa_wait(void);
