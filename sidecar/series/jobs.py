"""Long jobs: submit, then wait until the job ends or the time is up. `reach.wait` goes on from there.

- The submission is an ordinary call, settled before the waiting starts. Nothing here sends it again.
- Once a job is submitted, no failure says that nothing happened.
- Each poll is a call of its own, under its own grant, limits and allowlist.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace

from agent_reach.catalog.model import Capability
from agent_reach.catalog.multistep import JobSpec
from agent_reach.common.built_ins import WAIT
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.core.policy.end_users import WITHHELD_FROM_ANOTHER, is_anothers, owned, unowned
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.templates import ABSENT, compile_value, placeholders_in
from sidecar.core import Core
from sidecar.credentials.end_users import EndUsers
from sidecar.events.callbacks import callbacks
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import BuiltIn, Plan
from sidecar.results.refs import terms_of
from sidecar.series.handles import Handles, Job
from sidecar.series.time_left import time_left
from sidecar.series.waiting import can_wait, still_running

_CAPABILITY = Capability(
    kind="query",
    description="Go on waiting for a job that an earlier call left running, by its handle, and get its result.",
    input={
        "type": "object",
        "properties": {"job": {"type": "string", "maxLength": 100, "description": "The job's handle."}},
        "required": ["job"],
    },
)
_DO_NOT_RESUBMIT = "Do not submit it again."


class Jobs:
    def __init__(self, core: Core, written: Callable[[Plan, Call], Awaitable[None]], end_users: EndUsers) -> None:
        self._core, self._written, self._end_users = core, written, end_users
        self._handles = Handles(core.link)
        self.other_handles: dict[str, Handler] = {}  # what waits for a handle such as "task-1f", by its first word
        self.built_in = BuiltIn(WAIT, _CAPABILITY, self._resume)

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        spec = plan.capability.job
        if spec is None:
            return inner

        async def handle(call: Call) -> Result:
            self._check_poll_is_granted(plan, spec)
            since = int(time.time())
            submitted = await inner(call)
            if spec.started_when and not spec.started_when.holds({"result": submitted.data}):
                return submitted
            params, since = _poll_params(spec, call, submitted.data), 0 if call.action.is_replayed else since
            job = Job(secrets.token_hex(8), plan.name, owned(terms_of(plan), call.end_user), params, since)
            keeping = self._core.work.spawn(self._handles.keep(job, call.request.context))
            if result := await self._wait(plan, spec, job, call):
                return result
            await asyncio.wait([keeping], timeout=call.remaining / 2)
            if keeping.done() and not keeping.result():
                message = "The job is running, but its handle could not be kept. The data is what submitting it gave."
                raise Failure(Code.IN_PROGRESS, message, _DO_NOT_RESUBMIT, effect=Effect.APPLIED, data=submitted.data)
            return _still_running(job, call, submitted.source)

        return handle

    def _check_poll_is_granted(self, plan: Plan, spec: JobSpec) -> None:
        if spec.follower.capability not in self._core.table.plans:
            message = f"{plan.name} submits a job, and this agent is not granted the capability that follows it."
            raise Failure(Code.NOT_ALLOWED, message, "Tell the operator. Nothing was sent.")

    async def _resume(self, call: Call) -> Result:
        if other := self.other_handles.get(call.params["job"].strip().partition("-")[0]):
            return await other(call)
        job = await self._handles.load(call.params["job"].strip(), call.request.context)
        if job is None:
            message = "job: no job has this handle. A handle is kept for up to a day."
            raise Failure(Code.INVALID_PARAMS, message, f"Check the handle. {_DO_NOT_RESUBMIT}")
        plan = self._core.table.look_up(job.capability, direct=False)
        plan.standing.check()
        if plan.capability.job is None or terms_of(plan) != unowned(job.terms):
            message = f"What this agent may see of {plan.name} has changed since the job was submitted."
            raise Failure(Code.NOT_ALLOWED, message, f"Tell the operator. {_DO_NOT_RESUBMIT}")
        await self._check_end_user(plan.capability.job, job, call)
        call.notes["waited_for"] = plan.name
        call.shown_as = plan if plan.direct else None
        return await self._wait(plan, plan.capability.job, job, call) or _still_running(job, call, "")

    async def _check_end_user(self, spec: JobSpec, job: Job, call: Call) -> None:
        """A poll that goes with the caller's own token leaves it to the upstream to say whose the job is."""
        end_users = self._end_users
        await end_users.check(call, job.capability, terms=job.terms)
        if is_anothers(job.terms, call.end_user) and not end_users.acts_for_users(spec.follower.capability):
            raise Failure(Code.NOT_ALLOWED, f"job: {WITHHELD_FROM_ANOTHER}", f"Tell the operator. {_DO_NOT_RESUBMIT}")

    async def _wait(self, plan: Plan, spec: JobSpec, job: Job, call: Call) -> Result | None:
        """The job's result, or None if the time ran out first."""
        try:
            if spec.poll is None:
                return await self._wait_for_callback(plan, spec, job, call)
            return await self._poll(plan, spec, job, call)
        finally:
            # What was cached while it ran is stale. A handle keeps no parameters, so its tags stand for any.
            write = call.child(plan.name, call.params if call.plan is plan else {})
            write.deadline = call.deadline
            await self._written(plan, write)

    async def _poll(self, plan: Plan, spec: JobSpec, job: Job, call: Call) -> Result | None:
        assert spec.poll is not None
        while can_wait(self._core, call):
            pause = spec.poll.every.seconds
            poll = call.child(spec.poll.capability, job.params, timeout=max(time_left(call), 0.001), fresh=True)
            try:
                state = await self._core.runner.nested(poll)
            except Failure as failure:
                if not failure.retryable:
                    raise _unreadable(job, failure) from None
                pause = max(pause, failure.retry_after)
            else:
                if (data := _allowed_result(plan, spec, state.data)) is not ABSENT:
                    return replace(state, data=data)
            if pause >= time_left(call):
                # A caller who is answered early calls again early, and so would poll faster than the catalog allows.
                pause = max(time_left(call), 0)
            await self._sleep(pause)
        return None

    async def _wait_for_callback(self, plan: Plan, spec: JobSpec, job: Job, call: Call) -> Result | None:
        listening = call.child(spec.follower.capability, job.params, timeout=time_left(call))
        async with aclosing(callbacks(self._core, listening, job.since)) as states:
            while True:
                try:
                    state = await anext(states, None)
                except Failure as failure:
                    raise _unreadable(job, failure) from None
                if state is None or (data := _allowed_result(plan, spec, state.data)) is not ABSENT:
                    return state and replace(state, data=data)

    async def _sleep(self, seconds: float) -> None:
        """In steps, so that a sidecar which is shutting down can hand out the handle."""
        while seconds > 0 and not self._core.runner.draining:
            await asyncio.sleep(min(seconds, 1))
            seconds -= 1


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


def _way_on(job: Job) -> str:
    return f'{_DO_NOT_RESUBMIT} Call {WAIT} with job "{job.handle}".'


def _unreadable(job: Job, failure: Failure) -> Failure:
    message = f"The job was submitted, but its state cannot be read. {failure}"
    advice = f"{_way_on(job)} If that fails too, tell the operator."
    return Failure(Code.UPSTREAM_ERROR, message, advice, effect=Effect.APPLIED, data={"job": job.handle})


def _still_running(job: Job, call: Call, source: str) -> Result:
    message, data = "The job was not seen to finish in time.", {"job": job.handle}
    running = Failure(Code.IN_PROGRESS, message, _way_on(job), effect=Effect.APPLIED, data=data)
    return still_running(call, running, source)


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
