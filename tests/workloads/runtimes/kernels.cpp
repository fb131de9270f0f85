// Each thing that Kokkos tells a tool of, a known number of times. With "own", it installs a callback itself.
#include <Kokkos_Core.hpp>
#include <Kokkos_Profiling_ProfileSection.hpp>
#include <cstdio>
#include <cstring>

// Counts global fences, by standing in front of the shared library's function.
static int fences;
void Kokkos::fence() { fences++; }

namespace physics {
__attribute__((noinline)) long step(Kokkos::View<long *> cells)
{
    long sum = 0;
    Kokkos::parallel_for("fill", cells.size(), [=](int i) { cells(i) = i; });
    Kokkos::parallel_reduce("sum", cells.size(), [=](int i, long &part) { part += cells(i); }, sum);
    Kokkos::parallel_scan("offsets", cells.size(), [=](int i, long &part, bool) { part += cells(i); });
    return sum;
}
}

int main(int count, char **arguments)
{
    if (count > 1 && !std::strcmp(arguments[1], "own"))
        Kokkos::Tools::Experimental::set_push_region_callback([](const char *name) { std::printf("own %s\n", name); });
    Kokkos::ScopeGuard guard(count, arguments);
    Kokkos::View<long *> cells("cells", 1000), copy("copy", 1000);
    Kokkos::Profiling::ProfilingSection section("a section");
    long sum = 0;
    for (int i = 0; i < 3; i++) {
        Kokkos::Profiling::pushRegion("step");
        section.start();
        sum += physics::step(cells);
        try {
            Kokkos::parallel_for("throws", 1, [](int) { throw 0; });
        } catch (int) {
        }
        Kokkos::Profiling::popRegion();
        section.stop();
    }
    Kokkos::deep_copy(copy, cells);
    Kokkos::Profiling::markEvent("done");
    std::printf("sum %ld, %d fences\n", sum, fences);
}
