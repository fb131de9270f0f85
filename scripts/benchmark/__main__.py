"""Builds the benchmark's programs, and prints each chosen measure as a Markdown table."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from . import measures, opencl, profilers, regions

HERE = Path(__file__).resolve().parent
MEASURES = {
    "start": measures.start,
    "slowdown": measures.slowdown,
    "handler": measures.handler,
    "cost": measures.cost,
    "children": measures.children,
    "memory": measures.memory,
    "regions": regions.regions,
    "opencl": opencl.enqueue,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("--rounds", type=int, default=7, help="interleaved runs of each command")
    parser.add_argument("measures", nargs="*", help=f"any of {', '.join(MEASURES)}; all by default")
    options = parser.parse_args()
    if unknown := set(options.measures) - set(MEASURES):
        parser.error(f"no such measure: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for source in [*HERE.glob("programs/*.c"), HERE.parents[1] / "tests/workloads/crowd.c"]:
            subprocess.run(["gcc", "-O2", "-g", "-pthread", source, "-o", source.stem], check=True)
        peers = profilers.available()
        for name in options.measures or MEASURES:
            heading, *rows = MEASURES[name](peers, options.rounds)
            print(f"\n{name}\n")
            for row in [heading, ["---"] * len(heading), *rows]:
                print("|", " | ".join(row), "|", flush=True)


main()
