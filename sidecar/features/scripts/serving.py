"""`reach.run` as a capability: one attempt at a script, and the outcome that says what its actions did.

A script has no claim of its own. Each of its actions has one, and its journal leads a later attempt to them.
"""

import asyncio
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from agent_reach.catalog.model import Capability
from agent_reach.catalog.scalars import Duration
from agent_reach.common.built_ins import RUN
from agent_reach.common.clock import rfc3339
from agent_reach.common.exact_json import Json, JsonObject, dumps
from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.core.actions.states import Move
from agent_reach.core.policy.approvals import may_need_approval
from agent_reach.core.results.tokens import shorten
from sidecar.features.scripts.dialect import capabilities_in
from sidecar.features.scripts.journal import Journal, Journals
from sidecar.features.scripts.steps import Steps, Stop
from sidecar.pipeline.call import Call, Result
from sidecar.pipeline.plan import BuiltIn
from sidecar.pipeline.runner import Runner
from sidecar.pipeline.table import Table

if TYPE_CHECKING:
    from sidecar.features.scripts.sandbox import Printed, Sandbox

MAX_CODE = 100_000  # characters
SCRIPT_TIMEOUT = 30.0

_MAX_CAVEATS = 3
_PRINTED_TOKENS = 1000  # beside a result
_PRINTED_WITH_FAILURE = 300  # characters, from the end
_NOTICEABLE = 5.0  # seconds by which a script's clock is behind

_CAPABILITY = Capability(
    kind="action",
    description="""Run Python that calls capabilities, to count, filter, join or change many things in one step. \
You see only its last expression.
await call(name, params): the whole result, as dicts and lists. A failure raises.
await pages(name, params): the items of all pages, as one list.
await fetch(ref): a kept result or file.
Example:
items = await pages("shop.orders", {"state": "open"})
Counter(i["city"] for i in items).most_common(3)
asyncio.gather runs calls at once. A file parameter takes a file from a result, or {"text": ...}; base64 text arrives \
decoded. Fractions are Decimal. There are json, re, datetime and collections, but no files, network, yield or del. \
If a script stops, sending it again unchanged resumes it and repeats no action.""",
    input={"type": "object", "properties": {"code": {"type": "string", "maxLength": MAX_CODE}}, "required": ["code"]},
    pinned=True,
    timeout=Duration(f"{SCRIPT_TIMEOUT:g}s"),
)


class Scripts:
    def __init__(self, runner: Runner, table: Table, journals: Journals, workers: int, memory_mb: int) -> None:
        self._runner, self._table, self._journals = runner, table, journals
        self._workers, self._memory_mb = workers, memory_mb
        self._sandbox: Sandbox | None = None
        self.built_in = BuiltIn(RUN, _CAPABILITY, self._run, needs_grant=True)

    async def close(self) -> None:
        if self._sandbox:
            await self._sandbox.close()

    async def _run(self, call: Call) -> Result:
        from sidecar.features.scripts.sandbox import Printed, Sandbox, Script

        self._sandbox = self._sandbox or Sandbox(self._workers, self._memory_mb)
        code, journal, printed = call.params["code"], Journal(self._journals, call), Printed()
        steps = Steps(self._runner, self._table, call, journal)
        value: Json = None
        stop = None
        try:
            async with asyncio.timeout(call.time_left):
                if not all(map(self._is_free_query, capabilities_in(code))):
                    await journal.open()
                script = Script(code, steps, printed, journal.execution, journal.began)
                value = await self._sandbox.run(script, call.time_left / 2)
        except Stop as stopped:
            stop = steps.failures.get(stopped.failure.message.removeprefix("RuntimeError: "), stopped)
        except TimeoutError:
            stop = _out_of_time(call, steps)
        except BaseException:
            steps.withhold_receipts()
            await steps.finish(cut_short=True)
            call.secrets = steps.secrets_among(call.params)
            raise
        # The calls beside one that needs approval go on, so that a person is asked about them all at once.
        is_held = stop is not None and stop.failure.code == Code.APPROVAL_REQUIRED
        unawaited = await steps.finish(cut_short=stop is not None and not is_held)
        if is_held:
            journal.commit()
            await journal.keep_readings()
        return _Outcome(call, steps, journal, await journal.unreached(), printed).of(value, stop or unawaited)

    def _is_free_query(self, name: str) -> bool:
        """A script that makes only these has nothing to resume, and so needs no control plane."""
        plan = self._table.plans.get(name)
        if plan is None:
            return bool(name)
        return not (plan.capability.is_action or may_need_approval(plan.agent, plan.capability, plan.grants))


def _out_of_time(call: Call, steps: Steps) -> Stop:
    step = steps.waiting
    message = f"The script did not finish within {round(call.deadline - call.started, 3):g} s."
    advice = "Gather its calls, do less in one script, or look for a loop that never ends."
    return Stop(Failure(Code.DEADLINE_EXCEEDED, message, advice, retryable=True), step.line if step else 0)


