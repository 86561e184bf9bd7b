"""Hands tasks to other agents, and follows them.

A hand-off is an action, claimed under its key. One that outlasts its call is settled as applied, with its handle as
the outcome, so that handing it off again waits for the same task. From then on, the control plane's record of the task
keeps an identical one from running.
"""

import secrets
import time
from contextlib import suppress
from dataclasses import replace

from agent_reach.catalog.model import Capability
from agent_reach.common import exact_json
from agent_reach.common.built_ins import CANCEL, WAIT
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Code, Effect, Failure, invalid_params, outcome_unknown
from agent_reach.common.params.reading import fingerprint
from agent_reach.common.params.schemas import Schema
from agent_reach.common.params.secrets import SecretParams
from agent_reach.common.providers import DEFAULT_DEADLINE, TERMS, Terms, data_of, result_of
from agent_reach.connectors.base import Attempt
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.replies.reply import Reply
from agent_reach.v1 import relay_pb2 as pb
from agent_reach.v1.provide_pb2 import Answer
from agent_reach.v1.relay_pb2_grpc import TasksStub
from sidecar.features.handles import Handles
from sidecar.features.providers.functions import invocation_of
from sidecar.link.link import RPC_TIMEOUT, Link
from sidecar.pipeline.call import Call, Handler, HandOff, Result, Unfinished
from sidecar.pipeline.plan import BuiltIn, Plan
from sidecar.pipeline.table import Table

HANDLE = "task"
_CANCEL = Capability(
    kind="action",
    description="Ask the agent that is running a task to stop, by the task's handle.",
    input={"type": "object", "properties": {"job": {"type": "string", "maxLength": 100}}, "required": ["job"]},
)
_REPLACED = "The instance that had this run's earlier tasks was replaced, so what it remembered is gone."


def task_of(plan: Plan) -> JsonObject | None:
    provided = plan.upstream and plan.upstream.spec.kind == "provider"
    return plan.capability.request.get("task") if provided else None


class Tasks:
    def __init__(self, link: Link, table: Table, handles: Handles) -> None:
        self._link, self._table, self._handles = link, table, handles
        self._stub = TasksStub(link.channel)
        self.built_in = BuiltIn(CANCEL, _CANCEL, self._cancel)
        handles.followers[HANDLE] = self._wait

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        if task_of(plan) is None:
            return inner
        output_filter = OutputFilter(plan.capability)

        async def wait_again(call: Call, handle: str, at_once: bool) -> Result:
            """This stage is outside the output filter."""
            try:
                result = await self._wait(call, handle, at_once)
            except Failure as failure:
                output_filter.redact_failure(failure)
                raise
            allowed = output_filter.result(result.data)
            return replace(result, data=allowed | {"job": handle} if isinstance(result, Unfinished) else allowed)

        async def handle(call: Call) -> Result:
            hand_off = call.hand_off = _set_aside(call)
            result = await inner(call)
            if isinstance(result, Unfinished):
                return await wait_again(call, result.handle, hand_off.background) if call.action.is_replayed else result
            return _noting_lost_state(plan, result) if hand_off.replaced else result

        return handle

    async def send(self, call: Call, attempt: Attempt) -> Reply | Unfinished:
        assert call.hand_off is not None
        request = _request_for(call, call.hand_off)
        task_id = request.invocation.id
        call.notes["task"] = f"{HANDLE}-{task_id}"
        try:
            task = await self._link.call(self._stub.Hand, request, attempt.timeout)
        except Failure:
            task = await self._abandon(call, task_id)
        if not request.background:
            task = await self._until_ended(call, task_id, task)
        call.hand_off.replaced = task.replaced
        result = self._result(call, task_id, task)
        return result if isinstance(result, Unfinished) else Reply(result.data)

    async def _wait(self, call: Call, handle: str, at_once: bool = False) -> Result:
        task_id = _id_in(handle)
        task = await self._link.retry(self._stub.Follow, pb.FollowRequest(id=task_id, context=call.request.context))
        plan = self._table.look_up(task.capability, direct=False) if task.capability else None
        if not at_once:
            task = await self._until_ended(call, task_id, task)
        call.notes["waited_for"], call.waited_for = task.capability, plan
        try:
            result = self._result(call, task_id, task)
        except Failure as failure:
            if failure.effect is Effect.UNKNOWN:
                raise replace(outcome_unknown(failure.message), data=failure.data) from None
            raise
        has_ended = not isinstance(result, Unfinished)
        return _noting_lost_state(plan, result) if plan and task.replaced and has_ended else result

    async def _until_ended(self, call: Call, task_id: str, task: pb.Task) -> pb.Task:
        """If the time runs out first, this is what was last known."""

        async def look() -> pb.Task | None:
            nonlocal task
            with suppress(Failure):
                task = await self._follow(call, task_id)
            return None if task.answer.kind == Answer.KIND_RUNNING else task

        if task.answer.kind == Answer.KIND_RUNNING:
            await self._handles.wait(call, look)
        return task

    async def _cancel(self, call: Call) -> Result:
        request = pb.FollowRequest(id=_id_in(call.params["job"]), context=call.request.context, cancel=True)
        task = await self._link.retry(self._stub.Follow, request)
        if task.answer.kind == Answer.KIND_DENIED:
            result_of(CANCEL, task.answer)
        running = task.answer.kind == Answer.KIND_RUNNING
        summary = "The receiver is being asked to stop." if running else "The task had already ended."
        return Result({"stopping": running}, summary=f"{summary} {WAIT} says how it ends.")

    async def _abandon(self, call: Call, task_id: str) -> pb.Task:
        """Learns what became of a hand-off whose reply was lost, and keeps it from beginning if it has not."""
        try:
            return await self._follow(call, task_id, abandon=True)
        except Failure as failure:
            return pb.Task(answer=Answer(kind=Answer.KIND_LOST, message=failure.message))

    async def _follow(self, call: Call, task_id: str, *, abandon: bool = False) -> pb.Task:
        def request() -> pb.FollowRequest:
            wait_ms = 0 if abandon else max(int(call.time_left * 1000), 0)
            return pb.FollowRequest(id=task_id, context=call.request.context, wait_ms=wait_ms, abandon=abandon)

        return await self._link.retry(
            self._stub.Follow,
            request,
            timeout=lambda: min(max(call.time_left, 0), RPC_TIMEOUT) + 0.1,
            goes_on=lambda _: self._handles.can_wait(call),
        )

    def _result(self, call: Call, task_id: str, task: pb.Task) -> Result:
        name, handle = task.capability or call.request.capability, f"{HANDLE}-{task_id}"
        agreement = exact_json.loads(task.terms_json or "{}")
        if agreement:
            call.notes["agreement"], call.notes["instance"] = agreement, task.instance
        if task.replaced:
            call.notes["replaced"] = True
        if task.answer.kind == Answer.KIND_RUNNING:
            progress = data_of(name, task.answer)
            return Unfinished.of("The task is still running.", "Do not send it again.", handle, progress=progress)
        try:
            result = result_of(name, task.answer)
        except Failure as failure:
            if task.answer.kind == Answer.KIND_FAILED:  # the receiver has said how it ended, so that is no unknown
                failure.effect, failure.suggestion = Effect.APPLIED, "A part of it may have been carried out."
            if task.answer.kind == Answer.KIND_LOST:
                failure.data = {"job": handle}  # a late answer is kept under it
            raise
        plan = self._table.plans.get(name)
        for schema in (((plan and task_of(plan)) or {}).get("output"), agreement["output"]):
            _check(name, schema, result)
        return Result(result)


