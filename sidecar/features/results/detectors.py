"""Passes what a call brings back through the capabilities under `redact.detect_with`.

What a detector could not read is withheld. Its own calls are scanned by none, and leave no text in the audit.
"""

from dataclasses import replace

from agent_reach.common.built_ins import WAIT
from agent_reach.common.exact_json import Json, encode
from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.core.results.outside_detectors import Batch, Scan
from agent_reach.runtime.offload import offload_if_large
from sidecar.pipeline.call import Call, Handler, Result, Unfinished
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.runner import Runner

_ERROR_WITHHELD = "The call failed. The upstream's answer is withheld, as it could not be checked for personal data."


def detectors_of(*plans: Plan | None) -> list[str]:
    specs = [plan.capability.result.redact for plan in plans if plan]
    return list(dict.fromkeys(name for spec in specs if spec for name in spec.detect_with))


class Detectors:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        return self._scanning(plan, inner) if detectors_of(plan) else inner

    def late_stage(self, plan: Plan, inner: Handler) -> Handler:
        """For the answers that do not come through `stage`, such as a job's or a fallback's."""
        capability = plan.capability
        has_others = capability.job or capability.fallback or capability.verify or capability.steps
        may_be_late = detectors_of(plan) and (has_others or "task" in capability.request)
        return self._scanning(plan, inner) if may_be_late or plan.name == WAIT else inner

    async def scanned_for(self, plan: Plan, call: Call, value: Json) -> Json:
        return await self._scanned(detectors_of(plan), call, value)

    async def _scanned(self, names: list[str], call: Call, value: Json) -> Json:
        """Raises `Failure` if a detector fails."""
        size = len(encode(value))
        scan = await offload_if_large(size, lambda: Scan(value))
        for batch in scan.batches():
            for name in names:
                await self._ask(name, call, scan, batch)
        return await offload_if_large(size, scan.redacted)

    def _scanning(self, plan: Plan, inner: Handler) -> Handler:
        async def handle(call: Call) -> Result:
            if call.request.guard == "detector":
                return await inner(call)
            try:
                result = await inner(call)
            except Failure as failure:
                if (names := detectors_of(plan, call.waited_for)) and failure is not call.scanned:
                    await self._scan_failure(names, call, failure)
                raise
            names = detectors_of(plan, call.waited_for)
            if not names or result is call.scanned or isinstance(result, Unfinished):
                return result
            try:
                data, summary = await self._with_attempts(names, call, [result.data, result.summary])
            except Failure as failure:
                call.scanned = withheld = _withheld(failure, (call.waited_for or plan).capability.is_action)
                raise withheld from None
            call.scanned = result = replace(result, data=data, summary=summary)
            return result

        return handle

    async def _scan_failure(self, names: list[str], call: Call, failure: Failure) -> None:
        if not (call.attempts or call.waited_for):  # so it has only our own words
            return
        call.scanned, said = failure, [failure.message, failure.suggestion, failure.data]
        try:
            failure.message, failure.suggestion, failure.data = await self._with_attempts(names, call, said)
        except Failure:
            failure.message, failure.suggestion, failure.data = _ERROR_WITHHELD, "Tell the operator.", None

    async def _with_attempts(self, names: list[str], call: Call, values: list[Json]) -> list[Json]:
        """The note of a failed attempt quotes the upstream too."""
        failed = {place: note for place, note in enumerate(call.attempts) if note.result != "ok"}
        for place, note in failed.items():
            call.attempts[place] = note._replace(result="failed")
        *values, said = await self._scanned(names, call, [*values, [note.result for note in failed.values()]])
        for (place, note), text in zip(failed.items(), said, strict=True):
            call.attempts[place] = note._replace(result=text)
        return list(values)

    async def _ask(self, name: str, call: Call, scan: Scan, batch: Batch) -> None:
        attempts = len(call.attempts)
        try:
            answer = await self._runner.nested(call.child(name, {"text": batch.text}, fresh=True, guard="detector"))
        except Failure as failure:  # whose message may quote the text
            raise _unscanned(f"failed with {failure.code}", failure.retryable) from None
        finally:
            del call.attempts[attempts:]
        if answer.degraded:
            raise _unscanned("gave only a degraded result", True)
        try:
            scan.add(batch, answer.data)
        except ValueError:
            raise _unscanned("did not answer with a list of `start` and `end` within the text", False) from None


def _unscanned(why: str, retryable: bool) -> Failure:
    message = f"The result is withheld, since it could not be checked for personal data: the detector {why}."
    return Failure(
        Code.UNAVAILABLE, message, "Try again later." if retryable else "Tell the operator.", retryable=retryable
    )


def _withheld(failure: Failure, is_action: bool) -> Failure:
    if not is_action:
        return failure
    message = f"The action took effect. {failure.message}"
    return Failure(Code.SCHEMA_UNSAFE, message, "Do not repeat it. Tell the operator.", effect=Effect.APPLIED)
