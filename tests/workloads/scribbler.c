/* Keeps writing random words over the start of each of the profiler's rings. */
#include "burn.h"

int main(void)
{
    uint64_t *rings[8];
    char line[512];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (unsigned long start, end; fgets(line, sizeof line, maps);)
        if (strstr(line, "memfd:rprof") && sscanf(line, "%lx-%lx", &start, &end) == 2)
            for (; start + (512 << 10) <= end && count < 8; start += 512 << 10)
                rings[count++] = (uint64_t *)start;
    CHECK(count >= 2);
    for (int round = 0; round < 300; round++) {
        BURN_MS(5);
        for (int word = 0; word < 4; word++)
            rings[rand() % count][rand() % (round % 8 ? 400 : 16)] = ((uint64_t)rand() << 33 ^ rand()) >> rand() % 64;
    }
    say("scribbler ok");
    return 0;
}
