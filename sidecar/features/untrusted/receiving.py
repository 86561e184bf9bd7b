"""The stage that notes what a run receives, before it is handed over. An answer that cannot be noted is withheld.

It sees each answer whole, wherever that came from: an upstream, a cache, a stored outcome or a script's journal.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from agent_reach.catalog.model import Capability
from agent_reach.common import built_ins
from agent_reach.common.exact_json import Json, encode, loads
from agent_reach.common.failure import Code, Failure
from agent_reach.connectors.credentials import CONSENT
from agent_reach.core.providers import provider_of
from agent_reach.core.untrusted.calls import Guard
from agent_reach.core.untrusted.marks import ANY_RUN, WRITERS, Kind, Mark
from agent_reach.core.untrusted.notes import Run, add_sent, add_trusted
from agent_reach.core.untrusted.results import split
from agent_reach.core.untrusted.values import Wording
from agent_reach.runtime.offload import offload_if_large
from agent_reach.v1.sidecar_pb2 import Event
from agent_reach.v1.untrusted_pb2 import HistoryNote
from sidecar.features.untrusted.history import History, Recent
from sidecar.link.link import RPC_TIMEOUT
from sidecar.pipeline.call import Call, Handler, Result, Unfinished
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.table import Table

# The other built-ins answer in the product's own words, or with what a script's calls have already brought.
_WITH_CONTENT = frozenset(
    {
        *(built_ins.FETCH, built_ins.WAIT, built_ins.CANCEL, built_ins.ROLLBACK),
        *(built_ins.SEND, built_ins.GET_STATE, built_ins.PUT_STATE),
    }
)
_QUOTING = (Code.PRECONDITION_FAILED, Code.DUPLICATE_ACTION)
_ASKING = (Code.APPROVAL_REQUIRED, Code.AUTHORIZATION_REQUIRED)
_SHORTEST_WAIT = 0.1
_WITHHELD = "is withheld, because what this run has received could not be stored."


class _Content(NamedTuple):
    marks: set[Mark]
    trusted: Json = None


def senders_of(call: Call) -> set[Mark]:
    lineage = call.request.lineage
    return {Mark(Kind.SENDER, hop.agent) for hop in lineage.hops} if lineage else set()


def helpers_of(plan: Plan, call: Call) -> set[Mark]:
    """The other agents from which the call can bring something."""
    match plan.name:
        case built_ins.SEND:
            names = [call.params.get("to") or "*"]
        case built_ins.GET_STATE | built_ins.PUT_STATE:
            names = [call.params.get("owner", "")]
        case _:
            names = [provider_of(plan.capability)]
    return {Mark(Kind.HELPER, name) for name in names if name}


def stand_ins_of(capability: Capability) -> list[str]:
    """The capabilities that may answer in this one's place."""
    names = [*(each.capability for each in capability.fallback), *(each.capability for each in capability.variants)]
    return [name for name in names if name]


