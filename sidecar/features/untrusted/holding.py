"""The stages that hold a call which untrusted content may have steered, and note what one that goes through sends.

The control plane is asked about every such call, because another sidecar may have served the run in the meantime.
"""

import asyncio
from functools import partial

from agent_reach.catalog.paths import Path
from agent_reach.common.exact_json import Json, as_text, encode
from agent_reach.core.untrusted.calls import Guard, approved_among, is_checked
from agent_reach.core.untrusted.notes import MAX_NOTED_VALUES, Run, add_sent
from agent_reach.core.untrusted.values import Wording, scalars_in
from agent_reach.core.untrusted.verdict import Check, Steered
from agent_reach.runtime.offload import offload_if_large
from agent_reach.v1.untrusted_pb2 import HistoryNote
from sidecar.features.audit.records import echoes_of
from sidecar.features.untrusted.history import History, Recent, origin_in
from sidecar.features.untrusted.receiving import helpers_of, senders_of, stand_ins_of
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan

_NOTE_UNDER_WAY = 0.1  # seconds


class Holding:
    def __init__(self, history: History, recent: Recent) -> None:
        self._history, self._recent = history, recent

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        """Refuses the call, or leaves the reason in `call.held` for the approval stage."""
        if not (plan.agent.after_untrusted and is_checked(plan.name, plan.capability)):
            return inner
        guard = Guard(plan.capability, plan.parameters, plan.policy.bound)

        async def handle(call: Call) -> Result:
            call.held = await self._reason(plan, guard, call) if _may_be_steered(plan, call) else ""
            if call.held and plan.agent.after_untrusted == "deny":
                raise Steered(call.held)
            return await inner(call)

        return handle

    def before_sending(self, plan: Plan, inner: Handler) -> Handler:
        """A call that was held comes here only with a person's approval."""
        if not plan.agent.after_untrusted:
            return inner
        guard = Guard(plan.capability, plan.parameters, plan.policy.bound)

        async def handle(call: Call) -> Result:
            run, marks = Run.of(call.request.run_id, call.request.context), helpers_of(plan, call)
            call.is_cleared |= bool(call.held)
            if run.is_named and (call.held or (call.is_exposed and plan.capability.is_action)):
                note = run.note(marks)
                await offload_if_large(len(encode(call.params)), partial(_add_values, note, run, plan, guard, call))
                await self._history.store(note, call.remaining)
            elif self._history.is_news(run, marks):  # or the other agent would take this run for an unknown one
                await self._history.store(run.note(marks | senders_of(call)), call.remaining)
            return await inner(call)

        return handle

    async def _reason(self, plan: Plan, guard: Guard, call: Call) -> str:
        """Raises `Failure` if the control plane cannot say what the run has received."""
        request, wording = call.request, _wording_for(plan, call)
        targets = await offload_if_large(len(encode(call.params)), partial(guard.targets, call.params, wording))
        call.is_cleared = call.compensations is not None and call.parent is not None and call.parent.is_cleared
        run, quote = Run.of(request.run_id, request.context), partial(_quoted, plan, call)
        check = Check(plan.capability, run, targets, quote, call.is_cleared)
        # This sidecar's own marks go along, in case Redis has lost them.
        question = check.question({*self._history.marks_of(run), *senders_of(call)})
        standing = await self._history.store(question, call.remaining)
        if standing.untrusted and not all(standing.is_trusted) and call.remaining > 4 * _NOTE_UNDER_WAY:
            await asyncio.sleep(_NOTE_UNDER_WAY)  # another sidecar does not wait for its note of a trusted value
            standing = await self._history.store(question, call.remaining)
        call.is_exposed, recent = bool(standing.untrusted), self._recent.of(request)
        size = 0 if all(standing.is_trusted) else sum(len(encoded) for _, encoded in recent)
        return await offload_if_large(size, partial(check.reason, standing, partial(origin_in, recent)))


def _may_be_steered(plan: Plan, call: Call) -> bool:
    """An undo, a guard's query and a poll are the catalog's choice. A fallback is checked if its parent was not."""
    if call.is_direct or call.compensations is not None:
        return not (call.is_undo or call.request.guard)
    parent = call.parent and call.parent.plan
    if not parent or plan.name not in stand_ins_of(parent.capability):
        return False
    return not is_checked(parent.name, parent.capability)


def _wording_for(plan: Plan, call: Call) -> Wording:
    """A workflow's step also takes values from the catalog and the context, which no model chooses."""
    request, workflow = call.request, None if call.is_direct or not call.parent else call.parent.plan
    written = [step.params for step in workflow.capability.steps if step.capability == plan.name] if workflow else []
    fixed = scalars_in([written, dict(request.context)]) if written else ()
    return Wording("\n".join([request.user_request, *map(as_text, fixed)]))


def _add_values(note: HistoryNote, run: Run, plan: Plan, guard: Guard, call: Call) -> None:
    wording = _wording_for(plan, call)
    add_sent(note, guard.sent(call.params, wording), is_action=plan.capability.is_action)
    if call.held:
        values = approved_among(guard.targets(call.params, wording))
        if plan.capability.steps:  # which hand its parameters on under other names
            values += scalars_in(call.params)
        note.approved.extend(map(run.digest_of, values[:MAX_NOTED_VALUES]))


def _quoted(plan: Plan, call: Call, path: Path, value: Json) -> str:
    """The reason is stored and shown to people, so it hides what the audit record would."""
    return plan.parameters.secrets.quoted(path, echoes_of(call).hide(value) if isinstance(value, str) else value)
