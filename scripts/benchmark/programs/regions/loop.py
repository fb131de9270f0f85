"""Times what a region adds to a call, as a decorator or with `with` as the argument as a context manager."""

import sys
import timeit

import rprof


def bare() -> None:
    pass


def block() -> None:
    with rprof.region("advance_step"):
        pass


marked = block if sys.argv[1:] else rprof.region(bare)
print(f"each_ns={max(0, timeit.timeit(marked) - timeit.timeit(bare)) * 1e3:.1f}")
