"""Carries out one journal entry while this sidecar holds it. A task starts only once its cause is journaled."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from agent_reach.common import exact_json
from agent_reach.common.failure import Code
from agent_reach.core.policy.end_users import owner_in
from agent_reach.core.workflows.outcome import remaining_compensations, report_of
from agent_reach.core.workflows.progress import Progress, Task, fault_of
from agent_reach.core.workflows.records import (
    MAX_EVENT_BYTES,
    Compensation,
    Ended,
    Fault,
    Head,
    Note,
    decode_event,
    encode,
)
from agent_reach.v1 import workflows_pb2 as pb
from agent_reach.v1.sidecar_pb2 import Lineage
from sidecar.features.workflows.journal import note_for
from sidecar.features.workflows.steps import Services, StepRunner
from sidecar.link.link import always
from sidecar.pipeline.call import Call, Request
from sidecar.pipeline.caller import caller_has_gone
from sidecar.pipeline.runner import MAX_TIMEOUT

TRUSTED_FOR = 1.0  # how long after a write this sidecar takes it that the entry is still its own

_TOO_LARGE = Fault(Code.TOO_LARGE, f"The steps' results are over {MAX_EVENT_BYTES:,} bytes in all.", "Ask for less.")


class LostError(Exception):
    """Another sidecar holds the entry now, or a person has closed it."""


class Execution:
    """`caller` is the call that began it, unless it was adopted. With `in_doubt`, running tasks may have been sent."""

    def __init__(
        self,
        services: Services,
        entry_id: str,
        head: Head,
        events: Sequence[bytes],
        caller: Call | None,
        *,
        in_doubt: bool = False,
    ) -> None:
        self.id, self.progress = entry_id, Progress(head, map(decode_event, events))
        self.is_over = False
        self.news = asyncio.Event()  # it has stopped, or has asked a person
        self._services, self._journal, self._head = services, services.journal, head
        self._position, self._size = len(events), sum(map(len, events))
        self._in_doubt = set(self.progress.running) if in_doubt else set()
        self._confirmed = time.monotonic()
        # A caller that was answered before the entry had begun may have made its call again, and met nothing.
        self._withdrawn, self._caller = caller is not None and caller.answered, caller and caller.caller
        self.parent, self.undoer = self._stand_in(caller, _lineage_of(head)), self._stand_in(caller, None)
        self.parent.cost, self.parent.chosen_key = self.progress.cost, head.chosen_key
        if plan := services.table.plans.get(head.capability):
            # Neither the workflow's `max_cost` nor a sender's budget may stand in an undo's way.
            self.parent.plan, self.undoer.plan = plan, replace(plan, max_cost=None)

    async def run(self) -> None:
        """Raises `LostError`."""
        progress = self.progress
        if self._caller and self._head.steps:
            await self._services.stalls.catch_up(self._caller)
            self._withdrawn |= self._caller.has_gone
        await self._note(Note([Compensation(self._head.nonce, self._head.capability, unknown=True)], pending=True))
        await self._run_tasks()
        await self._note(Note(remaining_compensations(progress)))
        write = pb.WorkflowWrite(state=progress.state)
        if progress.state == "flagged":
            write.report_json, write.blocks_twins = exact_json.dumps(report_of(progress)), bool(self._head.steps)
        await self._write(write)
        self.is_over = True

    async def _run_tasks(self) -> None:
        started: dict[str, asyncio.Task[Ended]] = {}
        try:
            while self.progress.running:
                for name, task in self.progress.running.items():
                    if name not in started:
                        started[name] = asyncio.create_task(self._run_task(task))
                done, _ = await asyncio.wait(started.values(), return_when=asyncio.FIRST_COMPLETED)
                # Failures first, so that no step starts when one is known.
                for ended in sorted((each.result() for each in done), key=lambda ended: ended.fault is None):
                    del started[ended.task]
                    await self._record(ended)
        finally:
            for running in started.values():
                running.cancel()

    async def _run_task(self, task: Task) -> Ended:
        if self._withdrawn and not task.undoes:
            return Ended(task.name, time.time(), fault=fault_of(caller_has_gone()))
        parent = self.undoer if task.undoes else self.parent
        step = StepRunner(self._services, parent, task, self._ready, in_doubt=task.name in self._in_doubt)
        step.asked_a_person = self.news.set
        return await step.run()

    async def _ready(self) -> None:
        if self._services.runner.draining:  # what is sent now might be cut short, so it is left to the next sidecar
            await asyncio.Event().wait()
        while time.monotonic() - self._confirmed > TRUSTED_FOR:
            await self._write(pb.WorkflowWrite())

    async def _record(self, ended: Ended) -> None:
        event = encode(ended)
        if ended.result is not None and self._size + len(event) > MAX_EVENT_BYTES:
            ended.result, ended.fault = None, _TOO_LARGE
            event = encode(ended)
        await self._write(pb.WorkflowWrite(event=event))
        self._position, self._size = self._position + 1, self._size + len(event)
        self.progress.apply(decode_event(event))  # as a successor would read it

    async def _write(self, write: pb.WorkflowWrite) -> None:
        write.id, write.holder, write.position = self.id, self._journal.holder, self._position
        if not (await self._journal.link.retry(self._journal.stub.Write, write, goes_on=always)).held:
            raise LostError
        self._confirmed = time.monotonic()

    async def _note(self, note: Note) -> None:
        head = self._head
        if head.in_run:
            note.end_user = owner_in(head.access_label)
            request = note_for(head.run_id, head.context, head.nonce, note)
            await self._journal.link.retry(self._journal.stub.Note, request, goes_on=always)

    def _stand_in(self, caller: Call | None, lineage: Lineage | None) -> Call:
        """The parent of its calls. It has the parameters, so that the audit can hide their secrets in any step."""
        head = self._head
        request = Request(
            head.capability,
            head.params,
            head.run_id,
            head.context,
            repeat=head.repeat,
            user_token=caller.request.user_token if caller else "",
            credentials=caller.request.credentials if caller else {},
            user_request=caller.request.user_request if caller else "",
            lineage=lineage,
            run_budget=head.run_budget,
            guard=head.guard,
            can_confirm=caller is not None and caller.request.can_confirm,
        )
        call = Call(request, trace_id=head.trace_id, id=head.call_id, secrets=self.progress.secrets)
        call.user, call.end_user, call.key_owner = head.user, owner_in(head.access_label), head.key_owner
        call.is_cleared = caller is not None and caller.is_cleared
        # Without its caller's, a workflow that was taken over would drop out of its trace.
        call.traceparent = caller.traceparent if caller else call.as_parent
        return call


def _lineage_of(head: Head) -> Lineage | None:
    """Its senders' budgets and hop limit hold for each step, but not their deadline, which a workflow can outlive."""
    if not head.lineage:
        return None
    lineage = Lineage.FromString(head.lineage)
    lineage.time_left_ms = int(MAX_TIMEOUT * 1000)
    return lineage
