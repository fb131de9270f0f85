// The machine that the stand-ins make up: three NVIDIA cards, of which the second is cut into two MIG instances.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CARDS 3
#define GIB (1ull << 30)

static const struct gpu {
    int card, is_instance, units;
    unsigned long long memory;
    const char *name;
} GPUS[] = {
    {0, 0, 132, 80 * GIB, "NVIDIA H100"},
    {1, 0, 132, 80 * GIB, "NVIDIA H100"},
    {2, 0, 132, 80 * GIB, "NVIDIA H100"},
    {1, 1, 60, 40 * GIB, "NVIDIA H100 MIG 3g.40gb"},
    {1, 1, 16, 10 * GIB, "NVIDIA H100 MIG 1g.10gb"},
};

#define DOMAIN 1
#define SLOT 2
#define BUS(gpu) (0xa0 + (gpu)->card)

static inline void uuid_of(const struct gpu *gpu, void *bytes) {
    for (int at = 0; at < 16; at++) ((unsigned char *)bytes)[at] = at ? at : 0xf0 + (gpu - GPUS);
}
