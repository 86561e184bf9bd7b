"""Bounds the memory that calls hold. A call reserves before it reads or decodes anything large, and waits its turn.

- A call cannot know its size in advance, so it may wait for more while it holds some. One call at a time may therefore
  overdraw the pool, and never waits. So calls cannot deadlock, and a call that is larger than the pool is served too.
- Bytes that are still to be read get half of the pool at most, which leaves the rest for decoding them.
- Small calls have an allowance of their own, so that they do not queue behind a flood of large ones.
- An unsolicited message is in memory while it waits. Once such messages fill another pool, a call is refused at once.
"""

import asyncio
import ctypes
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

import msgspec

from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.core.limits import footprint
from agent_reach.core.limits.footprint import Footprint
from agent_reach.runtime.offload import offload, offload_if_large

T = TypeVar("T")

UNCOUNTED_BYTES = 2048  # a text this short is not worth weighing: the limit on concurrent calls bounds such texts
_UNWEIGHED_BYTES, _USUAL_GROWTH = 2**15, 8  # a text this short is taken to grow as much as records do
SMALL_CALL_BYTES = 384 * 1024
ENCODINGS = 3  # copies of a value on its way out: its JSON, the message that holds that, and the bytes on the wire
LARGEST_SHARE = 4  # one call may hold this many times the pool's size
_MORE_FOR_ACTIONS = 3  # a reply that cannot be asked for again is dropped only to keep the process alive


class _Waiter(NamedTuple):
    reservation: "Reservation"
    amount: int
    granted: asyncio.Future[None]


