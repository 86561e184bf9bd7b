"""Waits for a journal entry, on any sidecar, and turns it into a call's answer."""

import asyncio
import contextlib
import time
from dataclasses import replace

from agent_reach.common.background import Background
from agent_reach.common.exact_json import digest
from agent_reach.common.failure import Code, Effect, Failure, unavailable
from agent_reach.core.policy.end_users import WITHHELD_FROM_ANOTHER, belongs_to_another, policy_hash_in
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.core.workflows.outcome import failure_of, output_of, remaining_compensations, report_of, summary_of
from agent_reach.core.workflows.progress import Progress
from agent_reach.core.workflows.records import decode_event, decode_head
from agent_reach.v1 import workflows_pb2 as pb
from sidecar.features.actions.confirmations import Awaited
from sidecar.features.handles import Handles
from sidecar.features.results.refs import policy_hash_of
from sidecar.features.workflows.engine import Engine
from sidecar.features.workflows.execution import Execution
from sidecar.features.workflows.journal import Journal
from sidecar.pipeline.call import Call, Result, Unfinished
from sidecar.pipeline.table import Table

POLL_INTERVAL = 0.1
RECEIPT_DELAY = 0.1  # so that the answer has reached the caller first
MAX_ATTEMPTS_SHOWN = 100


class Answers:
    def __init__(self, table: Table, handles: Handles, journal: Journal, engine: Engine, work: Background) -> None:
        self._table, self._handles, self._journal, self._engine, self._work = table, handles, journal, engine, work
        self._awaited = Awaited(journal.link, table)

    async def first(self, call: Call, execution: Execution) -> Result:
        """For the call that began it, which does not wait for a person."""

        question = ""

        async def look() -> bool | None:
            nonlocal question
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(call.time_left, 1)):
                    await execution.news.wait()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(call.time_left):
                    question = "" if execution.is_over else await self._awaited.news_for(call)
            return bool(question) or execution.news.is_set() or None

        self._engine.attended.add(execution.id)
        try:
            await self._handles.wait(call, look)
        finally:
            self._engine.attended.discard(execution.id)
            for made_for in (execution.parent, execution.undoer):
                call.cost += made_for.cost
                call.nested_cost += made_for.cost
                call.attempts += made_for.attempts[:MAX_ATTEMPTS_SHOWN]
        if not execution.is_over:
            return _unfinished(execution.id, question)
        if execution.progress.state == "failed":  # and all that it did has been undone
            call.action.move(Effect.NONE)
        self._hand_over(call, execution.id, execution.progress)
        return _result_of(execution.progress)

    async def read(self, entry_id: str) -> pb.JournalEntry:
        return await self._journal.link.retry(self._journal.stub.Read, pb.ReadWorkflowRequest(id=entry_id))

    async def later(self, call: Call, entry_id: str, entry: pb.JournalEntry) -> Result:
        """For any other call. `entry` has just been read."""
        call.notes["workflow"], head, pause = entry_id, decode_head(entry.head), POLL_INTERVAL

        async def look() -> pb.JournalEntry | str | None:
            nonlocal pause
            with contextlib.suppress(TimeoutError, Failure):
                async with asyncio.timeout(call.time_left):
                    await asyncio.sleep(pause := min(pause * 1.1, 1))
                    return _if_over(await self.read(entry_id)) or await self._awaited.news_for(call) or None
            return None

        over: pb.JournalEntry | str | None = _if_over(entry)
        over = over or await self._handles.wait(call, look)
        if not isinstance(over, pb.JournalEntry):
            return _unfinished(entry_id, over or "")
        entry = over
        if decode_head(entry.head).nonce != head.nonce:
            raise unavailable("It failed and changed nothing, and a later call has taken its key.")
        progress = Progress(head, map(decode_event, entry.events))
        if entry.state == "closed":
            message = "A person has closed it, and has dealt with whatever it left."
            report = None if belongs_to_another(head.access_label, call.end_user) else report_of(progress)
            raise Failure(Code.OUTCOME_UNKNOWN, message, "Ask them.", effect=Effect.UNKNOWN, data=report)
        self._table.look_up(head.capability, direct=False)  # or nobody has heard it
        self._hand_over(call, entry_id, progress)
        return self._filtered(call, progress)

    def of_another(self, call: Call, entry: pb.JournalEntry) -> Result | Failure:
        """The outcome of an entry that is over, for a call that is only shown it. It stays unheard."""
        progress = Progress(decode_head(entry.head), map(decode_event, entry.events))
        self._learn_secrets(call, progress)
        try:
            return self._filtered(call, progress)
        except Failure as failure:
            return failure

    def _filtered(self, call: Call, progress: Progress) -> Result:
        head = progress.head
        if belongs_to_another(head.access_label, call.end_user):
            if progress.failed:
                raise replace(failure_of(progress), message=f"It failed. {WITHHELD_FROM_ANOTHER}", data=None)
            return Result(None, summary=f"It has finished. {WITHHELD_FROM_ANOTHER}", degraded=True)
        call.waited_for = self._table.look_up(head.capability, direct=False)
        output_filter = OutputFilter(call.waited_for.capability)
        try:
            result = _result_of(progress)
        except Failure as failure:
            output_filter.redact_failure(failure)
            raise
        if policy_hash_in(head.access_label) != policy_hash_of_workflow(self._table, head.capability):
            summary = "It has finished. Its result is withheld, because what this agent may see has changed."
            return Result(None, summary=summary, degraded=True)
        result.data, result.source = output_filter.result(result.data), head.capability
        return result

    def _hand_over(self, call: Call, entry_id: str, progress: Progress) -> None:
        """The entry's outcome is about to be the call's own."""
        call.notes["workflow_state"], call.workflow_ended = progress.state, True
        self._learn_secrets(call, progress)
        self._work.spawn(self._acknowledge(call, entry_id))
        if (compensations := call.step_compensations) is not None:
            compensations += remaining_compensations(progress)

    def _learn_secrets(self, call: Call, progress: Progress) -> None:
        call.secrets = progress.secrets
        if plan := self._table.plans.get(progress.head.capability):  # `call` may be one that only waited
            call.secrets = {*call.secrets, *plan.parameters.secrets.values_in(progress.head.params)}

    async def _acknowledge(self, call: Call, entry_id: str) -> None:
        await asyncio.sleep(RECEIPT_DELAY)
        if call.was_heard(time.monotonic()):
            await self._journal.offer(self._journal.stub.Tell, pb.TellRequest(id=entry_id))


