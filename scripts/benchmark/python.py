"""What profiling costs a Python program, with its Python and its native functions, beside py-spy."""

import sys

from .measures import PROGRAMS, Peers, Table, added, figure, spread
from .profilers import interleave, rprof


def scripts(program: str) -> dict[str, str]:
    command = f"{sys.executable} {PROGRAMS}/{program}"
    # py-spy may fail to reap the program, after it has written the profile.
    spy = "py-spy record --native --format raw --rate {} -o out.data -- {}; test -s out.data"
    return {
        "bare": command,
        "rprof, 250 Hz (its default)": rprof(command, 250),
        "`py-spy --native`, 100 Hz (its default)": spy.format(100, command),
        "`py-spy --native`, 250 Hz": spy.format(250, command),
    }


def python(_: Peers, rounds: int) -> Table:
    """A slowdown of 1% is lost in the noise of a whole run, so a program that watches the clock measures it."""
    watched, whole = (interleave(scripts(program), rounds) for program in ("python/pauses.py 3", "busy.py"))
    table = [["Profiler", "Slowdown, 30 functions deep", "Added wall time, `busy.py`", "Added CPU time, `busy.py`"]]
    for name in list(whole)[1:]:
        slowdown = spread(added(watched, name, lambda r: figure(r, "paused")), 100, "%", 2)
        times = [spread(added(whole, name, value), 1e3, "ms") for value in (lambda r: r.wall, lambda r: r.cpu)]
        table.append([name, slowdown, *times])
    return table
