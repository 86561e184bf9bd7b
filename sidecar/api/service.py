"""`agent_reach.v1.Sidecar`."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import aclosing, closing
from typing import Any, TypeVar

import grpc

from agent_reach.common.background import Background
from agent_reach.common.failure import Failure
from agent_reach.common.params.reading import parse_params
from agent_reach.common.wire import (
    DEFAULT_MESSAGE_BYTES,
    DRAINED_TRAILER,
    MAX_MESSAGE_BYTES,
    MESSAGE_SIZE_HEADER,
    failed,
)
from agent_reach.runtime.memory import UNCOUNTED_BYTES, current_reservation
from agent_reach.v1 import sidecar_pb2 as pb
from agent_reach.v1.sidecar_pb2_grpc import SidecarServicer
from sidecar.api.listings import Listings
from sidecar.api.messages import answer_request, call_from, outcome_of
from sidecar.api.stream import AnsweringStream, Awaited, Delays
from sidecar.api.unread import Unread, not_read
from sidecar.features.events.service import Subscriptions
from sidecar.features.resolve.by_intent import answer_by_intent
from sidecar.features.resolve.resolver import Resolver
from sidecar.pipeline.caller import Caller
from sidecar.pipeline.memory import Memory, ReplyReservation, RequestReservation
from sidecar.pipeline.runner import DEFAULT_TIMEOUT, Runner, crashed
from sidecar.pipeline.table import Table

RequestT = TypeVar("RequestT")
AnswerT = TypeVar("AnswerT")

_BATCH_BYTES = 2**20
_ENVELOPE_BYTES = 2**16  # room for all of an outcome but its data


class SidecarService(SidecarServicer):
    def __init__(
        self,
        runner: Runner,
        table: Table,
        resolver: Resolver,
        listings: Listings,
        subscriptions: Subscriptions,
        memory: Memory,
        work: Background,
    ) -> None:
        self.listings, self.resolver = listings, resolver
        self._runner, self._table, self._subscriptions = runner, table, subscriptions
        self._memory, self._work = memory, work
        self._streams: set[AnsweringStream[Any]] = set()
        self._unread: set[Unread] = set()

    async def Reach(self, requests: AsyncIterator[pb.ReachRequest], context: Any) -> None:  # type: ignore[override]
        max_bytes, rpc, delays, awaited = _max_data_bytes(context), asyncio.current_task(), Delays(), Awaited()
        stream: AnsweringStream[pb.Outcome] = self._new_stream()
        unread = Unread(self._unread, self._memory.unread_bytes)

        def calls_in(batch: pb.ReachRequest) -> Iterator[Coroutine[Any, Any, pb.Outcome]]:
            now = time.monotonic()
            started = now - delays.of(batch.sent_ms / 1000, now)
            awaited.abandon(batch.abandoned)
            for message in batch.calls:
                caller = awaited.add(message.id, Caller(rpc, stream))
                yield self._call(message, caller, started, max_bytes, awaited, unread)

        async def write(outcomes: list[pb.Outcome]) -> None:
            while outcomes:
                batch, counted = _next_batch(outcomes)
                await context.write(batch)
                if counted:
                    unread.written(counted)

        with closing(unread):
            await self._serve(stream, requests, context, calls_in, write)

    async def ReachOnce(self, request: pb.Call, context: Any) -> pb.Outcome:
        return await self.answer(request, _max_data_bytes(context))

    async def List(self, request: pb.ListRequest, context: Any) -> pb.Listing:
        return await self.listings.answer(request)

    async def Resolve(self, requests: AsyncIterator[pb.ResolveRequest], context: Any) -> None:  # type: ignore[override]
        async def write(responses: list[pb.ResolveResponse]) -> None:
            for response in responses:
                await context.write(response)

        resolver, stream = self.resolver, self._new_stream()
        await self._serve(stream, requests, context, lambda request: [answer_request(resolver, request)], write)

    async def Subscribe(self, requests: AsyncIterator[pb.SubscribeRequest], context: Any) -> None:  # type: ignore[override]
        await self._subscriptions.serve(requests, context)

    async def answer(self, message: pb.Call, max_bytes: int) -> pb.Outcome:
        # A client that gives up cancels its handler, which must not cut the call or its record short.
        calling = self._call(message, Caller(asyncio.current_task()), time.monotonic(), max_bytes)
        return await asyncio.shield(self._work.spawn(calling))

    def end_streams(self) -> None:
        self.listings.end_waits()
        self._subscriptions.stopping.set()
        for stream in self._streams:
            stream.end()

    async def _call(
        self,
        message: pb.Call,
        caller: Caller,
        started: float,
        max_bytes: int,
        awaited: Awaited | None = None,
        unread: Unread | None = None,
    ) -> pb.Outcome:
        """Runs in a task of its own, to which the memory that it holds belongs."""
        runner, memory = self._runner, self._memory
        call = for_params = for_replies = None
        try:
            if len(text := message.params_json) <= UNCOUNTED_BYTES:
                params = parse_params(text)
            else:
                seconds = (message.timeout_ms / 1000 or DEFAULT_TIMEOUT) / 2
                params = await (for_params := RequestReservation(seconds, pool=memory.parameters)).parse(text)
            call = call_from(message, params, caller, started)
            current_reservation.set(for_replies := ReplyReservation(call, pool=memory.replies))
            if not message.capability and message.intent:
                answer = await answer_by_intent(self.resolver, self._table, runner, call, message.intent)
            else:
                answer = await runner.answer(call)
            outcome = outcome_of(message.id, call, answer, max_bytes)
        except Exception as error:  # or the caller would wait for ever
            call = call or call_from(message, {}, caller, started)
            answer = runner.refuse(call, error) if isinstance(error, Failure) else crashed(call)
            outcome = outcome_of(message.id, call, answer, max_bytes)
        finally:
            if for_params:
                for_params.release()
        try:
            size = outcome.ByteSize() if unread else 0
            if unread and size > UNCOUNTED_BYTES and not await unread.admit(size, may_drop=outcome.kind != "action"):
                outcome = failed(not_read())
                outcome.id, outcome.trace_id, outcome.cost_micros = message.id, call.trace_id, call.cost
        finally:
            if for_replies:
                for_replies.release()
        caller.answered()
        if awaited:
            awaited.answered(message.id, outcome.kind)
        return outcome

    def _new_stream(self) -> AnsweringStream[Any]:
        # Twice the calls in flight, so that a client sees OVERLOADED before it is held back.
        return AnsweringStream(self._work, 2 * self._runner.max_in_flight)

    async def _serve(
        self,
        stream: AnsweringStream[AnswerT],
        requests: AsyncIterator[RequestT],
        context: Any,
        jobs_in: Callable[[RequestT], Iterable[Coroutine[Any, Any, AnswerT]]],
        write: Callable[[list[AnswerT]], Awaitable[None]],
    ) -> None:
        self._streams.add(stream)
        try:
            async with aclosing(stream.answers(requests, jobs_in)) as answers:
                async for ready in answers:
                    await write(ready)
        finally:
            self._streams.discard(stream)
        if stream.ended_early:
            trailer = ((DRAINED_TRAILER, "true"),) if stream.answered_all else ()
            await context.abort(grpc.StatusCode.UNAVAILABLE, "The sidecar is shutting down.", trailer)


def _max_data_bytes(context: Any) -> int:
    declared = dict(context.invocation_metadata()).get(MESSAGE_SIZE_HEADER, "")
    size = min(int(declared[:12]), MAX_MESSAGE_BYTES) if declared.isdecimal() else DEFAULT_MESSAGE_BYTES
    return max(size, DEFAULT_MESSAGE_BYTES) - _ENVELOPE_BYTES


def _next_batch(outcomes: list[pb.Outcome]) -> tuple[pb.ReachResponse, int]:
    """Takes out the first outcomes, for a message that stays small, with the bytes of them that count as unread.

    A large one travels alone.
    """
    count = total = counted = 0
    for outcome in outcomes:
        size = outcome.ByteSize()
        if total and total + size > _BATCH_BYTES:
            break
        count, total, counted = count + 1, total + size, counted + size * (size > UNCOUNTED_BYTES)
    batch = pb.ReachResponse(outcomes=outcomes[:count])
    del outcomes[:count]
    return batch, counted
