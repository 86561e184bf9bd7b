"""Bounds the large outcomes that wait on `Reach` streams for their clients to read them.

Past the bound a call keeps its outcome, and with it the memory of its reply, so later calls wait in their turn. A
client that has stopped reading would hold them up for ever, so its queries are answered `OVERLOADED`. An action's
outcome is never dropped.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from agent_reach.common.failure import Code, Failure

STALLED_AFTER = 5.0


class Unread:
    """One stream's part. `streams` holds those of all that are open."""

    def __init__(self, streams: set["Unread"], most: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.bytes = 0
        self._streams, self._most, self._clock = streams, most, clock
        self._moved = 0.0
        self._changed = asyncio.Event()
        streams.add(self)

    async def admit(self, size: int, *, may_drop: bool) -> bool:
        """Waits until the outcome may be queued, and then `written` must follow. False if it is to be dropped."""
        # A stream with nothing unread always has room, so that a stalled one does not stop the others.
        while self.bytes and self in self._streams and size + sum(each.bytes for each in self._streams) > self._most:
            timeout = self._moved + STALLED_AFTER - self._clock()
            if may_drop and timeout <= 0:
                return False
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout if may_drop else None):
                    await self._changed.wait()
        if not self.bytes:
            self._moved = self._clock()
        self.bytes += size
        return True

    def written(self, size: int) -> None:
        self.bytes -= size
        self._moved = self._clock()
        self._changed.set()

    def close(self) -> None:
        self._streams.discard(self)
        self._changed.set()


def not_read() -> Failure:
    message = f"The result was dropped, because this stream's client has read nothing for {STALLED_AFTER:g} s."
    return Failure(Code.OVERLOADED, message, "Read the stream, and call again.", retryable=True)
