/* Is built with -finstrument-functions, whose hooks also tell of the calls that were inlined. */
#include "burn.h"

static volatile int sink;

NAMED void f_leaf(void) { sink++; }
__attribute__((always_inline)) static inline void f_inlined(void) { f_leaf(); f_leaf(); }
NAMED void f_host(void) { for (int i = 0; i < 3; i++) f_inlined(); }

int main(void)
{
    f_host();
    f_inlined();
    say("inlined ok");
}
