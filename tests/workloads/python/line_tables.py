"""Prints, for real code objects, the first line, the line table, and Python's own offsets and lines."""

import argparse
import dis
import sys
from types import CodeType


def show(code: CodeType) -> None:
    table = getattr(code, "co_linetable" if sys.version_info >= (3, 10) else "co_lnotab")
    starts = [(offset, line) for offset, line in dis.findlinestarts(code) if line is not None]
    print(code.co_firstlineno, ",".join(map(str, table)), *(f"{offset},{line}" for offset, line in starts))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            show(constant)


with open(argparse.__file__) as source:
    show(compile(source.read(), "argparse", "exec"))
# Steps too long for one entry, forwards and back.
show(compile("while a:" + "\n" * 5000 + " b = [" + "a," * 300 + "]\nc = 1", "long", "exec"))
