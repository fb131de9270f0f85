// Runs two kernels of (index + 1) ms on each device of the stand-ins, and then waits for its input to end.
#include <cuda.h>
#include <stdio.h>
#include <unistd.h>

void run_kernel(unsigned device, unsigned nanoseconds);

int main(void) {
    int count;
    if (cuInit(0) || cuDeviceGetCount(&count)) return 1;
    for (int launch = 0; launch < 2 * count; launch++) run_kernel(launch % count, (launch % count + 1) * 1000000);
    FILE *client = fopen("client", "w");
    fprintf(client, "%d\n", getpid()), fclose(client);
    while (getchar() != EOF) {}
}