def _if_over(entry: pb.JournalEntry) -> pb.JournalEntry | None:
    return None if entry.state in ("running", "") else entry


def _unfinished(entry_id: str, question: str) -> Unfinished:
    if question:
        return Unfinished.of(question, "Do not call it again.", entry_id, waits_for="user")
    return Unfinished.of("It is not over yet, and goes on by itself.", "Do not call it again.", entry_id)


def _result_of(progress: Progress) -> Result:
    if not progress.head.steps:
        return Result(report_of(progress), summary=summary_of(progress), degraded=bool(progress.left))
    if progress.failed:
        raise failure_of(progress)
    degraded = ", ".join(sorted(progress.degraded))
    summary = degraded and f"These steps gave only a degraded result: {degraded}."
    if one_page := ", ".join(sorted(progress.one_page - progress.degraded)):
        summary = f"{summary} These steps read only one page of a longer list: {one_page}."
    if replayed := ", ".join(sorted(progress.replayed)):
        summary = f"{summary} An earlier call had carried out these steps, which were not sent again: {replayed}."
    return Result(output_of(progress), summary=summary.lstrip(), degraded=bool(degraded))


def policy_hash_of_workflow(table: Table, name: str) -> str:
    """Changes with whatever decides what the workflow, or any step within it, may return."""
    hashes: dict[str, str] = {}
    waiting = [name]
    while waiting:
        if (name := waiting.pop()) not in hashes and (plan := table.plans.get(name)):
            hashes[name] = policy_hash_of(plan)
            waiting += [step.capability for step in plan.capability.steps]
    return digest(hashes)
