"""What tracing adds to an OpenCL kernel on PoCL, beside a program that only reads the times of its own events."""

import subprocess
from functools import partial

from .measures import PROGRAMS, Peers, Table, added, figure, spread
from .profilers import interleave, rprof


def enqueue(_: Peers, rounds: int) -> Table:
    subprocess.run(["gcc", "-O2", PROGRAMS / "opencl/enqueue.c", "-o", "enqueue", "-lOpenCL"], check=True)
    traced = {
        "rprof, as a layer": rprof("./enqueue", 250),
        "rprof, in the vendor's table": rprof("env -u OPENCL_LAYERS ./enqueue", 250),
        "The program's own events": "./enqueue events",
    }
    runs = interleave({"bare": "./enqueue"} | traced, rounds)
    figures = [partial(figure, name=name) for name in ("enqueue_ns", "whole_ns")]
    rows = [[name, *(spread(added(runs, name, of), 1e-3, "µs", 2) for of in figures)] for name in traced]
    bare = [spread([of(run) for run in runs["bare"]], 1e-3, "µs", 2) for of in figures]
    return [["Added to each kernel", "In the enqueue", "With the wait"], *rows, ["(the bare run)", *bare]]
