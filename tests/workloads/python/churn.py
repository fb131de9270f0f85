"""For the given seconds, makes and frees code objects, and enters and leaves frames in every way, as fast as it can.

A function `X_Y` is only ever called by `X`, and a generated one has its number in its name and in its file's.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Generator
from typing import Any

SOURCE = "def made{0}():\n    return sum(map(made{0}_inner, range(300)))\ndef made{0}_inner(x):\n    return x\n"


def make(number: int) -> Any:
    scope: dict[str, Any] = {}
    exec(compile(SOURCE.format(number), f"<made{number}>", "exec"), scope)
    return scope


def even(number: int) -> None:
    scope = make(number)
    scope[f"made{number}"]()
    scope.clear()


def odd(number: int) -> None:
    scope = make(number)
    scope[f"made{number}"]()
    scope.clear()


def throw_outer_inner() -> Generator[None, None, None]:
    while True:
        try:
            yield
        except ValueError:
            pass


def throw_outer() -> Generator[None, None, None]:
    yield from throw_outer_inner()


def throw() -> None:
    generator = throw_outer()
    for _ in range(50):
        next(generator)
        generator.throw(ValueError())
    generator.close()


def fail_inner() -> None:
    raise KeyError


def fail() -> None:
    for _ in range(100):
        try:
            fail_inner()
        except KeyError:
            pass


def sort_key_inner(number: int) -> int:
    return number


def sort_key(number: int) -> int:
    return sort_key_inner(number)


def sort() -> None:
    sorted(range(300), key=sort_key)


def deep(depth: int) -> None:
    if depth:
        deep(depth - 1)


end, serial = time.process_time() + float(sys.argv[1]), 100000
while time.process_time() < end:
    for _ in range(20):
        serial += 2
        even(serial)
        odd(serial + 1)
        throw()
        fail()
        sort()
        deep(400)

# This thread is still in native code while the interpreter shuts down, and frees what its frames refer to.
native = ctypes.CDLL(os.environ["WORKLOADS"] + "/plugins/libcallback.so")
threading.Thread(target=native.native_work, args=[10**9], daemon=True).start()
