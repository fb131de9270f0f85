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
# The flags of a generator's, a coroutine's and an asynchronous generator's code.
_SUSPENDS = 0x20 | 0x80 | 0x200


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

    __slots__ = ("_arguments", "_length", "_name", "_ranges", "_text")

    def __init__(self, name: str, arguments: dict[str, object]) -> None:
        self._name, self._arguments = name, arguments
        self._text, self._length = _text(name)
        # By the frame that has entered it.
        self._ranges: dict[int, list[Range]] = {}

    def __enter__(self) -> None:
        frame = sys._getframe(1)
        if frame.f_code.co_flags & _SUSPENDS:
            self._ranges.setdefault(id(frame), []).append(Range(self._name, **self._arguments))
            return
        _begin(self._text, self._length)
        if self._arguments:
            _set(0, self._arguments)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._ranges and (ranges := self._ranges.get(frame := id(sys._getframe(1)))):
            ranges.pop().stop()
            if not ranges:
                del self._ranges[frame]
        else:
            _end()

    def __call__(self, function: _Function) -> _Function:
        import inspect

        name, length, arguments = self._text, self._length, self._arguments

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


class _Absent:
    """Takes a Region's place without rprof. Its methods are a built-in that takes anything and gives a false value."""

    __enter__ = __exit__ = staticmethod("".format)

    def __call__(self, function: _Function) -> _Function:
        return function


_ABSENT = cast(Region, _Absent())


@functools.lru_cache(maxsize=1024)
def _plain(name: str) -> Region:
    return Region(name, {})


@overload
def region(name: str, /, **arguments: object) -> Region: ...
@overload
def region(name: _Function, /) -> _Function: ...
def region(name: str | _Function, /, **arguments: object) -> Region | _Function:
    """`with region("name", key=value):`, `@region("name")`, or `@region` for the function's own name."""
    if not isinstance(name, str):
        return region(getattr(name, "__qualname__", repr(name)), **arguments)(name)
    if _table is None:
        return _ABSENT
    return Region(name, arguments) if arguments else _plain(name)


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
