"""Long work runs in a thread, so that other calls go on meanwhile.

A thread gives up the interpreter only between bytecodes, so the work must not be one long call into C.
"""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

LARGE_BYTES = 64 * 1024

# The event loop waits this long for the interpreter after each system call, and a call makes about ten. The short
# interval is kept for while there is such work, because otherwise it only lets I/O threads interrupt the loop.
_USUAL_SWITCH, _QUICK_SWITCH = sys.getswitchinterval(), 0.0002

_SHORTEST_TURN = 0.0005

# There are few threads, because each one competes with the event loop for the interpreter.
_threads = ThreadPoolExecutor(2, "results")
_running: set[object] = set()


async def offload(work: Callable[[], T]) -> T:
    """Runs work on one call's data in a thread."""
    with _switching_quickly():
        return await asyncio.get_running_loop().run_in_executor(_threads, work)


async def offload_if_large(size: int, work: Callable[[], T]) -> T:
    return await offload(work) if size > LARGE_BYTES else work()


async def in_background(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Runs work on a whole catalog in another thread, so that no call's data queues behind it."""
    with _switching_quickly():
        return await asyncio.to_thread(work, *arguments)


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Paces a long iteration on the event loop. It pauses often, yet keeps about half of a busy loop's time."""
    # An I/O thread asks for the interpreter only after a whole interval with no pause, so that must be the shorter.
    with _switching_quickly():
        turn_ends = time.monotonic() + _SHORTEST_TURN
        for item in items:
            yield item
            if time.monotonic() > turn_ends:
                paused = time.thread_time()
                await asyncio.sleep(0)
                turn_ends = time.monotonic() + max(_SHORTEST_TURN, time.thread_time() - paused)


@contextmanager
def _switching_quickly() -> Iterator[None]:
    _running.add(job := object())
    sys.setswitchinterval(_QUICK_SWITCH)
    try:
        yield
    finally:
        _running.discard(job)
        if not _running:
            sys.setswitchinterval(_USUAL_SWITCH)
