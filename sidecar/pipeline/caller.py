"""Whether anybody still waits for a call. One whose caller has gone is not sent, as it may have been made elsewhere.

Word that a caller has gone can lie unread behind its call, in the socket of a sidecar that was frozen. So an action
that arrives around a stall waits, under its claim, until the sidecar has caught up. A later repeat meets the claim.
"""

import asyncio
from typing import Any, Protocol

import msgspec

from agent_reach.common.background import Background
from agent_reach.common.clock import Clock
from agent_reach.common.failure import Code, Failure

TICK = 0.1
STALL = 0.2  # a repeat on another sidecar takes longer than this to be sent, answered and acknowledged
TURN = 0.01
QUIET_TURNS = 10  # with nothing more to read
LONGEST_CATCH_UP = 2.0


class Stream(Protocol):
    requests_read: int

    @property
    def is_held_back(self) -> bool:
        """Whether its requests lie unread until its answers have been taken."""


class Caller(msgspec.Struct):
    rpc: asyncio.Task[Any] | None = None  # gRPC and MCP cancel it when their client gives up or is cut off
    stream: Stream | None = None
    abandoned: bool = False

    @property
    def has_gone(self) -> bool:
        rpc = self.rpc
        return self.abandoned or (rpc is not None and (rpc.done() or rpc.cancelling() > 0))

    def answered(self) -> None:
        """From here on, an RPC that ends has only run its course."""
        self.abandoned, self.rpc = self.has_gone, None


def caller_has_gone() -> Failure:
    return Failure(
        Code.CALLER_GONE, "The caller stopped waiting before this call was sent. Nothing was sent.", retryable=True
    )


class Stalls:
    """Notices that this process has not run for a while."""

    def __init__(self, clock: Clock, background: Background) -> None:
        self._clock, self._background = clock, background
        self._ticked: float | None = None
        self._length = self._ended = 0.0  # of the last stall

    def watch(self) -> None:
        """Until this is called, nothing is noticed, and an idle sidecar is not woken."""
        if self._ticked is None:
            self._ticked = self._clock.now()
            self._background.repeat(self._keep_time)

    async def _keep_time(self) -> None:
        await self._clock.sleep(TICK)
        self._tick()

    def _tick(self) -> None:
        now = self._clock.now()
        if self._ticked is not None and now - self._ticked > STALL:
            self._length, self._ended = max(now - self._ticked, self._backlog(now)), now
        self._ticked = now

    async def catch_up(self, caller: Caller | None) -> None:
        """Returns once whatever the caller said during a stall has been read. With no stall, that is at once."""
        if self._ticked is not None:  # this call may have woken before the watcher
            self._tick()
        if caller is None or not self._backlog(self._clock.now()):
            return
        stream, quiet, read = caller.stream, 0, -1
        # A stream is read faster than it was written, so one that is never quiet has still caught up by then.
        give_up = self._clock.now() + min(self._length, LONGEST_CATCH_UP)
        while quiet < QUIET_TURNS and not caller.has_gone:
            await self._clock.sleep(TURN)
            quiet += 1
            if stream and (stream.is_held_back or (stream.requests_read != read and self._clock.now() < give_up)):
                quiet, read = 0, stream.requests_read

    def _backlog(self, now: float) -> float:
        """For how much longer the calls that are being read may be ones that waited out the last stall."""
        return max(self._ended + min(self._length, LONGEST_CATCH_UP) + STALL - now, 0.0) if self._length else 0.0
