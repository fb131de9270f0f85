/* Sleeps within a region and between its calls, in turn. */
#include "burn.h"
#include <rprof.h>

NAMED static void within_step(void)
{
    CHECK(usleep(40000) == 0);
}

NAMED static void between_steps(void)
{
    CHECK(usleep(40000) == 0);
}

int main(void)
{
    for (int i = 0; i < 8; i++) {
        rprof_begin("step");
        within_step();
        rprof_end();
        between_steps();
    }
}
