// Spends its time in an inlined template, called from a method in a namespace.
#include "burn.h"

namespace physics {
template <typename T> inline __attribute__((always_inline)) void integrate(T) { BURN_MS(200); }
struct Solver {
    NAMED void step(int) { integrate(1.0); }
};
}

int main() { physics::Solver().step(1); }
