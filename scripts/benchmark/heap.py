"""What --trace heap adds to a malloc and a free, beside heaptrack."""

import shutil
import subprocess
from statistics import median

from .measures import PROGRAMS, Peers, Table, added, figure, spread
from .profilers import interleave

# The allocator, the size of a block, and how many. A block of a MiB is always sampled.
CASES = [("glibc", 64, 10_000_000), ("jemalloc", 64, 10_000_000), ("glibc", 4096, 3_000_000), ("glibc", 2**20, 300_000)]


def pairs(_: Peers, rounds: int) -> Table:
    """The program's own thread's time, from its first block on. Both tools' other processes are left out."""
    for name, libraries in (("glibc", []), ("jemalloc", ["-l:libjemalloc.so.2"])):
        subprocess.run(["gcc", "-O2", "-g", PROGRAMS / "heap/pairs.c", "-o", f"pairs-{name}", *libraries], check=True)
    tools = {"rprof": "rprof run --trace heap -o out.data --"}
    if shutil.which("heaptrack"):
        tools["heaptrack"] = "heaptrack -o out.heap"
    table = [["A malloc and a free", "Bare", *(f"Added by {name}" for name in tools), "Ratio"]]
    for allocator, size, count in CASES:
        command = f"./pairs-{allocator} {count} {size}"
        runs = interleave({"bare": command} | {name: f"{tool} {command}" for name, tool in tools.items()}, rounds)
        more = {name: added(runs, name, lambda r: figure(r, "each_ns")) for name in tools}
        bare = [figure(result, "each_ns") for result in runs["bare"]]
        ratio = f"{median(more['rprof']) / median(more['heaptrack']):.3f}" if "heaptrack" in more else "no peer"
        table.append([f"{size:,} B, {allocator}", *(spread(it, 1, "ns", 1) for it in (bare, *more.values())), ratio])
    return table
