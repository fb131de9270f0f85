"""What a patched call costs, from the start of the command to its finished trace, beside uftrace."""

import subprocess
from statistics import median

from .measures import PROGRAMS, Peers, Table, added, figure, spread
from .profilers import interleave, run

CALLS = 7_000_000
# Each command, and another that prints how many calls it has recorded and the bytes that they take.
TRACERS = {
    "rprof": (
        "rprof run -q --functions ^traced_ -o calls.out -- ./calls",
        "rprof report --by region --format csv calls.out | awk -F, '/traced_/ { n += $1 } END { print \"calls=\" n }'",
    ),
    "uftrace": (
        "uftrace record --no-libcall --no-event -P ^traced_ -d calls.out ./calls",
        "uftrace report -f call -d calls.out | awk '/traced_/ { n += $1 } END { print \"calls=\" n }'",
    ),
}


def calls(_: Peers, rounds: int) -> Table:
    subprocess.run(["gcc", "-O2", "-g", PROGRAMS / "functions/calls.c", "-o", "calls"], check=True)
    sizes = {}
    for name, (record, count) in TRACERS.items():
        check = run(f"{record} && {count} && echo bytes=$(du -sb calls.out) && rm -r calls.out")
        if figure(check, "calls") != CALLS:
            raise RuntimeError(f"{name} did not record every call: {check.printed}")
        sizes[name] = figure(check, "bytes") / CALLS
    scripts = {name: f"{record} && rm -r calls.out" for name, (record, _count) in TRACERS.items()}
    runs = interleave({"bare": "./calls"} | scripts, rounds)
    walls = {name: added(runs, name, lambda result: result.wall) for name in TRACERS}
    table = [["Tracer", "Wall time a call", "Of uftrace's", "CPU time a call", "Bytes a call"]]
    for name, wall in walls.items():
        times = [spread(values, 1e9 / CALLS, "ns") for values in (wall, added(runs, name, lambda result: result.cpu))]
        table.append([name, times[0], f"{median(wall) / median(walls['uftrace']):.2f}", times[1], f"{sizes[name]:.2f}"])
    return table