class _Outcome:
    def __init__(self, call: Call, steps: Steps, journal: Journal, unreached: list[str], printed: "Printed") -> None:
        self._call, self._steps, self._journal, self._unreached = call, steps, journal, unreached
        self._printed = printed.text.rstrip("\n") + ("… (the rest was not kept)" if printed.is_cut else "")
        self._applied = [step for step in steps.actions if step.effect is Effect.APPLIED]
        # An action that was tried again has one outcome, which is the last.
        last = {step.key: step for step in steps.actions if step.effect is not Effect.NONE}
        self._unknown = [step for step in last.values() if step.effect is Effect.UNKNOWN]
        self._is_in_doubt = bool(self._unknown or unreached)
        self._effect = Effect.UNKNOWN if self._is_in_doubt else Effect.APPLIED if self._applied else Effect.NONE

    def of(self, value: Json, stop: Stop | None) -> Result:
        """Raises `Failure` if the script stopped."""
        call, journal = self._call, self._journal
        is_replay = self._effect is Effect.APPLIED and not stop and all(step.is_replayed for step in self._applied)
        if call.action.may_have_happened:
            call.action.move(Effect.NONE if is_replay else self._effect)
        if is_replay:
            call.action.move(Move.REPLAY)
        is_held = stop is not None and stop.failure.code == Code.APPROVAL_REQUIRED
        if self._effect is Effect.NONE and not (is_held or journal.is_resumed):
            journal.discard()
        elif not (stop or self._unknown):
            journal.close()
        if stop is None:
            call.secrets = self._steps.secrets_among([call.params, value, self._printed])
            return self._result(value, is_replay)
        self._steps.withhold_receipts()
        failure = self._failure(stop)
        call.secrets = self._steps.secrets_among([call.params, failure.message, failure.data])
        raise failure

    def _result(self, value: Json, is_replay: bool) -> Result:
        caveats = sorted(self._steps.caveats, key=lambda caveat: not self._steps.caveats[caveat])
        said = [] if is_replay else self._actions_said()
        if self._is_in_doubt:
            names = {*(f"{step.capability} (line {step.line})" for step in self._unknown), *self._unreached}
            said.append(f"Unknown: {', '.join(sorted(names))}. Do not repeat: check, or tell a person.")
        said += caveats[:_MAX_CAVEATS]
        if len(caveats) > _MAX_CAVEATS:
            said.append(f"{len(caveats) - _MAX_CAVEATS} more results have caveats.")
        if self._steps.read_again or (self._journal.is_resumed and time.time() - self._journal.began > _NOTICEABLE):
            said.append(f"Resumed, with what it read at {rfc3339(int(self._journal.began))}.")
        if value is None and self._printed:
            value = self._printed
        elif self._printed:
            said.append(f"Printed: {dumps(shorten(self._printed, _PRINTED_TOKENS))}")
        elif value is None and not self._applied:
            said.append("A script's result is its last line, if that is an expression.")
        return Result(value, summary=" ".join(said), degraded=self._is_in_doubt or self._steps.is_degraded)

    def _failure(self, stop: Stop) -> Failure:
        cause = stop.failure
        message = f"Line {stop.line}: {cause.message}" if stop.line else cause.message
        message = " ".join([message if message.endswith((".", "?")) else f"{message}.", *self._actions_said()])
        if self._printed:
            message = f"{message} Printed: {dumps(self._printed[-_PRINTED_WITH_FAILURE:])}"
        failure = replace(cause, message=message, effect=self._effect, reply=None)
        if cause.code == Code.APPROVAL_REQUIRED:
            failure.suggestion = cause.suggestion.replace("make exactly the same call", "send exactly the same script")
        if self._effect is Effect.NONE:
            return failure
        details = cause.data if isinstance(cause.data, dict) or cause.data is None else {"details": cause.data}
        failure.data = {**(details or {}), "actions": self._listed()}
        failure.message = message.replace("Nothing was sent.", "That call was not sent.").replace(
            "Nothing was changed.", "That call changed nothing."
        )
        if self._unknown and cause.code != Code.APPROVAL_REQUIRED:
            failure.code, failure.retryable = Code.OUTCOME_UNKNOWN, False
            failure.suggestion = "Do not repeat an unknown action: check whether it took effect, or tell a person."
        if cause.code not in (Code.APPROVAL_REQUIRED, Code.DUPLICATE_ACTION):
            advice = failure.suggestion.replace("Nothing was sent.", "").strip()
            failure.suggestion = f"{advice} Sent again unchanged, it repeats none. If you change it, leave them out."
        return failure

    def _actions_said(self) -> list[str]:
        said, replayed = [], sum(step.is_replayed for step in self._applied)
        if self._applied:
            earlier = f" ({replayed} earlier, and not sent again)" if replayed else ""
            said.append(f"{_actions(len(self._applied))} took effect{earlier}.")
        if self._is_in_doubt:
            said.append(f"{_actions(len(self._unknown) + len(self._unreached))} may or may not have taken effect.")
        return said

    def _listed(self) -> list[JsonObject]:
        earlier = [{"capability": name, "effect": "unknown", "attempt": "earlier"} for name in self._unreached]
        return [*(step.described() for step in self._unknown), *earlier, *(step.described() for step in self._applied)]


def _actions(count: int) -> str:
    return f"{count} action{'s' * (count != 1)}"
