"""The stage that records how to undo an action: with the workflow whose step it is, or else with its run.

A run's note is written before the action is sent, and says "unknown" until it is replaced, so a crash hides nothing.
"""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from agent_reach.catalog.multistep import UndoSpec
from agent_reach.common.background import Background
from agent_reach.common.exact_json import Json, dumps
from agent_reach.common.failure import Effect, Failure
from agent_reach.core.workflows.records import Compensation, Note
from agent_reach.core.workflows.steps import compensation_of
from sidecar.features.audit.records import secrets_in, secrets_of
from sidecar.features.workflows.journal import Journal, note_for
from sidecar.link.link import always
from sidecar.pipeline.call import Call, Handler, Result, Unfinished
from sidecar.pipeline.plan import Plan

NOTE_TIMEOUT = 2.0  # after which the caller gets its answer, and the note follows when it can


class Undos:
    def __init__(self, journal: Journal, work: Background) -> None:
        self._journal, self._work = journal, work

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        undo = plan.capability.undo
        if undo is None:
            return inner

        async def handle(call: Call) -> Result:
            if (compensations := call.step_compensations) is not None:
                return await _watched(plan, undo, call, inner, compensations)
            return await (self._noted(plan, undo, call, inner) if call.request.run_id else inner(call))

        return handle

    async def _noted(self, plan: Plan, undo: UndoSpec, call: Call, inner: Handler) -> Result:
        journal, unknown = self._journal, Compensation(secrets.token_hex(12), plan.name, unknown=True)
        compensations: list[Compensation] = []
        try:
            running = Note([unknown], pending=True, end_user=call.end_user)
            pending = note_for(call.request.run_id, call.request.context, unknown.id, running)
            await journal.link.retry(journal.stub.Note, pending)
            return await _watched(plan, undo, call, inner, compensations)
        finally:
            # An outcome that was only replayed has its own note, and so has a fallback with an undo.
            is_own = call.action.was_sent_under_claim and not call.fell_back
            done = Note((compensations or [unknown]) if is_own else [], end_user=call.end_user)
            note = note_for(call.request.run_id, call.request.context, unknown.id, done)
            send: Callable[..., Coroutine[Any, Any, object]] = (
                partial(journal.link.retry, goes_on=always) if is_own else journal.offer
            )
            writing = self._work.spawn(send(journal.stub.Note, note))
            if journal.link.connected:
                await asyncio.wait([writing], timeout=min(NOTE_TIMEOUT, call.time_left))


def compensation_for(plan: Plan, undo: UndoSpec, call: Call, result: Json) -> Compensation:
    compensation = compensation_of(secrets.token_hex(12), plan.name, undo, call.scope(), result)
    sent = dumps(compensation.params)
    compensation.secrets = [each for each in secrets_in(plan, result, secrets_of(call)) if dumps(each)[1:-1] in sent]
    return compensation


async def _watched(plan: Plan, undo: UndoSpec, call: Call, inner: Handler, compensations: list[Compensation]) -> Result:
    def add(result: Json) -> None:
        compensations.append(compensation_for(plan, undo, call, result))

    try:
        result = await inner(call)
    except Failure as failure:
        # With a fallback, there is no telling which of them it was.
        if failure.effect is Effect.APPLIED and not plan.capability.fallback:
            add(None)
        raise
    if not (result.degraded and plan.capability.fallback):
        add(None if isinstance(result, Unfinished) else result.data)
    return result
