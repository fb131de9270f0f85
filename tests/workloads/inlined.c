/* Spends its time two inlined calls deep, on a known line. */
#include "burn.h"

static inline __attribute__((always_inline)) void inner_inlined(void) { BURN_MS(200); }
static inline __attribute__((always_inline)) void outer_inlined(void) { inner_inlined(); }
NAMED static void holder(void) { outer_inlined(); }

int main(void)
{
    holder();
    return 0;
}