class Receiving:
    def __init__(self, history: History, recent: Recent, table: Table) -> None:
        self._history, self._recent, self._table = history, recent, table

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        if not plan.agent.after_untrusted or (plan.built_in and plan.name not in _WITH_CONTENT):
            return inner
        guard = Guard(plan.capability, plan.parameters, plan.policy.bound)

        async def handle(call: Call) -> Result:
            # A guard's query, a poll or a fallback reaches the run only through the call that it serves.
            reaches_run = call.is_direct or call.compensations is not None or plan.name == built_ins.FETCH
            if not reaches_run or call.request.guard or (plan.name == built_ins.WAIT and _is_for_consent(call)):
                return await inner(call)
            try:
                result = await inner(call)
            except Failure as failure:
                if _is_from_outside(plan, call, failure) and (trouble := await self._note(plan, guard, call, failure)):
                    message = f"The call failed. Its error {_WITHHELD} {trouble.message}"
                    raise replace(failure, message=message, suggestion="", data=None, reply=None) from None
                raise
            trouble = await self._note(plan, guard, call, result)
            return _withheld(plan, result, trouble) if trouble else result

        return handle

    async def events(self, plan: Plan, run_id: str, context: Mapping[str, str], events: Sequence[Event]) -> None:
        """Notes and marks them, before they are delivered. Raises `Failure`."""
        run = Run.of(run_id, context) if run_id else Run(ANY_RUN, is_named=False)

        def read() -> tuple[set[Mark], HistoryNote]:
            contents = [_content_of(plan, loads(event.data_json)) for event in events]
            marks = {Mark(Kind.HELPER, WRITERS)} if plan.name == built_ins.MESSAGES else set()
            for event, content in zip(events, contents, strict=True):
                event.untrusted = Mark(Kind.UNTRUSTED, plan.name) in content.marks
                marks |= content.marks
            return marks, _note_of(run, _Content(marks, [content.trusted for content in contents]))

        marks, note = await offload_if_large(sum(event.ByteSize() for event in events), read)
        await self._store(run, marks, note, RPC_TIMEOUT)

    async def _note(self, plan: Plan, guard: Guard, call: Call, answer: Result | Failure) -> Failure | None:
        """Returns why the answer must be withheld, if it must."""
        request, run = call.request, Run.of(call.request.run_id, call.request.context)
        encoded = answer.encoded() if isinstance(answer, Result) else encode([answer.message, answer.data])

        def read() -> tuple[set[Mark], HistoryNote]:
            content = self._content(plan, call, answer)
            content.marks.update(senders_of(call))
            note = _note_of(run, content)
            # An action's values were noted before it was sent, unless it was answered with a stored outcome.
            if run.is_named and not (plan.built_in or call.action.claimed):
                add_sent(note, guard.sent(call.params, Wording(request.user_request)), is_action=False)
            return content.marks, note

        marks, note = await offload_if_large(len(encoded) + len(encode(call.params)), read)
        if any(mark.kind == Kind.UNTRUSTED for mark in marks):
            call.brings_untrusted = True
            self._recent.add(request, (call.waited_for or plan).name, encoded)
        if call.brings_untrusted and call.parent:
            call.parent.brings_untrusted = True
        try:
            await self._store(run, marks, note, max(call.remaining, _SHORTEST_WAIT))
        except Failure as failure:
            return failure
        return None

    async def _store(self, run: Run, marks: set[Mark], note: HistoryNote, timeout: float) -> None:
        if note.overflows or self._history.is_news(run, marks):
            await self._history.store(note, timeout)
        elif note.sent or note.trusted or marks.difference(self._history.marks_of(run)):
            self._history.store_later(note)

    def _content(self, plan: Plan, call: Call, answer: Result | Failure) -> _Content:
        if plan.name == built_ins.FETCH:
            # A path can make any value out of a result, so a fetch brings no trusted one.
            names = () if call.is_reread else call.made_from
            return _Content({mark for name in names for mark in self._worst_of(name, call)})
        plan = call.waited_for or plan
        if isinstance(answer, Failure) and _is_own_precondition(plan, call, answer):
            return _Content(set(self._quoted_by_preconditions(plan, call)))
        if isinstance(answer, Failure):
            return _Content(set(self._worst_of(plan.name, call)))
        content = _content_of(plan, _brought(plan, call, answer))
        if isinstance(answer, Unfinished):
            content = _Content(content.marks)
        content.marks.update(helpers_of(plan, call), self._private_in_job(plan))
        if plan.name == built_ins.WAIT:  # a response, from whichever agent was asked
            content.marks.add(Mark(Kind.HELPER, WRITERS))
        # The steps of a workflow that this call began have been noted, each as it was answered.
        is_relayed = answer.degraded or answer.relayed or (plan.capability.steps and not call.attempts)
        if is_relayed and not isinstance(answer, Unfinished):
            others = {mark for name in self._behind(plan.name)[1:] for mark in self._marks_of(name, call)}
            is_doubtful = any(mark.kind == Kind.UNTRUSTED for mark in others)
            return _Content(content.marks | others, None if is_doubtful else content.trusted)
        return content

    def _quoted_by_preconditions(self, plan: Plan, call: Call) -> Iterator[Mark]:
        """A refusal quotes only its `reason`, or the error of its query."""
        failed = {note.capability for note in call.attempts if note.result != "ok"}
        for spec in plan.preconditions:
            if spec.capability and (spec.capability in failed or spec.reason):
                yield from (self._worst_of if spec.capability in failed else self._marks_of)(spec.capability, call)

    def _worst_of(self, name: str, call: Call) -> Iterator[Mark]:
        yield Mark(Kind.UNTRUSTED, name)
        for each in self._behind(name):
            yield from self._marks_of(each, call)

    def _marks_of(self, name: str, call: Call) -> Iterator[Mark]:
        """What a result of this capability may bring."""
        if plan := self._table.plans.get(name):
            if plan.capability.result.trusted is not True:
                yield Mark(Kind.UNTRUSTED, name)
            if plan.capability.result.private:
                yield Mark(Kind.PRIVATE, name)
            yield from helpers_of(plan, call)
            yield from self._private_in_job(plan)

    def _private_in_job(self, plan: Plan) -> Iterator[Mark]:
        """A job's result is taken from that of its poll or callback."""
        for name in self._behind(plan.capability.job.follower.capability) if plan.capability.job else ():
            if (follower := self._table.plans.get(name)) and follower.capability.result.private:
                yield Mark(Kind.PRIVATE, name)

    def _behind(self, name: str) -> list[str]:
        """The capability, and then all whose results can go into its own."""
        names = [name]
        for each in names:
            if plan := self._table.plans.get(each):
                more = [*stand_ins_of(plan.capability), *(step.capability for step in plan.capability.steps)]
                names += [other for other in dict.fromkeys(more) if other not in names]
        return names


