"""Makes the call of one step or undo, and waits for whatever it needs: an approval, a job, its turn.

A task's key follows from its name, so making its call again, here or after a crash, never repeats its action. But a
refusal proves nothing about an earlier call unless it came from the claim or from behind it. Until then, a task that
another sidecar may have begun is in doubt, and can end only as done or as unknown.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from msgspec.structs import replace

from agent_reach.common.built_ins import WAIT, WAIT_FOR_APPROVAL
from agent_reach.common.exact_json import digest
from agent_reach.common.failure import Code, Effect, Failure, outcome_unknown
from agent_reach.core.actions.attempts import attempt_of
from agent_reach.core.workflows.progress import Task, fault_of
from agent_reach.core.workflows.records import Compensation, Ended
from sidecar.features.audit.records import secrets_in
from sidecar.features.workflows.journal import Journal
from sidecar.features.workflows.undos import compensation_for
from sidecar.pipeline.call import Call, Result, Unfinished
from sidecar.pipeline.caller import Stalls
from sidecar.pipeline.runner import Runner
from sidecar.pipeline.table import Table

WAIT_TIMEOUT = 30.0  # for a rate limit, or for an identical action that is running
WAIT_AT_A_TIME = 60.0
CLAIMS_LAST = 23 * 3600  # with an hour to spare for clocks that differ


class Services(NamedTuple):
    """What carrying out a workflow takes."""

    runner: Runner
    table: Table
    journal: Journal
    stalls: Stalls


class StepRunner:
    """`parent` stands for the workflow. `ready` returns once this sidecar may send."""

    def __init__(
        self, services: Services, parent: Call, task: Task, ready: Callable[[], Awaitable[None]], *, in_doubt: bool
    ) -> None:
        self._runner, self._table, self._link = services.runner, services.table, services.journal.link
        self._parent, self._task, self._ready = parent, task, ready
        plan = self._table.plans.get(task.capability)
        self._plan = plan
        self._is_action = plan is None or plan.capability.is_action
        self._is_workflow = plan is not None and bool(plan.capability.steps)
        self._in_doubt = (in_doubt or task.in_doubt) and self._is_action
        self._claimant: Call | None = None  # the last call that took a claim, or met one
        self._job = ""
        self._compensations: list[Compensation] = []
        self._replayed = self._workflow_ended = False  # of the last call
        self._cost = 0
        self._secrets: Collection[str] = ()
        self._give_up = time.monotonic() + WAIT_TIMEOUT
        self.asked_a_person: Callable[[], None] = lambda: None

    async def run(self) -> Ended:
        while True:
            await self._ready()
            try:
                result = await self._call()
            except Failure as failure:
                if not await self._waited(failure):
                    return self._ended(failure)
            else:
                if not isinstance(result, Unfinished):
                    return self._ended(result)
                self._job = result.handle

    async def _call(self) -> Result:
        task, self._replayed, self._workflow_ended = self._task, False, False
        if self._in_doubt and time.time() - task.since > CLAIMS_LAST:
            raise outcome_unknown("Its sidecar stopped too long ago to tell.")
        if self._job:
            call = self._parent.child(WAIT, {"job": self._job}, timeout=WAIT_AT_A_TIME)
        else:
            if not (task.undoes or self._in_doubt):
                self._check_workflow_stands()
            call = self._parent.child(
                task.capability,
                task.params,
                timeout=0,
                idempotency_key=digest(task.name) if self._is_action else "",
                derived_key=True,
                repeat=self._parent.request.repeat,
                fresh=task.again and not self._is_action,
            )
            call.notes["undo" if task.undoes else "step"] = task.undoes.capability if task.undoes else task.step
        call.compensations, call.is_undo = self._compensations, task.undoes is not None
        call.secrets = task.undoes.secrets if task.undoes else ()
        try:
            return await self._runner.nested(call, may_be_unfinished=True)
        finally:
            self._cost, self._secrets = self._cost + call.cost, call.secrets
            self._replayed, self._workflow_ended = call.action.is_replayed, call.workflow_ended
            if call.action.claim:
                self._claimant = call
            if call.action.claimed or call.asked_approval:
                self._in_doubt = False

    def _check_workflow_stands(self) -> None:
        plan = self._table.look_up(self._parent.request.capability, direct=False)
        if plan.standing.pause:
            raise plan.standing.pause.refusal()

    async def _waited(self, failure: Failure) -> bool:
        """Whether it is worth calling again, once it is."""
        data = failure.data if isinstance(failure.data, dict) else {}
        if failure.code == Code.APPROVAL_REQUIRED and "approval_id" in data:
            return await self._decided(data["approval_id"], failure)
        pause = max(failure.retry_after, 0.1)
        if self._is_pending(failure):
            self._give_up = time.monotonic() + WAIT_TIMEOUT
        elif not _is_early(failure) or time.monotonic() + pause > self._give_up:
            return False
        await asyncio.sleep(pause)
        return True

    def _is_pending(self, failure: Failure) -> bool:
        """An earlier call with this key is running, a job is, or the control plane is away."""
        if not failure.retryable or self._workflow_ended:
            return False
        return failure.code == Code.IN_PROGRESS or bool(self._job) or not self._link.connected

    async def _decided(self, approval: str, failure: Failure) -> bool:
        self.asked_a_person()
        state = "pending"
        while state == "pending":
            await self._ready()
            try:
                waiting = self._parent.child(WAIT_FOR_APPROVAL, {"id": approval}, timeout=WAIT_AT_A_TIME)
                state = (await self._runner.nested(waiting)).data["state"]
            except Failure:
                await asyncio.sleep(1)
        self._give_up = time.monotonic() + WAIT_TIMEOUT
        failure.message, failure.suggestion = "Nobody approved it in time.", "Ask a person before calling again."
        return state != "expired"

    def _ended(self, answer: Result | Failure) -> Ended:
        ended = Ended(self._task.name, time.time(), compensations=self._compensations_left(answer), cost=self._cost)
        if isinstance(answer, Failure):
            ended.fault = fault_of(answer)
        elif self._task.undoes is None:
            ended.result, ended.degraded, ended.one_page = answer.data, answer.degraded, bool(answer.more)
            ended.replayed = self._replayed and not self._in_doubt
            ended.secrets = secrets_in(self._plan, answer.data, self._secrets)
        return ended

    def _compensations_left(self, answer: Result | Failure) -> list[Compensation]:
        if self._replayed and not self._in_doubt:
            return []  # another call carried it out, so it is not this workflow's to undo
        if self._compensations or not self._is_action or self._workflow_ended:
            return self._compensations
        effect = answer.effect if isinstance(answer, Failure) else Effect.APPLIED
        if isinstance(answer, Failure) and answer.code == Code.IN_PROGRESS and effect is Effect.UNKNOWN:
            effect = Effect.NONE  # an identical action is in the way
        if effect is Effect.NONE and not (self._in_doubt or self._job):
            return []
        is_lost = isinstance(answer, Failure) and answer.code == Code.OUTCOME_UNKNOWN
        unknown = self._is_workflow or is_lost or (effect is not Effect.APPLIED and not self._job)
        compensation = Compensation(digest(self._task.name), self._task.capability, unknown=unknown)
        return [self._awaiting_settlement(compensation) if is_lost else compensation]

    def _awaiting_settlement(self, compensation: Compensation) -> Compensation:
        """Adds the attempt that is unknown, and the undo that is due should it turn out to have happened."""
        call, plan = self._claimant, self._plan
        if call is None or call.action.claim is None:
            return compensation
        is_own = call.action.claimed or self._in_doubt
        if is_own and plan and plan.capability.undo and not plan.capability.fallback:
            compensation = compensation_for(plan, plan.capability.undo, call, None)
        return replace(compensation, unknown=True, attempt=attempt_of(*call.action.claim))


def _is_early(failure: Failure) -> bool:
    if failure.code == Code.IN_PROGRESS:
        return failure.effect is not Effect.APPLIED
    is_ours = failure.code in (Code.RATE_LIMITED, Code.OVERLOADED, Code.UNAVAILABLE)
    return is_ours and failure.retryable and failure.effect is Effect.NONE
