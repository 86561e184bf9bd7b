"""The calls that a script makes. Each is an ordinary call of its agent, which the pipeline sees as a direct one.

- Calls start in the order in which the script asked, and no further ahead of its answers than `CALLS_AT_ONCE`.
- An action that took effect uses up its key, so that an identical one is a deliberate repeat. One that failed, or is
  unknown, leaves its key to the next identical one, so that a script which tries again cannot double it.
- The caller hears of an action only when the script succeeds. Until then its receipt is held back, so even a corrected
  script gets the stored outcome of an action that the failed one carried out.
"""

import asyncio
from collections import Counter, deque
from dataclasses import dataclass, replace
from decimal import Decimal

from msgspec import structs

from agent_reach.common.built_ins import FETCH, RUN, SCRIPT_ERROR, WAIT
from agent_reach.common.exact_json import Json, JsonObject, dumps
from agent_reach.common.failure import Code, Effect, Failure, invalid_params
from agent_reach.common.params.reading import fingerprint
from agent_reach.core.actions.states import Move
from sidecar.features.actions.duplicates import REPLAYED, UNHEARD
from sidecar.features.audit.records import secrets_in, secrets_of
from sidecar.features.results.refs import policy_hash_of
from sidecar.features.scripts.dialect import named_texts_in
from sidecar.features.scripts.journal import Journal
from sidecar.pipeline.call import Call, Result, Unfinished
from sidecar.pipeline.caller import Caller, caller_has_gone
from sidecar.pipeline.runner import Runner, timeout_of
from sidecar.pipeline.table import Table

FUNCTIONS = ("call", "pages", "fetch")
SLEEP = "asyncio.sleep"

MAX_SCRIPT_CALLS = 1000
CALLS_AT_ONCE = 8
MAX_SENT_BYTES = 128 * 2**20  # of the parameters of all of a script's calls

_PASSING = (Code.UNAVAILABLE, Code.OVERLOADED, Code.DEADLINE_EXCEEDED, Code.CALLER_GONE)
_USAGE = 'Write await call("name", {"param": value}), the same with pages, or await fetch("ref").'
_MOST_SEARCHED = 10**8  # characters
_SHOWN_LENGTH = 60
_SHOWN_MEMBERS = 6
_IDENTIFIERS = ("id", "number", "key", "sha")


class Stop(Exception):
    """Ends a script, which cannot catch it."""

    def __init__(self, failure: Failure, line: int = 0) -> None:
        self.failure, self.line = failure, line


class Raised(Exception):
    """A call's failure, as the script is given it."""


@dataclass(slots=True, eq=False)
class Step:
    line: int
    function: str
    capability: str
    params: JsonObject
    fingerprint: str = ""
    question: str = ""  # names the call in every attempt
    is_action: bool = False
    key: str = ""
    was_tried: bool = False  # by an earlier attempt
    task: "asyncio.Task[Result | Failure | Stop] | None" = None
    call: Call | None = None
    effect: Effect = Effect.NONE
    brief_params: Json = None
    identifiers: Json = None  # of an action's result

    @property
    def is_replayed(self) -> bool:
        return self.call is not None and self.call.action.is_replayed

    def described(self) -> JsonObject:
        """Enough to tell an action from the script's others."""
        entry = {"capability": self.capability, "effect": self.effect.name.lower(), "line": self.line}
        return entry | {"params": self.brief_params} | ({"result": self.identifiers} if self.identifiers else {})

    def effect_of(self, error: BaseException) -> Effect:
        """A refusal proves nothing about an earlier attempt unless it came from the claim, or it never passes."""
        call = self.call
        assert call is not None
        if not isinstance(error, Failure):
            return Effect.UNKNOWN if call.action.may_have_happened or self.was_tried else Effect.NONE
        is_proved = call.action.claimed or call.asked_approval or call.recorded or not self.was_tried
        may_pass = error.code in _PASSING or (call.plan is not None and call.plan.standing.pause is not None)
        return Effect.UNKNOWN if error.effect is Effect.NONE and may_pass and not is_proved else error.effect