class MemoryPool:
    """`size` bytes that calls share."""

    def __init__(self, size: int) -> None:
        self.size, self.largest = size, size * LARGEST_SHARE
        self.used = self.overdraft = 0
        self._borrower: Reservation | None = None
        self._waiters: dict[bool, dict[_Waiter, None]] = {False: {}, True: {}}  # by whether they wait to read
        self._waiting_bytes = 0

    def take(self, reservation: "Reservation", amount: int, *, to_read: bool = False) -> bool:
        """Reserves `amount` without waiting. False if that cannot be done."""
        limit = min(self.size // 2 if to_read else self.size, max(self.largest - self.overdraft, 0))
        if reservation.shared + amount <= SMALL_CALL_BYTES:
            limit += self.size // 4
        if self.used + amount <= limit:
            self.used += amount
            reservation.shared += amount
        elif self._borrower is None or self._borrower is (reservation.root or reservation):
            self._borrower = reservation.root or reservation
            self.overdraft += amount
            reservation.overdrawn += amount
        else:
            return False
        return True

    async def wait_to_take(
        self, reservation: "Reservation", amount: int, timeout: float | None, *, to_read: bool, has: int
    ) -> None:
        """Raises `Failure` if no memory comes in time, or if the `has` bytes that wait with the call are too many."""
        most = self.size * (1 if reservation.can_start_over() else _MORE_FOR_ACTIONS)
        if has and self._waiting_bytes and self._waiting_bytes + has > most:
            raise reservation.explained(short_of_memory())
        waiter = _Waiter(reservation, amount, asyncio.Future())
        self._waiters[to_read][waiter] = None
        self._waiting_bytes += has
        try:
            async with asyncio.timeout(timeout):
                await waiter.granted
        except TimeoutError:
            raise reservation.explained(short_of_memory()) from None
        finally:
            self._waiters[to_read].pop(waiter, None)
            self._waiting_bytes -= has

    def give_back(self, reservation: "Reservation") -> None:
        self.used -= reservation.shared
        self.overdraft -= reservation.overdrawn
        reservation.shared = reservation.overdrawn = 0
        if not self.overdraft:
            self._borrower = None
        for to_read, waiters in self._waiters.items():
            for waiter in list(waiters):
                if not waiter.granted.done() and self.take(waiter.reservation, waiter.amount, to_read=to_read):
                    waiter.granted.set_result(None)


class Reservation(msgspec.Struct, eq=False, kw_only=True):
    """What one call has reserved of a pool. A subclass says what its call allows."""

    pool: MemoryPool
    root: "Reservation | None" = None  # the outermost of calls that wait for each other, and so overdraw together
    shared: int = 0
    overdrawn: int = 0
    decoded: int = 0  # the footprint of the call's replies
    inherited: "Reservation | None" = None  # that of a nested call, whose result this call may pass on
    is_over: bool = False

    def timeout(self) -> float | None:
        """How long the call may wait for memory."""
        return None

    def copies(self) -> int:
        """How many times the call's result is rebuilt."""
        return 0

    def can_start_over(self) -> bool:
        """Whether what has arrived for the call can be asked for again."""
        return True

    async def reserve(self, amount: int, *, to_read: bool = False, has: int = 0) -> None:
        """`has` is what the call holds already, and has not reserved. Raises `Failure`."""
        try:
            if not self.pool.take(self, amount, to_read=to_read):
                await self.pool.wait_to_take(self, amount, self.timeout(), to_read=to_read, has=has)
        finally:
            if self.is_over and (task := asyncio.current_task()):  # an action that runs on after its answer
                task.add_done_callback(lambda _: self.release())

    async def reserve_to_decode(
        self, data: bytes, weigh: Callable[[bytes], Footprint] = footprint.of_json, *, copies: int = 0, has: int = 0
    ) -> None:
        """`copies` are those that the connector makes. Raises `Failure`, with `TOO_LARGE` if it can never fit."""
        if len(data) <= _UNWEIGHED_BYTES and self.decoded < self.pool.size:
            await self.reserve_decoded(_USUAL_GROWTH * len(data), len(data), has=has)
            return
        copies, left = max(copies, self.copies()), self.pool.largest - self.decoded
        size = (await offload_if_large(len(data) // 16, lambda: weigh(data))).with_copies(copies)
        if size > left and weigh is footprint.of_json:
            size = (await offload(lambda: footprint.of_json_closely(data))).with_copies(copies)
        await self.reserve_decoded(size, len(data), has=has)

    async def reserve_decoded(self, size: int, encoded_size: int, *, has: int = 0) -> None:
        if self.decoded + size > self.pool.largest:
            raise self.explained(too_large_to_decode(self.decoded + size, self.pool.largest))
        self.decoded += size
        await self.reserve(size + ENCODINGS * encoded_size, has=has)
        if size > self.pool.size:  # or this reply would come on top of what the C library kept of the last one
            release_free_memory()

    def explained(self, failure: Failure) -> Failure:
        if not self.can_start_over():
            failure.message = f"The action was answered, and its reply was dropped. {failure.message}"
            failure.suggestion = "Do not repeat it. Tell the operator."
            failure.retryable, failure.retry_after = False, 0
        return failure

    def inherit(self, nested: "Reservation") -> None:
        """Takes over the memory of a nested call that has ended, and releases that of the previous one."""
        if self.inherited:
            self.inherited.release()
        self.inherited = nested
        if self.is_over:
            nested.release()

    def release(self) -> None:
        self.is_over = True
        if self.inherited:
            self.inherited.release()
        if self.shared or self.overdrawn:
            self.pool.give_back(self)


# The running call's reservation for replies. None where nothing is bounded, as in the control plane.
current_reservation: ContextVar[Reservation | None] = ContextVar("reservation", default=None)


async def reserve_to_read(size: int, *, buffered: int = 0) -> None:
    """Waits for memory to read `size` bytes. `buffered` is what a library reads ahead meanwhile."""
    if reservation := current_reservation.get():
        await reservation.reserve(size, to_read=True, has=buffered)


async def reserve_to_decode(
    data: bytes, weigh: Callable[[bytes], Footprint] = footprint.of_json, *, copies: int = 0, unsolicited: bool = False
) -> None:
    """Waits for memory to decode `data`. A message is `unsolicited` if nothing limits how many like it can wait."""
    if len(data) > UNCOUNTED_BYTES and (reservation := current_reservation.get()):
        await reservation.reserve_to_decode(data, weigh, copies=copies, has=len(data) * unsolicited)


async def decoded(data: bytes, decode: Callable[[bytes], T], *, unsolicited: bool = False) -> T:
    """Decodes text that may be JSON, once there is memory for it, and in a thread if it is large."""
    if len(data) <= UNCOUNTED_BYTES:
        return decode(data)
    await reserve_to_decode(data, unsolicited=unsolicited)
    return await offload_if_large(len(data), lambda: decode(data))


async def reserve_for_result(encoded: bytes) -> None:
    """Reserves for a query's result that was decoded with no reservation, as a plug-in connector's is."""
    reservation = current_reservation.get()
    if reservation and not (reservation.decoded or reservation.inherited) and reservation.can_start_over():
        await reservation.reserve_to_decode(encoded, has=footprint.of_json(encoded).with_copies(0))


def largest_value() -> int | None:
    """The most that the running call could decode, if that is bounded."""
    return reservation.pool.largest if (reservation := current_reservation.get()) else None


def is_too_dense(message: bytes, largest: int | None, copies: int = 0) -> bool:
    """Whether JSON would decode to more than `largest`. It serves a message that has no call until it is decoded."""
    if largest is None or len(message) <= UNCOUNTED_BYTES:
        return False
    return all(weigh(message).with_copies(copies) > largest for weigh in (footprint.of_json, footprint.of_json_closely))


def short_of_memory() -> Failure:
    message = "The sidecar has no memory left for this call, because other large calls hold it."
    advice = "Try again shortly, with fewer large calls at once."
    return Failure(Code.OVERLOADED, message, advice, retryable=True, retry_after=1, effect=Effect.UNKNOWN)


def too_large_to_decode(size: int, largest: int) -> Failure:
    message = f"The reply would take about {size >> 20} MiB of memory, and one call may hold {largest >> 20} MiB."
    advice = "Ask for less at a time, or tell the operator to raise the sidecar's --call-memory-mb."
    return Failure(Code.TOO_LARGE, message, advice, effect=Effect.UNKNOWN)


def release_free_memory() -> None:
    """glibc holds on to what large temporary arrays took. Other C libraries have no such call, and no such need."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
