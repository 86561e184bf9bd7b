"""Splits a long list into paced requests, and gives a result for each part.

- A part is a request of its own, with its own permits, retries and idempotency key.
- A part that the upstream refuses does not stop the rest. Any other trouble does, and the rest are not sent.
- Once a part of an action has taken effect, or may have, the call never says that nothing happened.
"""

import asyncio
import copy

from agent_reach.catalog.multistep import BatchSpec
from agent_reach.common.exact_json import JsonObject, digest
from agent_reach.common.failure import Cause, Code, Effect, Failure
from agent_reach.core.results.batches import Parts, part_of
from sidecar.pipeline.call import Call, Handler, Result, Unfinished
from sidecar.pipeline.plan import Plan


def split_batches(plan: Plan, inner: Handler) -> Handler:
    spec, is_action = plan.capability.batch, plan.capability.is_action
    if spec is None:
        return inner

    async def handle(call: Call) -> Result:
        items = call.params.get(spec.param)
        if not (items and isinstance(items, list)):
            return await inner(call)
        return await _Batch(call, spec, is_action, inner).run()

    return handle


class _Batch:
    def __init__(self, call: Call, spec: BatchSpec, is_action: bool, inner: Handler) -> None:
        self._call, self._spec, self._is_action, self._inner = call, spec, is_action, inner
        self._parts = Parts(spec.param, len(call.params[spec.param]), spec.size, is_action)
        self._results: list[Result] = []
        self._failures: list[Failure] = []

    async def run(self) -> Result:
        self._call.progress = self._parts.records
        for record in self._parts.records:
            if record["offset"] and not await self._waited(self._spec.pause.seconds):
                record["error"] = "No time was left for it."
                break
            if failure := await self._send_when_permitted(record):
                self._failures.append(failure)
                if not _is_about_its_items(failure):
                    break
        return self._outcome()

    async def _waited(self, seconds: float) -> bool:
        if fits := seconds < self._call.time_left:
            await asyncio.sleep(seconds)
        return fits

    async def _send_when_permitted(self, record: JsonObject) -> Failure | None:
        while failure := await self._send(record):
            is_early = failure.code == Code.RATE_LIMITED and record["status"] == "not_sent"
            if not (is_early and await self._waited(max(failure.retry_after, 0.05))):
                break
        return failure

    async def _send(self, record: JsonObject) -> Failure | None:
        call, parts = self._call, self._parts
        part, attempts = self._call_for(record["offset"]), len(call.attempts)
        record.pop("error", None)
        parts.sending(record)
        try:
            # An action's part is never cut short: its late reply is what settles the call.
            async with asyncio.timeout(None if self._is_action else call.time_left):
                result = await self._inner(part)
            if isinstance(result, Unfinished):
                raise result.as_failure()
        except TimeoutError:
            failure = Failure(Code.DEADLINE_EXCEEDED, "No answer came in time.", "Allow more time.", retryable=True)
        except Failure as refusal:
            failure = refusal
        else:
            parts.succeeded(record, result.data, result.summary)
            self._results.append(result)
            return None
        finally:
            call.cost, call.nested_cost, call.replies = part.cost, part.nested_cost, part.replies
        parts.failed(record, failure, was_sent=len(call.attempts) > attempts)
        return failure

    def _call_for(self, offset: int) -> Call:
        """A copy that shares the call's attempts and action. Under one key, an upstream would replay the first part."""
        call = self._call
        part = copy.copy(call)
        part.params = part_of(self._spec, call.params, offset)
        part.upstream_key = call.upstream_key and digest([call.upstream_key, offset])
        return part

    def _outcome(self) -> Result:
        parts, results = self._parts, self._results
        if parts.count("unknown"):
            message = f"{parts.summary()} {self._failures[-1].message}"
            raise Failure(Code.UPSTREAM_ERROR, message, effect=Effect.UNKNOWN, data=parts.records)
        if results:
            degraded = len(results) < len(parts.records) or any(result.degraded for result in results)
            advice = " To send the rest, call again with only those items." if parts.count("not_sent") else ""
            return Result(parts.records, summary=parts.summary() + advice, degraded=degraded, source=results[0].source)
        failure = next((each for each in self._failures if each.effect is Effect.APPLIED), self._failures[0])
        if len(parts.records) > 1:
            failure.message, failure.data = f"{parts.summary()} {failure.message}", parts.records
        raise failure


def _is_about_its_items(failure: Failure) -> bool:
    return failure.reply is not None and failure.cause is Cause.PERMANENT and failure.effect is Effect.NONE
