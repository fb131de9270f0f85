"""What rprof adds, at its defaults, to OpenMP constructs and Kokkos kernels that do nothing."""

import subprocess
from functools import partial
from statistics import median

from .measures import PROGRAMS, Peers, Table, added, beside_peers, figure, spread
from .profilers import rprof

CONSTRUCTS = {
    "region": "parallel region",
    "flat": "task, made in a loop",
    "tree": "task, made by recursion",
    "critical": "critical section",
}


def rows(title: str, command: str, names: dict[str, str], rounds: int) -> Table:
    runs = beside_peers({"rprof": rprof}, command, 250, rounds)
    table = []
    for name, what in names.items():
        value = partial(figure, name=name)
        bare, more = [value(run) for run in runs["bare"]], added(runs, "rprof", value)
        ratio = 1 + median(more) / median(bare)
        table.append([title, what, spread(bare, 1, "ns"), spread(more, 1, "ns"), f"{ratio:.2f}"])
    return table


def cost(_: Peers, rounds: int) -> Table:
    table = [["Runtime", "Each empty", "Bare", "Added", "Ratio"]]
    for compiler, runtime in (("gcc", "libgomp"), ("clang", "libomp")):
        subprocess.run([compiler, "-O2", "-g", "-fopenmp", PROGRAMS / "runtimes/openmp.c", "-o", runtime], check=True)
        for threads in (1, 2):
            command = f"env OMP_NUM_THREADS={threads} ./{runtime}"
            table += rows(f"{runtime}, team of {threads}", command, CONSTRUCTS, rounds)
    kokkos = ["-isystem", "/usr/include/trilinos", "-ltrilinos_kokkoscore", "-ldl"]
    subprocess.run(["g++", "-std=c++14", "-O2", PROGRAMS / "runtimes/kokkos.cpp", "-o", "kokkos", *kokkos], check=True)
    return table + rows("Kokkos, serial", "./kokkos", {"kernel": "kernel"}, rounds)
