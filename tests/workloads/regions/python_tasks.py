#!/usr/bin/env python3
"""Two tasks whose regions overlap on one thread: the first to begin is the first to end."""

import asyncio

import rprof


@rprof.region
async def first(begun):
    await begun.wait()


async def second(begun, other):
    with rprof.region("second"):
        begun.set()
        await other


@rprof.region
def numbers():
    yield from range(3)


async def main():
    begun = asyncio.Event()
    await asyncio.create_task(second(begun, asyncio.create_task(first(begun))))


asyncio.run(main())
assert list(numbers()) == [0, 1, 2]
