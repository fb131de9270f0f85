"""pauses.py SECONDS: spins under 30 different functions, and prints the share of the time in which it was not running.

That is the sum of all gaps of over two microseconds between readings of the clock.
"""

import sys
from time import perf_counter_ns
from typing import Any

DEPTH = 30


def spin() -> None:
    duration, gaps = int(float(sys.argv[1]) * 1e9), 0
    last = perf_counter_ns()
    end = last + duration
    while last < end:
        now = perf_counter_ns()
        if now - last > 2000:
            gaps += now - last
        last = now
    print(f"paused={gaps / duration:f}")


# As in a real program, each function has a file of its own, and lies apart from the others in memory.
scope: dict[str, Any] = {"level0": spin}
for level in range(1, DEPTH):
    exec(compile(f"def level{level}():\n    level{level - 1}()", f"package/module{level}.py", "exec"), scope)
    scope[f"data{level}"] = [str(number) * size for number in range(200) for size in range(1, 100, 4)]
scope[f"level{DEPTH - 1}"]()
