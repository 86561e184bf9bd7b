"""One subscription, over as many streams as it takes.

An event is acknowledged when the next is asked for. Nothing runs in the background: acknowledgements are written from
`next` and `close`, and the latest are sent again on a new stream, in case the old one lost them.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import Any

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json
from agent_reach.common.render import render
from agent_reach.common.wire import ERROR_TRAILER, SUBSCRIBED_HEADER
from agent_reach.sdk import rpc
from agent_reach.sdk.connection import CONNECT_TIMEOUT, Connection
from agent_reach.sdk.outcome import Error, ReachError
from agent_reach.v1 import sidecar_pb2 as pb

MAX_WINDOW = 1024
WORK_AHEAD = 0.1  # seconds of work that are fetched ahead, so that a slow replica hoards nothing
ACK_DELAY = 0.01
RECONNECT_PAUSE = 0.25
FIRST_FAILURE_PAUSE = 0.25
CLOSING_TIMEOUT = 3.0


class Event:
    def __init__(self, message: pb.Event) -> None:
        self.cursor, self.data_json, self.gap = message.cursor, message.data_json, message.gap
        self.failures = message.failures  # of its earlier deliveries
        self.truncated, self.ref, self.summary = message.truncated, message.ref, message.summary
        self.untrusted = message.untrusted
        self.verdict: str | None = None  # empty if it was dealt with, and otherwise why not

    @cached_property
    def data(self) -> Json:
        """Numbers are exact, as in an outcome."""
        return exact_json.loads(self.data_json)

    @property
    def text(self) -> str:
        """The event, as a model should read it."""
        shown = pb.Outcome(summary=self.summary, data_json=self.data_json, truncated=self.truncated, ref=self.ref)
        shown.untrusted = self.untrusted
        return render(shown)

    def ack(self) -> None:
        """Call before `break` or `return`, which cannot be told from an exception and so acknowledge nothing."""
        self.verdict = ""

    def fail(self, reason: object = "") -> None:
        """Lets the loop go on without acknowledging. The event comes again, before any other, after a pause."""
        self.verdict = str(reason)[:500].encode(errors="replace").decode() or "The consumer reported a failure."

    def __repr__(self) -> str:
        return f"<Event {self.cursor} {self.data_json[:200]}>"


class Subscription:
    def __init__(self, connection: Connection, opening: pb.SubscribeRequest, user_token: Callable[[], str]) -> None:
        self.closed = False
        self._connection, self._opening, self._user_token = connection, opening, user_token
        self._stream: Any = None
        self._fetching: asyncio.Task[None] | None = None
        self._reading: asyncio.Task[pb.Event | None] | None = None
        self._has_opened = self._token_opened = False
        self._ahead: deque[pb.Event] = deque()
        self._current: Event | None = None
        self._acks: deque[str] = deque(maxlen=2 * MAX_WINDOW)
        self._unsent = 0  # of `_acks`
        self._window, self._seconds_each = 1, 0.0
        self._given_at = self._sent_at = 0.0
        self._closing = asyncio.Lock()

    async def next(self) -> Event | None:
        """None once it is closed. Raises `ReachError` if it cannot be opened, or is no longer allowed."""
        rpc.refuse_if_forked()
        if (event := self._current) and not event.verdict:
            self._acknowledge(event)
        if not self.closed and (self._current or not self._ahead or self._acks_are_due()):
            # A task of its own, which `close` can end, so that only one task ever uses the stream.
            self._fetching = asyncio.create_task(self._fetch())
            await asyncio.wait([self._fetching])
            if not self.closed:
                self._fetching.result()
        if self.closed:
            return None
        self._current, self._given_at = Event(self._ahead.popleft()), time.monotonic()
        return self._current

    async def close(self) -> None:
        self.closed = True
        if rpc.is_forked():
            return
        async with self._closing:
            if self._fetching and self._fetching.cancel():
                await asyncio.wait([self._fetching])
            if (event := self._current) and event.verdict is None:
                event.verdict = "The loop raised or was left before it was acknowledged."
            elif event and not event.verdict:
                self._acknowledge(event)
            await self._end_stream()
            self._connection.closers.discard(self.close)

    async def _fetch(self) -> None:
        if event := self._current:
            await self._end_stream()
            await asyncio.sleep(FIRST_FAILURE_PAUSE * 2 ** min(event.failures, 4))
        while True:
            try:
                if self._stream is None:
                    await self._open()
                if self._acks_are_due():
                    await self._write(window=self._window)
                if not self._ahead:
                    await self._read()
                return
            except ReachError as failed:
                self._drop_stream()
                if not (self._has_opened and (failed.error.retryable or self._can_renew_token())):
                    raise
            await asyncio.sleep(RECONNECT_PAUSE)

    def _can_renew_token(self) -> bool:
        """The sidecar ends a stream whose token has expired. A token that never opened one is not tried twice."""
        return self._token_opened and self._user_token() != self._opening.user_token

    def _acknowledge(self, event: Event) -> None:
        self._current = None
        self._acks.append(event.cursor)
        self._unsent += 1
        self._seconds_each += (time.monotonic() - self._given_at - self._seconds_each) / min(self._window, 8)
        self._window = max(1, min(self._window + 1, int(WORK_AHEAD / max(self._seconds_each, 1e-6)), MAX_WINDOW))

    def _acks_are_due(self) -> bool:
        waited = time.monotonic() - self._sent_at
        return self._unsent > 0 and (not self._ahead or self._unsent > self._window // 16 or waited > ACK_DELAY)

    async def _open(self) -> None:
        self._connection.closers.add(self.close)
        try:
            await asyncio.wait_for(self._connection.channel.channel_ready(), CONNECT_TIMEOUT)
        except TimeoutError:
            raise self._connection.unreachable() from None
        self._stream, self._window, self._unsent = (
            rpc.SidecarStub(self._connection.channel).Subscribe(),
            1,
            len(self._acks),
        )
        self._opening.user_token, self._token_opened = self._user_token(), False
        await self._write(self._opening, window=1, batched=True)
        if SUBSCRIBED_HEADER not in (await self._stream.initial_metadata() or ()):
            raise await self._error()
        self._has_opened, self._token_opened, self._opening.from_now = True, True, False

    async def _write(self, base: pb.SubscribeRequest | None = None, **fields: Any) -> None:
        request = pb.SubscribeRequest(acks=[self._acks[-back] for back in range(self._unsent, 0, -1)], **fields)
        request.MergeFrom(base or pb.SubscribeRequest())
        self._unsent, self._sent_at = 0, time.monotonic()
        try:
            await self._stream.write(request)
        except (rpc.RpcError, asyncio.InvalidStateError):
            raise await self._error() from None

    async def _read(self) -> None:
        # Cancelling a read would cancel the stream, and with it the acknowledgements that are on their way.
        self._reading = self._reading or asyncio.create_task(self._next_message(self._stream))
        message, self._reading = await asyncio.shield(self._reading), None
        if message is None:
            raise await self._error()
        self._ahead += [message, *message.following]

    @staticmethod
    async def _next_message(stream: Any) -> pb.Event | None:
        with contextlib.suppress(rpc.RpcError):
            return await stream.read() or None
        return None

    async def _end_stream(self) -> None:
        failure, self._current = self._current.verdict if self._current else "", None
        try:
            with contextlib.suppress(ReachError, TimeoutError):
                async with asyncio.timeout(CLOSING_TIMEOUT):
                    if self._stream is not None and not await self._send_close(failure) and self.closed and self._acks:
                        self._drop_stream()
                        await self._open()  # only to acknowledge
                        await self._send_close("")
        finally:
            self._drop_stream()

    async def _send_close(self, failure: str | None) -> bool:
        """Whether the sidecar received it. Without it, an event that was only fetched ahead would count as failed."""
        if self._stream.cancelled():
            return False
        with contextlib.suppress(ReachError):
            await self._write(close=True, failure=failure)
            while True:
                await self._read()
        return await self._stream.code() is rpc.StatusCode.OK

    def _drop_stream(self) -> None:
        if self._stream is not None:
            self._stream.cancel()
        self._stream = self._reading = None
        self._ahead.clear()

    async def _error(self) -> ReachError:
        for name, value in await self._stream.trailing_metadata() or ():
            if name == ERROR_TRAILER:
                return ReachError(Error.from_message(pb.Error.FromString(value)))
        return self._connection.unreachable()
