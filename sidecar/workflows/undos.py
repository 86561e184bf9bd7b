"""The stage that records how to undo an action: with the workflow whose step it is, or else with its run.

A run's note is written before the action is sent, and says "unknown" until it is replaced, so a crash hides nothing.
"""

import asyncio
import secrets

from agent_reach.catalog.multistep import UndoSpec
from agent_reach.common.exact_json import Json, dumps
from agent_reach.common.failure import Effect, Failure
from agent_reach.core.workflows.records import Deed, Note
from agent_reach.core.workflows.steps import deed_of
from sidecar.audit.records import secrets_in, secrets_of
from sidecar.core import Core
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan
from sidecar.series.time_left import time_left
from sidecar.workflows.journal import Journal, note_for

NOTE_PATIENCE = 2.0  # after which the caller gets its answer, and the note follows when it can


class Undos:
    def __init__(self, core: Core, journal: Journal) -> None:
        self._core, self._journal = core, journal

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        undo = plan.capability.undo
        if undo is None:
            return inner

        async def handle(call: Call) -> Result:
            if (deeds := deeds_of_step(call)) is not None:
                return await _watched(plan, undo, call, inner, deeds)
            return await (self._noted(plan, undo, call, inner) if call.request.run_id else inner(call))

        return handle

    async def _noted(self, plan: Plan, undo: UndoSpec, call: Call, inner: Handler) -> Result:
        journal, unknown = self._journal, Deed(secrets.token_hex(12), plan.name, unknown=True)
        deeds: list[Deed] = []
        try:
            running = Note([unknown], pending=True, end_user=call.end_user)
            pending = note_for(call.request.run_id, call.request.context, unknown.id, running)
            await journal.link.insist(journal.stub.Note, pending)
            return await _watched(plan, undo, call, inner, deeds)
        finally:
            # An outcome that was only replayed has its own note, and so has a fallback with an undo.
            is_own = call.action.was_sent_under_claim and not call.fell_back
            done = Note((deeds or [unknown]) if is_own else [], end_user=call.end_user)
            note = note_for(call.request.run_id, call.request.context, unknown.id, done)
            send = journal.persist if is_own else journal.offer
            writing = self._core.work.spawn(send(journal.stub.Note, note))
            if journal.link.connected:
                await asyncio.wait([writing], timeout=min(NOTE_PATIENCE, time_left(call)))


def deeds_of_step(call: Call | None) -> list[Deed] | None:
    """Where the deeds go of a call that is a workflow's step, or is made for one."""
    while call and call.deeds is None:
        call = call.parent
    return call.deeds if call else None


async def _watched(plan: Plan, undo: UndoSpec, call: Call, inner: Handler, deeds: list[Deed]) -> Result:
    def add(result: Json) -> None:
        deed = deed_of(secrets.token_hex(12), plan.name, undo, call.scope(), result)
        sent = dumps(deed.params)
        deed.secrets = [each for each in secrets_in(plan, result, secrets_of(call)) if dumps(each)[1:-1] in sent]
        deeds.append(deed)

    try:
        result = await inner(call)
    except Failure as failure:
        # With a fallback, there is no telling which of them it was.
        if failure.effect is Effect.APPLIED and not plan.capability.fallback:
            add(None)
        raise
    if not (result.degraded and plan.capability.fallback):
        add(result.data)
    return result