def _content_of(plan: Plan, data: Json) -> _Content:
    spec = plan.capability.result
    trusted, has_untrusted = split(spec.trusted, data)
    kinds = [Kind.UNTRUSTED] * has_untrusted + [Kind.PRIVATE] * spec.private
    return _Content({Mark(kind, plan.name) for kind in kinds}, trusted)


def _note_of(run: Run, content: _Content) -> HistoryNote:
    note = run.note(content.marks)
    if run.is_named:
        add_trusted(note, run, content.trusted)
    return note


def _is_for_consent(wait: Call) -> bool:
    return str(wait.params.get("job")).strip().startswith(f"{CONSENT}-")


def _brought(plan: Plan, call: Call, result: Result) -> Json:
    """The result's data, without the product's own handles and receipts."""
    if isinstance(result, Unfinished):
        return result.data.get("progress")
    is_receipt = plan.name == built_ins.PUT_STATE or (plan.name == built_ins.SEND and call.params["kind"] != "request")
    return None if is_receipt else result.data


def _is_from_outside(plan: Plan, call: Call, failure: Failure) -> bool:
    """Whether it may quote anything but the product's own words. No field of an error is trusted."""
    if failure.code in _QUOTING or failure.reply is not None:
        return True
    if not call.admitted or plan.name == built_ins.FETCH or failure.code in _ASKING:
        return False
    if failure.data is not None:
        return True
    is_stored = call.action.is_replayed or call.recorded is not None or plan.name == built_ins.WAIT
    return (
        _was_sent(plan, call) or is_stored or bool(plan.built_in and call.action.claimed)
    ) and not failure.never_left


def _was_sent(plan: Plan, call: Call) -> bool:
    guards = {each.capability for each in plan.preconditions}
    return any(note.capability not in guards for note in call.attempts)


def _is_own_precondition(plan: Plan, call: Call, failure: Failure) -> bool:
    """Not that of a step or a stand-in, and not an upstream's error that has the same code."""
    is_plain = failure.reply is None and failure.data is None and not stand_ins_of(plan.capability)
    is_first = not (_was_sent(plan, call) or call.action.is_replayed or call.recorded or call.waited_for)
    return failure.code == Code.PRECONDITION_FAILED and is_plain and is_first


def _withheld(plan: Plan, result: Result, trouble: Failure) -> Result:
    """Raises `Failure` for a query, which can simply be made again."""
    if isinstance(result, Unfinished):
        return replace(result, data={"job": result.handle})
    if plan.capability.is_action:
        summary = f"The action took effect. Do not repeat it. Its result {_WITHHELD} {trouble.message}"
        return Result(None, summary=summary, degraded=True)
    raise replace(trouble, message=f"The result {_WITHHELD} {trouble.message}", suggestion="Try again shortly.")
