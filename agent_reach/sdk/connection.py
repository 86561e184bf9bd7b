"""Multiplexes calls over one `Reach` stream, and opens another when it breaks.

A call is sent again only if it provably never started (it was not written, or the sidecar drained without taking it),
or if it is known to be a query. Any other call on a broken stream ends as OUTCOME_UNKNOWN.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from agent_reach.common.failure import Code, Failure, outcome_unknown, unavailable
from agent_reach.common.wire import (
    ANSWER_MARGIN,
    DRAINED_TRAILER,
    MAX_MESSAGE_BYTES,
    MESSAGE_SIZE_HEADER,
    failed,
)
from agent_reach.sdk import rpc
from agent_reach.sdk.outcome import Error, ReachError
from agent_reach.v1 import sidecar_pb2 as pb

CONNECT_TIMEOUT = 3.0  # long enough for a sidecar to restart
MAX_CALL_BYTES = 4 * 2**20
_BATCH_BYTES = 2**20


@dataclass(slots=True)
class _Pending:
    call: pb.Call
    size: int
    answer: asyncio.Future[pb.Outcome]
    written: bool = False
    counted_from: float = field(default_factory=time.monotonic)  # when the call's `timeout_ms` began


class Connection:
    """A connection belongs to the event loop that first uses it."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.closers: set[Callable[[], Awaitable[None]]] = set()  # of whatever else streams on the channel
        self._channel: rpc.Channel | None = None
        self._ids = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        self._unwritten: list[_Pending] = []
        self._abandoned: list[int] = []  # ids that the sidecar has yet to be told of
        self._queries: set[str] = set()
        self._wake = asyncio.Event()
        self._pump: asyncio.Task[None] | None = None

    @property
    def channel(self) -> "rpc.Channel":
        rpc.refuse_if_forked()
        if self._channel is None:
            self._channel = rpc.open_channel(self.address)
        return self._channel

    async def call(self, call: pb.Call) -> pb.Outcome:
        if rpc.is_forked():
            return failed(Failure(**vars(rpc.FORKED)))
        size = call.ByteSize()
        if size > MAX_CALL_BYTES:
            return failed(Failure(Code.TOO_LARGE, f"The call is {size:,} bytes, which is too many.", "Send less."))
        loop = asyncio.get_running_loop()
        call.id = call_id = next(self._ids)
        pending = self._pending[call_id] = _Pending(call, size, loop.create_future())
        self._unwritten.append(pending)
        self._wake.set()
        if self._pump is None or self._pump.done():
            self._pump = loop.create_task(self._keep_streaming())
        # Without a timeout the sidecar's own applies, and keepalive notices a sidecar that has frozen.
        timer = call.timeout_ms and loop.call_later(call.timeout_ms / 1000 + ANSWER_MARGIN, self._time_out, pending)
        try:
            return await pending.answer
        except asyncio.CancelledError:
            self._abandon(pending)
            raise
        finally:
            del self._pending[call_id]
            if timer:
                timer.cancel()

    def unreachable(self) -> ReachError:
        return ReachError(Error(Code.UNAVAILABLE, f"No sidecar answers at {self.address}.", retryable=True))

    async def close(self) -> None:
        if rpc.is_forked():
            return
        await asyncio.gather(*(close() for close in self.closers))
        if self._pump:
            self._pump.cancel()
            await asyncio.wait([self._pump])
        self._give_up("The client was closed.")
        if self._channel:
            await self._channel.close()
        self._channel = self._pump = None

    async def _keep_streaming(self) -> None:
        while self._pending:
            try:
                await asyncio.wait_for(self.channel.channel_ready(), CONNECT_TIMEOUT)
            except TimeoutError:
                self._give_up(self.unreachable().error.message)
                await asyncio.sleep(0)
                continue
            drained = await self._stream()
            self._unwritten = [pending for pending in self._pending.values() if self._survives(pending, drained)]
            await asyncio.sleep(0.05)

    async def _stream(self) -> bool:
        """Runs one stream to its end. True if the sidecar answered every call that it had started."""
        stream: Any = rpc.SidecarStub(self.channel).Reach(metadata=((MESSAGE_SIZE_HEADER, str(MAX_MESSAGE_BYTES)),))
        writer = asyncio.create_task(self._write(stream))
        try:
            async for response in stream:
                for outcome in response.outcomes:
                    pending = self._pending.get(outcome.id)
                    if pending and not pending.answer.done():
                        self._learn(pending.call.capability, outcome.kind)
                        pending.answer.set_result(outcome)
        except rpc.AioRpcError as error:
            if error.code() is rpc.StatusCode.UNIMPLEMENTED:
                for pending in self._pending.values():
                    pending.written = False
                self._give_up(f"The server at {self.address} is not a sidecar.")
            return DRAINED_TRAILER in (error.trailing_metadata() or ())
        finally:
            writer.cancel()
            stream.cancel()
        return False

    async def _write(self, stream: Any) -> None:
        with contextlib.suppress(rpc.RpcError, asyncio.InvalidStateError):  # the reader reports a broken stream
            while True:
                while not (self._unwritten or self._abandoned):
                    self._wake.clear()
                    await self._wake.wait()
                if stream.done():
                    return
                await stream.write(self._next_batch())

    def _next_batch(self) -> pb.ReachRequest:
        calls, size, taken = [], 0, 0
        for pending in self._unwritten:
            if size > _BATCH_BYTES:
                break
            taken += 1
            if not pending.answer.done():
                pending.written = True
                _deduct_wait(pending)
                calls.append(pending.call)
                size += pending.size
        del self._unwritten[:taken]
        abandoned, self._abandoned = self._abandoned, []
        return pb.ReachRequest(calls=calls, sent_ms=int(time.monotonic() * 1000), abandoned=abandoned)

    def _abandon(self, pending: _Pending) -> None:
        """Otherwise the sidecar would count the outcome as acknowledged, and a retry as a deliberate repeat."""
        if pending.written:
            self._abandoned.append(pending.call.id)
            self._wake.set()

    def _learn(self, capability: str, kind: str) -> None:
        if kind == "query":
            self._queries.add(capability)
        elif kind:
            self._queries.discard(capability)

    def _survives(self, pending: _Pending, drained: bool) -> bool:
        if pending.written and not drained:
            if pending.call.only_if_query or pending.call.capability not in self._queries:
                self._fail(pending, unavailable("The connection to the sidecar broke."))
                return False
            pending.call.only_if_query = True
        pending.written = False
        return True

    def _time_out(self, pending: _Pending) -> None:
        failure = Failure(Code.DEADLINE_EXCEEDED, "The sidecar did not answer in time.", retryable=True)
        overdue = time.monotonic() - pending.counted_from - pending.call.timeout_ms / 1000 - ANSWER_MARGIN
        if pending.written and overdue > ANSWER_MARGIN / 10:
            # This loop was blocked. An answer may lie unread, and the sidecar would count it as acknowledged.
            asyncio.get_running_loop().call_later(ANSWER_MARGIN, self._fail, pending, failure)
        else:
            self._fail(pending, failure)

    def _give_up(self, reason: str) -> None:
        for pending in self._pending.values():
            self._fail(pending, unavailable(reason))
        self._unwritten = []

    def _fail(self, pending: _Pending, failure: Failure) -> None:
        if pending.written and pending.call.capability not in self._queries:
            failure = outcome_unknown(failure.message)
        if not pending.answer.done():
            self._abandon(pending)
            pending.answer.set_result(failed(failure))


def _deduct_wait(pending: _Pending) -> None:
    """After a wait for the connection, the sidecar would otherwise still be working when this end has given up."""
    waited = time.monotonic() - pending.counted_from
    if pending.call.timeout_ms and waited > ANSWER_MARGIN / 10:
        pending.call.timeout_ms = max(1, pending.call.timeout_ms - int(waited * 1000))
        pending.counted_from += waited
