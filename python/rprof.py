"""Regions, marks and counters for rprof. Without rprof they do nothing, and a decorator returns its function as it is.

@rprof.region
def step(): ...

with rprof.region("load", path=path):
    ...
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from ctypes import CDLL, POINTER, PYFUNCTYPE, Structure, byref, c_char_p, c_double, c_int64, c_size_t, c_uint64, sizeof
from typing import Any, TypeVar, cast, overload

__all__ = ["Range", "Region", "counter", "is_present", "mark", "pause", "region", "resume"]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_TEXT = (c_char_p, c_size_t)
# Flags of code that can be suspended.
_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200


class _Table(Structure):
    """As in rprof.h. The calls are short, so they keep the interpreter's lock."""

    _fields_ = (
        ("size", c_size_t),
        ("begin", PYFUNCTYPE(None, *_TEXT)),
        ("end", PYFUNCTYPE(None)),
        ("start", PYFUNCTYPE(c_uint64, *_TEXT)),
        ("stop", PYFUNCTYPE(None, c_uint64)),
        ("set_integer", PYFUNCTYPE(None, c_uint64, *_TEXT, c_int64)),
        ("set_real", PYFUNCTYPE(None, c_uint64, *_TEXT, c_double)),
        ("set_text", PYFUNCTYPE(None, c_uint64, *_TEXT, *_TEXT)),
        ("mark", PYFUNCTYPE(None, *_TEXT)),
        ("counter", PYFUNCTYPE(None, *_TEXT, c_double)),
        ("pause", PYFUNCTYPE(None)),
        ("resume", PYFUNCTYPE(None)),
    )


def _find() -> _Table | None:
    """Only rprof's library answers this question."""
    answer = POINTER(_Table)()
    if sys.platform == "linux":
        CDLL(None).confstr(0x72707266, byref(answer), c_size_t(sizeof(answer)))
    return answer.contents if answer else None


_table = _find()
_begin: Any = _table and _table.begin
_end: Any = _table and _table.end


def _text(text: str) -> tuple[bytes, int]:
    encoded = text.encode(errors="backslashreplace")
    return encoded, len(encoded)


def _set(handle: int, arguments: dict[str, object]) -> None:
    assert _table
    for key, value in arguments.items():
        if isinstance(value, int) and -(2**63) <= value < 2**63:
            _table.set_integer(handle, *_text(key), value)
        elif isinstance(value, float):
            _table.set_real(handle, *_text(key), value)
        else:
            _table.set_text(handle, *_text(key), *_text(str(value)))


def is_present() -> bool:
    """Whether the program is being profiled: test it before building a costly name."""
    return _table is not None


class Range:
    """Starts when it is made, and ends at `stop` or with its `with` block, on any thread. Ranges may overlap."""

    def __init__(self, name: str, /, **arguments: object) -> None:
        self._handle: int = _table.start(*_text(name)) if _table else 0
        self.set(**arguments)

    def set(self, /, **arguments: object) -> None:
        if self._handle:
            _set(self._handle, arguments)

    def stop(self) -> None:
        handle, self._handle = self._handle, 0
        if _table:
            _table.stop(handle)

    def __enter__(self) -> Range:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Region:
    """A context manager and a decorator. In a coroutine or generator, where other code runs between, it is a Range."""

    __slots__ = ("_arguments", "_name", "_ranges")

    def __init__(self, name: str, arguments: dict[str, object]) -> None:
        self._name, self._arguments = name, arguments
        # By the frame that has entered it.
        self._ranges: dict[int, Range] = {}

    def __enter__(self) -> None:
        if _begin:
            frame = sys._getframe(1)
            if frame.f_code.co_flags & (_GENERATOR | _COROUTINE | _ASYNC_GENERATOR):
                self._ranges[id(frame)] = Range(self._name, **self._arguments)
                return
            _begin(*_text(self._name))
            if self._arguments:
                _set(0, self._arguments)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._ranges and (open_range := self._ranges.pop(id(sys._getframe(1)), None)):
            open_range.stop()
        elif _end:
            _end()

    def __call__(self, function: _Function) -> _Function:
        if not _table:
            return function
        import inspect

        (name, length), arguments = _text(self._name), self._arguments

        def plain(*positional: Any, **named: Any) -> Any:
            _begin(name, length)
            try:
                if arguments:
                    _set(0, arguments)
                return function(*positional, **named)
            finally:
                _end()

        async def coroutine(*positional: Any, **named: Any) -> Any:
            with self:
                return await function(*positional, **named)

        def generator(*positional: Any, **named: Any) -> Any:
            with self:
                return (yield from function(*positional, **named))

        # What it yields could not be passed on whole, and its call alone takes no time: use `with` inside it.
        if inspect.isasyncgenfunction(function):
            return function
        suspends = coroutine if inspect.iscoroutinefunction(function) else None
        wrapper = generator if inspect.isgeneratorfunction(function) else suspends or plain
        return cast(_Function, functools.wraps(function)(wrapper))


@overload
def region(name: str, /, **arguments: object) -> Region: ...
@overload
def region(name: _Function, /) -> _Function: ...
def region(name: str | _Function, /, **arguments: object) -> Region | _Function:
    """`with region("name", key=value):`, `@region("name")`, or `@region` for the function's own name."""
    if isinstance(name, str):
        return Region(name, arguments)
    return Region(getattr(name, "__qualname__", repr(name)), arguments)(name)


def mark(name: str) -> None:
    """A moment on the thread's track."""
    if _table:
        _table.mark(*_text(name))


def counter(name: str, value: float) -> None:
    """A new value on a track of the process's."""
    if _table:
        _table.counter(*_text(name), float(value))


def pause() -> None:
    """Closes the capture window, for every source."""
    if _table:
        _table.pause()


def resume() -> None:
    """Opens the capture window."""
    if _table:
        _table.resume()
