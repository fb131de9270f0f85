// The cost of a Kokkos kernel with nothing in it.
#include "timing.h"
#include <Kokkos_Core.hpp>

int main()
{
    Kokkos::ScopeGuard guard;
    measure("kernel", 20000, [](int count) {
        const std::string label = "empty kernel";
        for (int i = 0; i < count; i++)
            Kokkos::parallel_for(label, 1, [](int) { __asm__ volatile("" ::: "memory"); });
    });
}
