"""How each profiler is run, from the start of the program to a profile with names, and what a run costs."""

import os
import random
import shlex
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Profiler = Callable[[str, int], str]


def rprof(command: str, rate: int) -> str:
    return f"rprof run --verbose --rate {rate} -o out.data -- {command}"


def perf(command: str, rate: int) -> str:
    record = f"perf record -q -F {rate} --call-graph dwarf -o out.data -- {command}"
    return f"{record} && perf script --no-inline -i out.data >/dev/null"


def samply(command: str, rate: int) -> str:
    return f"samply record --save-only --unstable-presymbolicate --rate {rate} -o out.data -- {command}"


def gperftools(command: str, rate: int) -> str:
    """Its timer cannot go above the kernel's tick, whatever rate is asked for."""
    variables = f"CPUPROFILE=out.data CPUPROFILE_FREQUENCY={rate} LD_PRELOAD=libprofiler.so.0"
    program = shlex.split(command)[0]
    return f'{variables} {command} && google-pprof --text "$(command -v {program})" out.data >/dev/null'


@dataclass
class Run:
    """Times are in seconds, for the command and all of its children."""

    wall: float
    cpu: float
    size: int
    printed: str


def run(script: str) -> Run:
    for old in Path().glob("out.*"):
        old.unlink()
    with open("printed", "w+", errors="replace") as printed:
        start = time.monotonic()
        shell = subprocess.Popen(["sh", "-c", script], stdin=subprocess.DEVNULL, stdout=printed, stderr=printed)
        _, status, usage = os.wait4(shell.pid, 0)
        wall, shell.returncode = time.monotonic() - start, status
        printed.seek(0)
        if status:
            raise RuntimeError(printed.read()[-400:])
        size = sum(file.stat().st_size for file in Path().glob("out.*"))
        return Run(wall, usage.ru_utime + usage.ru_stime, size, printed.read())


def interleave(scripts: dict[str, str], rounds: int) -> dict[str, list[Run]]:
    """Runs every script once a round, in a new order each time, so that drift falls on all alike."""
    order = random.Random(1)
    runs: dict[str, list[Run]] = {name: [] for name in scripts}
    for _ in range(rounds):
        for name in order.sample(list(scripts), len(scripts)):
            runs[name].append(run(scripts[name]))
    return runs


def available() -> dict[str, Profiler]:
    found: dict[str, Profiler] = {}
    for profiler in (rprof, perf, samply, gperftools):
        try:
            run(profiler("./chain 30 0.2", 250))
            found[profiler.__name__] = profiler
        except RuntimeError as error:
            print(f"{profiler.__name__} is left out, as it does not run here: {' '.join(str(error).split())}")
            if profiler is samply:
                print("With no PMU, samply needs kernel.perf_event_paranoid at 1 or less. That setting is up to you.")
    return found