def _request_for(call: Call, hand_off: HandOff) -> pb.HandRequest:
    params = dict(call.params)
    stated = params.pop(TERMS, {})
    task = invocation_of(call, params)
    task.id = secrets.token_hex(16)
    if call.request.lineage:
        task.lineage.time_left_ms = max(
            int(call.request.lineage.time_left_ms - (time.monotonic() - call.started) * 1000), 1
        )
    if hops := stated.get("max_hops"):
        task.lineage.max_hops = min(len(task.lineage.hops) + int(hops), task.lineage.max_hops or 2**16)
    terms = Terms(
        goal=stated.get("goal", ""),
        criteria=stated.get("criteria", ()),
        output=stated.get("output", {}),
        deadline=float(stated.get("deadline", DEFAULT_DEADLINE)),
    )
    try:
        if terms.output:
            Schema(terms.output)
    except ValueError as error:
        raise invalid_params(f"terms.output: {error}") from None
    task.terms_json = exact_json.dumps(terms)
    wait_ms = max(int(call.time_left * 1000), 0)
    is_idempotent = call.plan and call.plan.capability.idempotent
    return pb.HandRequest(
        invocation=task,
        confirm=hand_off.confirm,
        wait_ms=wait_ms,
        background=hand_off.background,
        fingerprint="" if is_idempotent else fingerprint(call.request.capability, call.params, call.request.context),
        repeat=call.request.repeat,
    )


def _set_aside(call: Call) -> HandOff:
    """Moves what says only how to hand it off out of the parameters, so that the claim takes it for the same task."""
    terms = dict(call.params.get(TERMS, {}))
    options = {key: terms.pop(key) for key in ("confirm", "background") if key in terms}
    for key, value in options.items():
        call.notes[key] = value
    call.params = {name: value for name, value in {**call.params, TERMS: terms}.items() if name != TERMS or terms}
    return HandOff(**options)


def _id_in(handle: str) -> str:
    return handle.strip().removeprefix(f"{HANDLE}-")


def _check(name: str, schema: JsonObject | None, result: Json) -> None:
    try:
        complaints = Schema(schema).complaints(result, SecretParams(), "result") if schema else []
    except ValueError as error:  # restated by the receiver
        complaints = [str(error)]
    if complaints:
        message = f"{name} ran, but its result does not meet the agreed schema. {'. '.join(complaints)}."
        raise Failure(Code.SCHEMA_UNSAFE, message, "Do not rely on it. Tell a person.", effect=Effect.APPLIED)


def _noting_lost_state(plan: Plan, result: Result) -> Result:
    if (task_of(plan) or {}).get("stateful"):
        return replace(result, degraded=True, summary=_REPLACED)
    return result
