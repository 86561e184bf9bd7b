"""Answers from somewhere else when a capability's upstream is failing, and says so.

- Only a transient failure or a connector that is down starts the chain: never a denial or a permanent error.
- An action moves on only while it is certain that nothing has taken effect.
- A fallback is a call of its own, under its own grant and limits. It is no way round the capability's redaction, nor
  round its allowlist unless it has one of its own.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from agent_reach.catalog.recovery import Fallback
from agent_reach.common.exact_json import Json, encode
from agent_reach.common.failure import Cause, Code, Failure
from agent_reach.core.resilience.retries import provably_refused
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.runtime.offload import offload_if_large
from agent_reach.templates import compile_value
from sidecar.features.cache.store import Kept, Store, key_of
from sidecar.pipeline.call import Call, Handler, Result, Unfinished
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.runner import Runner

TURN = 2 / 3  # of the time left, for a query that has another capability to try after it
LAST_GOOD_RESERVE = 0.25  # seconds; enough to return a kept result, even on a busy machine


class Fallbacks:
    def __init__(self, runner: Runner, max_bytes: int) -> None:
        self._runner = runner
        self._last_good = Store(max_bytes)

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        return _Chain(plan, inner, self._runner, self._last_good).handle if plan.capability.fallback else inner


class _Chain:
    def __init__(self, plan: Plan, inner: Handler, runner: Runner, last_good: Store) -> None:
        self._name, self._is_action = plan.name, plan.capability.is_action
        self._filter = OutputFilter(plan.capability)
        self._links = plan.capability.fallback
        self._mappings = [None if link.params is None else compile_value(link.params) for link in self._links]
        self._keep_for = max((link.last_good.seconds for link in self._links if link.last_good), default=0)
        self._inner, self._runner, self._last_good = inner, runner, last_good

    async def handle(self, call: Call) -> Result:
        if call.request.fresh:
            return await self._inner(call)
        try:
            result = await (self._inner(call) if self._is_action else self._query_in_its_turn(call))
        except Failure as failure:
            if failure.cause is Cause.TRANSIENT and (not self._is_action or provably_refused(failure)):
                return await self._fall_back(call, failure)
            if self._keep_for and failure.reply:
                self._last_good.drop(key_of(call))  # the upstream has said that it is gone, or no longer theirs
            raise
        if self._keep_for and not result.degraded:
            self._last_good.put(key_of(call), Kept.of(result, self._keep_for))
        return result

    async def _query_in_its_turn(self, call: Call) -> Result:
        """Stops early enough to leave the chain some time, so that an upstream which hangs is fallen back from too."""
        deadline, turn = call.deadline, self._turn(call, self._links)
        call.deadline = time.monotonic() + turn
        try:
            async with asyncio.timeout(turn):
                return await self._inner(call)
        except TimeoutError:
            message, advice = f"No answer came within {turn:.3g} s.", "Try again, or allow more time."
            raise Failure(Code.DEADLINE_EXCEEDED, message, advice, retryable=True, cause=Cause.TRANSIENT) from None
        finally:
            call.deadline = deadline

    def _turn(self, call: Call, after: tuple[Fallback, ...]) -> float:
        if self._is_action or not after:
            return call.remaining
        if any(link.capability for link in after):
            return call.remaining * TURN
        return max(call.remaining - LAST_GOOD_RESERVE, call.remaining * TURN)

    async def _fall_back(self, call: Call, failure: Failure) -> Result:
        cause = f"{self._name} failed: {failure.message}"
        if self._is_action:
            cause = f"{self._name} itself was not carried out."
        for position, link in enumerate(self._links):
            try:
                result = await (self._call(call, position) if link.capability else self._recall(call, link))
            except Failure as other:
                if self._is_action and not _leaves_action_undone(other):
                    other.message = f"{cause} Its fallback {link.capability} was called: {other.message}"
                    raise
                if other.code != Code.NOT_ALLOWED:  # which must not reveal that the capability exists
                    failure.message += f" The fallback {link.capability} failed too ({other.code})."
                continue
            if result:
                result.degraded, result.summary = True, f"{result.summary} {cause}"
                call.notes["fallback"], call.fell_back = link.capability or "last_good", True
                return result
        raise failure

    async def _recall(self, call: Call, link: Fallback) -> Result | None:
        kept = self._last_good.get(key_of(call))
        if kept and link.last_good and time.monotonic() - kept.time <= link.last_good.seconds:
            return await kept.result("This is the last good result")
        return None

    async def _call(self, call: Call, position: int) -> Result | None:
        name, mapping = self._links[position].capability or "", self._mappings[position]
        if call.remaining <= 0:
            return None
        params = mapping(call.scope()) if mapping else call.params
        timeout = max(self._turn(call, self._links[position + 1 :]), 0.001)
        child = call.child(name, params, timeout=timeout, repeat=call.request.repeat)
        if self._is_action:  # the child may have an effect, so this call's deadline must not say that nothing happened
            call.send_action()
        try:
            result = await self._runner.nested(child, may_be_unfinished=self._is_action)
        except Failure as failure:
            if self._is_action:
                call.action.move(failure.effect)
            self._filter.redact_failure(failure)
            if failure.code == Code.DUPLICATE_ACTION and failure.data is not None:  # which is an earlier call's result
                earlier, failure.data = failure.data, None
                with suppress(Failure):
                    failure.data = self._filtered(child, earlier)
            raise
        if isinstance(result, Unfinished):  # its progress has no declared shape to be filtered by
            result = replace(result, data={"job": result.handle})
        elif not self._filter.passes_everything:
            data = result.data
            allowed = await offload_if_large(len(encode(data)), lambda: self._filtered(child, data))
            result = replace(result, data=allowed)
        result.summary = f"The fallback {name} was used. {result.summary}".rstrip()
        return result

    def _filtered(self, child: Call, data: Json) -> Json:
        assert child.plan is not None
        capability = child.plan.capability
        listed = capability.result.fields is not None or bool(capability.output)
        narrowed = partial(self._filter.narrowed, listed=listed)
        if capability.batch and child.params.get(capability.batch.param):
            return [part | {"result": narrowed(part["result"])} if "result" in part else part for part in data]
        return narrowed(data)


def _leaves_action_undone(failure: Failure) -> bool:
    """Whether the next fallback may be tried: this one is down, or is not this agent's."""
    return provably_refused(failure) and (failure.cause is Cause.TRANSIENT or failure.code == Code.NOT_ALLOWED)
