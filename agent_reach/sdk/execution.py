"""Runs one invocation of a provided function, and turns however it ends into an answer."""

import asyncio
import contextvars
import functools
import inspect
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import msgspec

from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Code
from agent_reach.common.providers import CANCELLED, MAX_ANSWER_BYTES
from agent_reach.sdk.caller import Caller, Refused, Task, serving
from agent_reach.sdk.signatures import Signature
from agent_reach.v1.provide_pb2 import Answer, Invocation

MAX_THREADS = 64

log = logging.getLogger(__name__)
_threads = ThreadPoolExecutor(MAX_THREADS, "agent-reach-function")


class Provided(NamedTuple):
    function: Callable[..., Any]
    signature: Signature
    entry: JsonObject
    review: Callable[..., Any] | None = None


class Execution:
    def __init__(self, provided: Provided, invocation: Invocation, caller: Caller) -> None:
        self._provided, self._invocation, self._caller = provided, invocation, caller
        self._limit: asyncio.Timeout | None = None
        self._asked_to_stop = False

    def cancel(self) -> None:
        if not self._caller.cancelled:
            self._asked_to_stop = True
            self._interrupt()

    async def answer(self) -> Answer:
        serving.set(self._caller)
        answer = await self._attempt()
        answer.id = self._invocation.id
        return answer

    async def _attempt(self) -> Answer:
        invocation = self._invocation
        try:
            arguments = self._provided.signature.arguments(invocation.params_json, self._caller)
        except msgspec.ValidationError as error:
            return Answer(kind=Answer.KIND_REFUSED, code=Code.INVALID_PARAMS, message=str(error))
        # An action that has begun is left to finish, because its answer is what settles it.
        finishes = invocation.step == Invocation.STEP_CALL and self._provided.entry["kind"] == "action"
        timer = None if finishes else asyncio.get_running_loop().call_later(self._caller.time_left, self._interrupt)
        try:
            data = exact_json.encode(await self._work(arguments))
        except Refused as no:
            return Answer(kind=Answer.KIND_REFUSED, code=no.code, message=str(no), suggestion=no.suggestion)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (current := asyncio.current_task()) and current.cancelling():
                raise
            return self._failed(error)
        finally:
            if timer:
                timer.cancel()
        if len(data) > MAX_ANSWER_BYTES:
            message = f"its result is {len(data):,} bytes, and the limit is {MAX_ANSWER_BYTES:,}"
            return Answer(kind=Answer.KIND_FAILED, code=Code.TOO_LARGE, message=message)
        return Answer(kind=Answer.KIND_RESULT, data_json=data.decode())

    async def _work(self, arguments: dict[str, Any]) -> Any:
        if self._invocation.step != Invocation.STEP_OFFER:
            return await self._call(self._provided.function, arguments)
        assert isinstance(self._caller, Task)
        given = {name: value for name, value in arguments.items() if value is not self._caller}
        review = self._provided.review
        restated = review and await self._call(functools.partial(review, self._caller), given)
        return restated or self._caller.terms

    async def _call(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        def unless_cancelled() -> Any:
            if self._caller.cancelled:
                raise Refused("it was cancelled, or its time ran out, before it began", code=CANCELLED)
            return function(**arguments)

        if inspect.iscoroutinefunction(function):
            result = unless_cancelled()
        else:  # a thread cannot be interrupted, so it is waited for
            context = contextvars.copy_context()
            result = await asyncio.get_running_loop().run_in_executor(_threads, context.run, unless_cancelled)
        if not inspect.isawaitable(result):
            return result
        try:
            async with asyncio.timeout(None) as self._limit:
                return await result
        finally:
            self._limit = None

    def _interrupt(self) -> None:
        self._caller.cancelled = True
        if self._limit and not self._limit.expired():
            self._limit.reschedule(0)

    def _failed(self, error: BaseException) -> Answer:
        if self._asked_to_stop:
            return Answer(kind=Answer.KIND_FAILED, code=CANCELLED, message="it was cancelled")
        if self._caller.cancelled:
            return Answer(kind=Answer.KIND_FAILED, code=Code.DEADLINE_EXCEEDED, message="its time ran out")
        # The text of an exception may hold anything, so it stays in this process's log.
        trace = self._invocation.traceparent[3:35]
        log.error("%s failed (trace %s)", self._invocation.capability, trace, exc_info=error)
        return Answer(kind=Answer.KIND_FAILED, message=f"it raised {type(error).__name__}, as its provider's log shows")
