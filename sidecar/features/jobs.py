"""Long jobs: submit, then wait until the job ends or the time is up. `reach.wait` goes on from there.

- The submission is an ordinary call, settled before the waiting starts. Nothing here sends it again.
- Once a job is submitted, no failure says that nothing happened.
- Each poll is a call of its own, under its own grant, limits and allowlist.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial

import msgspec

from agent_reach.catalog.multistep import JobSpec
from agent_reach.common import exact_json
from agent_reach.common.background import Background
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.core.policy.end_users import (
    WITHHELD_FROM_ANOTHER,
    access_label_for,
    belongs_to_another,
    policy_hash_in,
    scoped,
)
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.templates import ABSENT, compile_value, placeholders_in
from agent_reach.v1 import results_pb2, results_pb2_grpc
from sidecar.features.credentials.end_users import EndUsers
from sidecar.features.events.filters import Callbacks
from sidecar.features.handles import Handles
from sidecar.features.results.refs import policy_hash_of
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Handler, Result, Unfinished
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.runner import Runner
from sidecar.pipeline.table import Table

_CALLBACK_PAUSE = 0.2
_DO_NOT_RESUBMIT = "Do not submit it again."


class Job(msgspec.Struct):
    handle: str
    capability: str  # that submitted it
    access_label: str = msgspec.field(name="terms")
    params: JsonObject  # that identify it upstream
    since: int  # the Unix time before which no callback of it can have come


class JobStore:
    """A job is stored under its call's context, so under another it does not exist."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._stub = results_pb2_grpc.ResultsStub(link.channel)

    async def keep(self, job: Job, context: Mapping[str, str]) -> bool:
        request = results_pb2.KeptResult(key=scoped(job.handle, context), content=exact_json.encode(job), is_job=True)
        try:
            await self._link.call(self._stub.Keep, request)
        except Failure:
            return False
        return True

    async def load(self, handle: str, context: Mapping[str, str]) -> Job | None:
        """Raises `Failure` if the control plane cannot be reached."""
        request = results_pb2.LoadResultRequest(key=scoped(handle, context), is_job=True)
        kept = await self._link.call(self._stub.Load, request)
        return msgspec.convert(exact_json.loads(kept.content), Job) if kept.content else None


class Jobs:
    def __init__(
        self,
        runner: Runner,
        table: Table,
        handles: Handles,
        store: JobStore,
        callbacks: Callbacks,
        written: Callable[[Plan, Call], Awaitable[None]],
        end_users: EndUsers,
        work: Background,
    ) -> None:
        self._runner, self._table, self._handles, self._store = runner, table, handles, store
        self._callbacks, self._written, self._end_users, self._work = callbacks, written, end_users, work
        handles.followers[""] = self._resume

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        spec = plan.capability.job
        if spec is None:
            return inner

        async def handle(call: Call) -> Result:
            self._check_poll_is_granted(plan, spec)
            since = int(time.time())
            submitted = await inner(call)
            if isinstance(submitted, Unfinished):  # a variant's own job, whose result would be the submission's
                raise submitted.as_failure()
            if spec.started_when and not spec.started_when.holds({"result": submitted.data}):
                return submitted
            params, since = _poll_params(spec, call, submitted.data), 0 if call.action.is_replayed else since
            job = Job(
                secrets.token_hex(8), plan.name, access_label_for(policy_hash_of(plan), call.end_user), params, since
            )
            storing = self._work.spawn(self._store.keep(job, call.request.context))
            if result := await self._wait(plan, spec, job, call):
                return result
            await asyncio.wait([storing], timeout=call.remaining / 2)
            if storing.done() and not storing.result():
                message = "The job is running, but its handle could not be kept. The data is what submitting it gave."
                raise Failure(Code.IN_PROGRESS, message, _DO_NOT_RESUBMIT, effect=Effect.APPLIED, data=submitted.data)
            return _still_running(job, submitted.source)

        return handle

    def _check_poll_is_granted(self, plan: Plan, spec: JobSpec) -> None:
        if spec.follower.capability not in self._table.plans:
            message = f"{plan.name} submits a job, and this agent is not granted the capability that follows it."
            raise Failure(Code.NOT_ALLOWED, message, "Tell the operator. Nothing was sent.")

    async def _resume(self, call: Call, handle: str) -> Result:
        job = await self._store.load(handle, call.request.context)
        if job is None:
            message = "job: no job has this handle. A handle is kept for up to a day."
            raise Failure(Code.INVALID_PARAMS, message, f"Check the handle. {_DO_NOT_RESUBMIT}")
        plan = self._table.look_up(job.capability, direct=False)
        plan.standing.check()
        if plan.capability.job is None or policy_hash_of(plan) != policy_hash_in(job.access_label):
            message = f"What this agent may see of {plan.name} has changed since the job was submitted."
            raise Failure(Code.NOT_ALLOWED, message, f"Tell the operator. {_DO_NOT_RESUBMIT}")
        await self._check_end_user(plan.capability.job, job, call)
        call.notes["waited_for"], call.waited_for = plan.name, plan
        call.waited_for, call.shown_as = plan, plan if plan.direct else None
        return await self._wait(plan, plan.capability.job, job, call) or _still_running(job)

    async def _check_end_user(self, spec: JobSpec, job: Job, call: Call) -> None:
        """A poll that goes with the caller's own token leaves it to the upstream to say whose the job is."""
        end_users = self._end_users
        await end_users.check(call, job.capability, access_label=job.access_label)
        if belongs_to_another(job.access_label, call.end_user) and not end_users.acts_for_users(
            spec.follower.capability
        ):
            raise Failure(Code.NOT_ALLOWED, f"job: {WITHHELD_FROM_ANOTHER}", f"Tell the operator. {_DO_NOT_RESUBMIT}")

    async def _wait(self, plan: Plan, spec: JobSpec, job: Job, call: Call) -> Result | None:
        """The job's result, or None if the time ran out first."""
        try:
            if spec.poll is None:
                return await self._handles.wait(call, self._listener(plan, spec, job, call))
            return await self._handles.wait(call, partial(self._poll, plan, spec, job, call))
        finally:
            # What was cached while it ran is stale. A handle keeps no parameters, so its tags stand for any.
            write = call.child(plan.name, call.params if call.plan is plan else {})
            write.deadline = call.deadline
            await self._written(plan, write)

    async def _poll(self, plan: Plan, spec: JobSpec, job: Job, call: Call) -> Result | None:
        assert spec.poll is not None
        pause = spec.poll.every.seconds
        poll = call.child(spec.poll.capability, job.params, timeout=max(call.time_left, 0.001), fresh=True)
        try:
            state = await self._runner.nested(poll)
        except Failure as failure:
            if not failure.retryable:
                raise _unreadable(job, failure) from None
            pause = max(pause, failure.retry_after)
        else:
            if (data := _allowed_result(plan, spec, state.data)) is not ABSENT:
                return replace(state, data=data)
        # Even if no poll follows: a caller who is answered early calls again early, and so would poll too fast.
        await self._handles.pause(call, pause)
        return None

    def _listener(self, plan: Plan, spec: JobSpec, job: Job, call: Call) -> Callable[[], Awaitable[Result | None]]:
        listening, cursor = call.child(spec.follower.capability, job.params), ""

        async def look() -> Result | None:
            nonlocal cursor
            try:
                states, cursor = await self._callbacks.after(cursor, listening, job.since, call.time_left)
            except Failure as failure:
                if not failure.retryable:
                    raise _unreadable(job, failure) from None
                await self._handles.pause(call, _CALLBACK_PAUSE)
                return None
            for state in states:
                if isinstance(state, Failure):
                    raise _unreadable(job, state)
                if (data := _allowed_result(plan, spec, state.data)) is not ABSENT:
                    return replace(state, data=data)
            return None

        return look


