/* Computes under frames of a megabyte each, fixed and variable. */
#include "burn.h"

NAMED static void under_wide_frames_work(void) { BURN_MS(300); }

NAMED static void variable(int size)
{
    char buffer[size];
    KEEP_BUFFER(buffer);
    under_wide_frames_work();
    KEEP_BUFFER(buffer);
}

NAMED static void fixed(int depth)
{
    char buffer[1 << 20];
    KEEP_BUFFER(buffer);
    depth > 0 ? fixed(depth - 1) : variable(1 << 20);
    KEEP_BUFFER(buffer);
}

int main(void)
{
    fixed(3);
    say("wide_frames ok");
    return 0;
}
