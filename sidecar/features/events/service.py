"""`Subscribe`. A stream leaves an audit record when it opens or is refused, and another when it ends."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc
from msgspec.structs import replace

from agent_reach.common.background import Background
from agent_reach.common.failure import Code, Failure, invalid_params, shutting_down
from agent_reach.common.params.reading import parse_params
from agent_reach.common.wire import ERROR_TRAILER, SUBSCRIBED_HEADER, failed
from agent_reach.v1 import sidecar_pb2 as pb
from sidecar.features.audit.recorder import Recorder
from sidecar.features.events.feed import DEFAULT_CONSUMER, Feed, Feeds
from sidecar.pipeline.call import Call, Request, Result
from sidecar.pipeline.runner import DEFAULT_TIMEOUT, MAX_ID_LENGTH, Runner

MAX_STREAMS = 256
MAX_MESSAGE_LENGTH = 500  # a status travels in a header, twice

_STATUSES: dict[str, grpc.StatusCode] = {
    Code.NOT_ALLOWED: grpc.StatusCode.PERMISSION_DENIED,
    Code.PRECONDITION_FAILED: grpc.StatusCode.PERMISSION_DENIED,
    Code.INVALID_PARAMS: grpc.StatusCode.INVALID_ARGUMENT,
    Code.TOO_LARGE: grpc.StatusCode.INVALID_ARGUMENT,
    Code.OVERLOADED: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Code.DEADLINE_EXCEEDED: grpc.StatusCode.DEADLINE_EXCEEDED,
}


class Subscriptions:
    def __init__(self, feeds: Feeds, runner: Runner, recorder: Recorder, background: Background) -> None:
        self.stopping = asyncio.Event()
        self._feeds, self._runner, self._recorder, self._background = feeds, runner, recorder, background
        self._open = 0

    async def serve(self, requests: AsyncIterator[pb.SubscribeRequest], context: Any) -> None:
        requests = aiter(requests)
        opening = await anext(requests, pb.SubscribeRequest())
        call = Call(Request(opening.capability, {}, context=dict(opening.context), max_tokens=opening.max_tokens))
        call.request = replace(call.request, user_token=opening.user_token)
        call.notes["consumer"] = opening.consumer[:MAX_ID_LENGTH] or DEFAULT_CONSUMER
        answer: Result | Failure = Result(None)
        self._open += 1
        try:
            await self._stream(call, opening, requests, context)
        except Failure as failure:
            answer = failure
        finally:
            self._open -= 1
            if isinstance(answer, Failure) and not call.sequel:
                self._recorder.record_refusal(call, answer)
            else:
                self._recorder.record(call, answer)
        if isinstance(answer, Failure):
            error = failed(answer).error
            error.message, error.suggestion = error.message[:MAX_MESSAGE_LENGTH], error.suggestion[:MAX_MESSAGE_LENGTH]
            status = _STATUSES.get(answer.code, grpc.StatusCode.UNAVAILABLE)
            await context.abort(status, f"{error.code}: {error.message}", ((ERROR_TRAILER, error.SerializeToString()),))

    async def _stream(
        self, call: Call, opening: pb.SubscribeRequest, requests: AsyncIterator[pb.SubscribeRequest], context: Any
    ) -> None:
        if self._runner.draining:
            raise shutting_down()
        if self._open > MAX_STREAMS:
            raise Failure(
                Code.OVERLOADED, f"The sidecar is at its limit of {MAX_STREAMS} subscriptions.", retryable=True
            )
        await self._recorder.wait_for_room(DEFAULT_TIMEOUT / 2)
        if len(opening.consumer) > MAX_ID_LENGTH:
            raise invalid_params(f"A consumer's name is at most {MAX_ID_LENGTH} characters.")
        call.params = parse_params(opening.params_json)
        call.request = replace(call.request, params=call.params)
        feed = Feed(self._feeds, call, await self._feeds.filters.admit(call), opening)
        await feed.reader.join()
        try:
            self._recorder.record(call, Result(None))
            call.sequel = True
            await context.send_initial_metadata(((SUBSCRIBED_HEADER, "true"),))
            await feed.run(requests, context.write, self.stopping)
        finally:
            call.notes["events"] = feed.delivered
            await asyncio.shield(self._background.spawn(feed.reader.leave()))