class Steps:
    def __init__(self, runner: Runner, table: Table, script: Call, journal: Journal) -> None:
        self._runner, self._table, self._script, self._journal = runner, table, script, journal
        self._unanswered: deque[Step] = deque()
        self._identical: dict[str, list[Step | None]] = {}  # who holds each key of an action, by its fingerprint
        self._asked: Counter[tuple[str, str]] = Counter()
        self._count = self._bytes = 0
        # Those that the code names as such, and then those of its calls' parameters and results.
        script.secrets = list(script.secret_names.params.values_in(named_texts_in(script.params["code"])))
        self._secrets = set(script.secrets)
        self._made_from: dict[str, str] = {}
        self.actions: list[Step] = []
        self.failures: dict[str, Stop] = {}  # by the text that the script was given
        self.caveats: dict[str, bool] = {}  # what results said of themselves, and whether they were degraded
        self.read_again = self.is_degraded = False
        self._is_catching_up = False
        script.made_from, script.progress = self._made_from, {"actions": []}

    @property
    def waiting(self) -> Step | None:
        return self._unanswered[0] if self._unanswered else None

    def ask(self, function: str, args: list[Json], kwargs: JsonObject, line: int, size: int) -> None:
        self._count, self._bytes = self._count + 1, self._bytes + size
        if self._count > MAX_SCRIPT_CALLS or self._bytes > MAX_SENT_BYTES:
            message = f"A script makes at most {MAX_SCRIPT_CALLS:,} calls, with {MAX_SENT_BYTES >> 20} MiB in all."
            raise Stop(Failure(Code.TOO_LARGE, message, "Do less in one script."), line)
        if (named := _named(function, args, kwargs)) is None:
            raise Stop(Failure(SCRIPT_ERROR, f"{function} was given the wrong arguments.", _USAGE), line)
        self._unanswered.append(Step(line, function, *named))

    async def answer(self) -> Json:
        for position in range(min(CALLS_AT_ONCE, len(self._unanswered))):
            if self._unanswered[position].task is None:
                self._start(self._unanswered[position])
        step = self._unanswered[0]
        assert step.task is not None
        answer = await asyncio.shield(step.task)
        if isinstance(answer, Stop):
            raise answer
        self._unanswered.popleft()
        step.task = None
        if step.call:
            self._is_catching_up = step.is_replayed or step.call.recorded is not None
        if self._journal.is_open and step.call and step.effect is Effect.NONE and not step.call.recorded:
            self._journal.record(step.question, step.call, answer)
        if isinstance(answer, Result):
            return answer.data
        if step.is_action and step.effect is not Effect.APPLIED:
            holders = self._identical[step.fingerprint]
            holders[holders.index(step)] = None
        text = f"{answer.code}: {answer.message}"
        self.failures[text] = Stop(answer, step.line)
        raise Raised(text)

    async def sleep(self, seconds: float) -> None:
        """A resumed script that paused between its actions again would never get further than before."""
        await asyncio.sleep(0 if self._is_catching_up else seconds)

    async def finish(self, *, cut_short: bool) -> Stop | None:
        """Waits for the calls that are under way. Returns what is wrong if a call that nobody awaited was not made."""
        running = [(step, step.task) for step in self._unanswered if step.task]
        for step, task in running:
            if cut_short and not (step.is_action and step.call and step.call.action.may_have_happened):
                if step.call:
                    step.call.caller = Caller(abandoned=True)
                task.cancel()
        if running:
            await asyncio.wait([task for _, task in running])
        for step in self._unanswered:
            if step.task is None:
                message = f"The script ended before its call of {step.capability} was made."
                return Stop(Failure(SCRIPT_ERROR, message, "Put await before it."), step.line)
            if step.is_action and not step.task.cancelled() and not isinstance(answer := step.task.result(), Result):
                return answer if isinstance(answer, Stop) else Stop(answer, step.line)
        return None

    def secrets_among(self, value: Json) -> list[str]:
        """A script can pass a secret on under any name. A record that had to hide them all would show nothing."""
        text = dumps(value) if self._secrets else ""
        is_too_long = len(text) * len(self._secrets) > _MOST_SEARCHED
        return [secret for secret in self._secrets if is_too_long or dumps(secret)[1:-1] in text]

    def withhold_receipts(self) -> None:
        for step in self.actions:
            if step.call:
                step.call.caller = Caller(abandoned=True)

    def _start(self, step: Step) -> None:
        if step.function == SLEEP:
            step.task = asyncio.create_task(self._slept(float(step.params["seconds"])))
            return
        plan = self._table.plans.get(step.capability)
        step.is_action = step.function == "call" and plan is not None and plan.direct and plan.capability.is_action
        if step.is_action or self._journal.is_open:
            step.fingerprint = fingerprint(step.capability, step.params, {})
            self._asked[step.function, step.fingerprint] += 1
            step.question = f"{step.function} {step.fingerprint} {self._asked[step.function, step.fingerprint]}"
        earlier = []
        if plan and step.is_action:
            step.brief_params = _brief(plan.parameters.secrets.unchecked.masked(step.params))
            holders = self._identical.setdefault(step.fingerprint, [])
            earlier = [(each, each.task) for each in holders if each]
            if None not in holders:
                holders.append(None)
            holders[occurrence := holders.index(None)] = step
            step.key = self._journal.key_of(step.fingerprint, occurrence)
            self.actions.append(step)
            self._journal.commit()
        step.task = asyncio.create_task(self._make(step, earlier))

    async def _slept(self, seconds: float) -> Result:
        await self.sleep(seconds)
        return Result(None)

    async def _make(
        self, step: Step, earlier: "list[tuple[Step, asyncio.Task[Result | Failure | Stop] | None]]"
    ) -> Result | Failure | Stop:
        if step.capability == RUN:
            return Stop(invalid_params("A script cannot run a script."), step.line)
        try:
            if self._script.is_unwanted:
                raise caller_has_gone()
            if step.is_action:
                step.was_tried = await self._journal.before_action(step.capability, step.key)
        except Failure as failure:
            return Stop(failure, step.line)
        for twin, task in earlier:
            if task:
                await asyncio.wait([task])
            if twin.call:
                twin.call.heard_with = None  # the script has heard, and means one more
        try:
            return await self._result(step)
        except Failure as failure:
            # An approval is given for the same call, so the script must come to that call again.
            stops = failure.code in (Code.APPROVAL_REQUIRED, Code.CALLER_GONE)
            return Stop(failure, step.line) if stops else failure

    async def _result(self, step: Step) -> Result:
        script = self._script
        call = step.call = self._child(
            step.capability,
            step.params,
            idempotency_key=step.key,
            derived_key=True,
            repeat=script.request.repeat,
            only_if_query=step.function == "call" and not step.is_action,
            all_pages=step.function == "pages",
        )
        call.notes["line"], call.recorded = step.line, self._journal.recorded(step.question)
        call.secrets = self.secrets_among(step.params)
        if step.is_action:
            call.heard_with = script
            script.progress["actions"].append(step.described() | {"effect": "unknown"})
            if not script.action.may_have_happened:
                script.action.move(Move.SEND)
        try:
            result = await self._finished(step, call)
        except BaseException as error:
            if step.is_action and step.effect is Effect.NONE:
                step.effect = step.effect_of(error)
            raise
        finally:
            self._secrets.update(secrets_of(call))
            self.read_again |= call.recorded is not None
        self._secrets.update(secrets_in(call.plan, result.data, ()))
        self._made_from.update(call.made_from)
        if call.plan and call.plan.name not in self._made_from:
            self._made_from[call.plan.name] = policy_hash_of(call.plan)
        if step.is_action:
            step.effect, step.identifiers = Effect.APPLIED, _identifiers(result.data)
        self.is_degraded |= result.degraded
        caveat = result.summary.removeprefix(REPLAYED).removesuffix(UNHEARD).strip()
        if caveat and (result.degraded or not step.is_action):
            caveat = caveat.replace(result.more, "One page of several: use pages().") if result.more else caveat
            self.caveats[f"{step.capability}: {caveat}"] = result.degraded
        is_gathered = step.function == "pages" and call.recorded is None
        return replace(result, data=result.all_items()) if is_gathered else result

    async def _finished(self, step: Step, call: Call) -> Result:
        """A job, a workflow or a task is waited for."""
        result = await self._runner.nested(call, may_be_unfinished=True)
        while isinstance(result, Unfinished):
            if step.is_action:
                step.effect, step.identifiers = Effect.UNKNOWN, {"job": result.handle}
            if result.waits_for_user:
                advice = "Once they have answered, send exactly the same script again."
                raise replace(result.as_failure(), code=Code.APPROVAL_REQUIRED, suggestion=advice)
            if self._runner.draining or self._script.time_left <= 0:
                raise result.as_failure()
            result = await self._runner.nested(self._child(WAIT, {"job": result.handle}), may_be_unfinished=True)
        return result

    def _child(self, capability: str, params: JsonObject, **options: object) -> Call:
        script = self._script
        call = script.child(capability, params, timeout=0, **options)
        timeout = min(timeout_of(call.request, self._table.plans.get(capability)), max(script.time_left, 0.001))
        call.request = structs.replace(call.request, timeout=timeout)
        call.caller, call.end_user, call.in_script = script.caller, script.user.id if script.user else "", True
        return call


def _named(function: str, args: list[Json], kwargs: JsonObject) -> tuple[str, JsonObject] | None:
    """The capability and its parameters, which may also be given as keywords."""
    if function == SLEEP:
        return SLEEP, {"seconds": args[0]}
    if function == "fetch":
        return (FETCH, dict(zip(("ref", "path"), args, strict=False)) | kwargs) if len(args) <= 2 else None
    name = args[0] if args else kwargs.pop("name", None)
    params = (args[1] if len(args) > 1 else kwargs.pop("params", None)) or {}
    return (name, params | kwargs) if isinstance(name, str) and isinstance(params, dict) and len(args) <= 2 else None


def _brief(members: JsonObject) -> JsonObject:
    scalars = [(name, value) for name, value in members.items() if isinstance(value, str | int | Decimal)]
    return {
        name: f"{value[:_SHOWN_LENGTH]}…" if isinstance(value, str) and len(value) > _SHOWN_LENGTH else value
        for name, value in scalars[:_SHOWN_MEMBERS]
    }


def _identifiers(result: Json) -> JsonObject:
    return _brief({name: result[name] for name in _IDENTIFIERS if name in result}) if isinstance(result, dict) else {}
