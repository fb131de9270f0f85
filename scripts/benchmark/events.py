"""What counters add to a region, beside two read() calls on the same perf events."""

import subprocess
from statistics import median

from .measures import PROGRAMS, Peers, Table, figure, spread
from .profilers import interleave, run

# The names for rprof, and perf_event_attr's types and configs for the peer.
EVENTS = {
    "page-faults": "1 2",
    "page-faults,minor-faults,major-faults": "1 2 1 5 1 6",
    "task-clock": "1 1",
    "cycles,instructions": "0 0 0 1",
}


def region(_: Peers, rounds: int) -> Table:
    include = PROGRAMS.parents[2] / "include"
    subprocess.run(["gcc", "-O2", f"-I{include}", PROGRAMS / "events/region.c", "-o", "counted"], check=True)
    plain = [figure(run("rprof run -q -o out.data -- ./counted"), "region_ns") for _ in range(rounds)]
    table = [["Counters", "A region in rprof", "Two `read()` calls", "Ratio"], ["none", spread(plain, 1, "ns"), "", ""]]
    for names, codes in EVENTS.items():
        scripts = {"rprof": f"rprof run -q -o out.data --counters {names} -- ./counted", "peer": f"./counted {codes}"}
        try:
            runs = interleave(scripts, rounds)
        except RuntimeError:
            table.append([names, "cannot be counted here", "", ""])
            continue
        ours, peers = ([figure(result, "region_ns") for result in runs[name]] for name in scripts)
        table.append([names, spread(ours, 1, "ns"), spread(peers, 1, "ns"), f"{median(ours) / median(peers):.2f}"])
    return table