def _poll_params(spec: JobSpec, call: Call, submitted: Json) -> JsonObject:
    scope = {**call.scope(), "result": submitted}
    for placeholder in placeholders_in(spec.follower.params):
        if (spec.callback or placeholder.root == "result") and placeholder.look_up(scope) in (ABSENT, None):
            message = f"The job was submitted, but cannot be followed, because there is no {placeholder.name}."
            advice = f"Tell the operator. {_DO_NOT_RESUBMIT}"
            raise Failure(Code.SCHEMA_UNSAFE, message, advice, effect=Effect.APPLIED, data=submitted)
    try:
        return dict(compile_value(spec.follower.params)(scope))
    except Failure as failure:
        message = f"The job was submitted, but cannot be followed. {failure.message}"
        raise Failure(failure.code, message, _DO_NOT_RESUBMIT, effect=Effect.APPLIED, data=submitted) from None


def _allowed_result(plan: Plan, spec: JobSpec, state: Json) -> Json:
    """The submitting capability's allowlist holds for how its job ends, too."""
    try:
        data = result_of(spec, state)
    except Failure as failure:
        OutputFilter(plan.capability).failure(failure)
        raise
    return data if data is ABSENT else OutputFilter(plan.capability).result(data)


def _unreadable(job: Job, failure: Failure) -> Failure:
    message = f"The job was submitted, but its state cannot be read. {failure}"
    advice = f"{_still_running(job).advice} If that fails too, tell the operator."
    return Failure(Code.UPSTREAM_ERROR, message, advice, effect=Effect.APPLIED, data={"job": job.handle})


def _still_running(job: Job, source: str = "") -> Unfinished:
    return Unfinished.of("The job was not seen to finish in time.", _DO_NOT_RESUBMIT, job.handle, source)


def result_of(spec: JobSpec, state: Json) -> Json:
    """The job's result, or `ABSENT` while it runs. Raises `Failure` if it ended without one."""
    facts = {"result": state}
    if spec.failed_when and spec.failed_when.holds(facts):
        advice = "A part of it may have been carried out. Find the cause before submitting it again."
        raise Failure(
            Code.UPSTREAM_ERROR, "The job was accepted, and then failed.", advice, effect=Effect.APPLIED, data=state
        )
    if not spec.done_when.holds(facts):
        return ABSENT
    try:
        return spec.extract.search(facts) if spec.extract else state
    except ValueError as error:
        message = f"The job is done, but its result has an unexpected shape: {error}."
        raise Failure(Code.SCHEMA_UNSAFE, message, "Tell the operator.", effect=Effect.APPLIED) from None
