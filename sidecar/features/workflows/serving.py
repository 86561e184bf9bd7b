"""Workflows and `reach.rollback` as capabilities.

They can outlive a call and a sidecar, which a claim cannot, so their journal entry does the work of one: it holds
their key, and stands in the way of an identical call.
"""

import asyncio
import secrets
import time
from dataclasses import replace

from agent_reach.catalog.model import Capability
from agent_reach.common.background import Background
from agent_reach.common.built_ins import ROLLBACK
from agent_reach.common.failure import Code, Effect, Failure, invalid_params, outcome_unknown, unavailable
from agent_reach.common.params.reading import fingerprint
from agent_reach.core.actions.duplicates import Keys, Phase, Step, next_step, relation_of
from agent_reach.core.actions.states import Move
from agent_reach.core.policy.end_users import access_label_for, policy_hash_in
from agent_reach.core.workflows.records import HANDLE, MAX_HEAD_BYTES, Head, decode_head, encode
from agent_reach.v1 import workflows_pb2 as pb
from sidecar.features.actions.duplicates import UNHEARD, Marks, chosen_key_of
from sidecar.features.actions.refusals import duplicate_of, in_progress, key_reused
from sidecar.features.audit.records import secrets_of
from sidecar.features.credentials.end_users import EndUsers
from sidecar.features.handles import Handles
from sidecar.features.limits.ledger import Ledger
from sidecar.features.limits.permits import Permits
from sidecar.features.workflows.answers import POLL_INTERVAL, Answers, policy_hash_of_workflow
from sidecar.features.workflows.engine import Engine
from sidecar.features.workflows.execution import Execution
from sidecar.features.workflows.runs import Runs
from sidecar.features.workflows.undos import Undos
from sidecar.pipeline.call import AttemptNote, Call, Handler, Result, Unfinished
from sidecar.pipeline.plan import BuiltIn, Plan
from sidecar.pipeline.users import WORKFLOW_DELEGATION

RECEIPT_TIMEOUT = 2.0  # a sidecar that is alive has said by then that its caller was told

_ROLLBACK = Capability(kind="action", description="Undo the actions that this run has carried out, last first.")
_HALF_DONE = "An identical call was left half done, and waits for a person. This one was not run."
_Kind = pb.WorkflowBegun


class Workflows:
    def __init__(self, engine: Engine, ledger: Ledger, handles: Handles, end_users: EndUsers, work: Background) -> None:
        services = engine.services
        self._engine, self._table, self._journal = engine, services.table, services.journal
        self._ledger, self._end_users, self._marks = ledger, end_users, Marks(services.journal.link)
        self._runs = Runs(services.runner, services.table, services.journal)
        self._answers = Answers(services.table, handles, services.journal, engine, work)
        self.undos = Undos(services.journal, work).stage
        self.rollback = BuiltIn(ROLLBACK, _ROLLBACK, self._roll_back)
        handles.followers[HANDLE] = self._wait

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        """Answers from an earlier entry if there is one, before the guards are asked."""
        if not plan.is_journaled:
            return inner

        async def handle(call: Call) -> Result:
            earlier = await self._enter(call, await self._request(plan, call))
            return earlier if isinstance(earlier, Result) else await inner(call)

        return handle

    def handler(self, plan: Plan) -> Handler | None:
        async def run(call: Call) -> Result:
            head = self._head(plan, call)
            head.params, head.steps, head.output = call.params, plan.capability.steps, plan.capability.output
            head.secrets = secrets_of(call)
            head.in_run = bool(call.request.run_id) and plan.capability.is_action and call.step_compensations is None
            return await self._begin(call, head, await self._request(plan, call))

        return Permits(self._ledger, self._table).stage(plan, run) if plan.capability.steps else None

    async def _wait(self, call: Call, entry_id: str) -> Result:
        entry = await self._answers.read(entry_id)
        head = decode_head(entry.head) if entry.state else None
        if head is None or (head.run_id, head.context) != (call.request.run_id, call.request.context):
            message = "job: no workflow of this run has this handle. One that is over is kept for a day."
            raise Failure(Code.INVALID_PARAMS, message, "Check the handle. Do not call the workflow again.")
        await self._end_users.check(call, head.capability, access_label=head.access_label)
        call.waited_for = self._table.plans.get(head.capability)
        return await self._answers.later(call, entry_id, entry)

    async def _roll_back(self, call: Call) -> Result:
        assert call.plan is not None
        if not call.request.run_id:
            raise invalid_params("A rollback undoes a run, and this call names none. The agent's code must set run_id.")
        head, request = self._head(call.plan, call), await self._request(call.plan, call)
        left = await self._runs.gather(call, head, request, self._end_users)
        head.access_label = access_label_for(policy_hash_in(head.access_label), call.end_user)
        result = await self._begin(call, head, request)
        if left and not isinstance(result, Unfinished):
            result.degraded, result.summary = True, f"{result.summary} {left}"
        return result

    async def _request(self, plan: Plan, call: Call) -> pb.BeginWorkflowRequest:
        is_action = plan.capability.is_action
        keys = Keys(plan.name, plan.capability.idempotency_key)
        key = keys.of(call.params, call.request.context, call.request.idempotency_key if is_action else "")
        if call.key_owner and not key.made_up and self._end_users.acts_for_users(plan.name):
            probe = pb.BeginWorkflowRequest(key=key.digest, repeat=True, holder=self._journal.holder)
            key = key if (await self._ask(call, probe)).kind == _Kind.KIND_KEY_HELD else key.owned_by(call.key_owner)
        call.chosen_key = chosen_key_of(call, key)
        return pb.BeginWorkflowRequest(
            key=key.digest,
            may_be_retry=not call.chosen_key,
            past=call.past_duplicate,
            fingerprint=_fingerprint(call),
            repeat=call.request.repeat or not is_action,
            holder=self._journal.holder,
            capability=plan.name,
            run_id=call.request.run_id,
            trace_id=call.trace_id,
        )

    def _head(self, plan: Plan, call: Call) -> Head:
        return Head(
            nonce=secrets.token_hex(12),
            capability=plan.name,
            time=time.time(),
            fingerprint=_fingerprint(call),
            access_label=access_label_for(policy_hash_of_workflow(self._table, plan.name), call.end_user),
            run_id=call.request.run_id,
            context=dict(call.request.context),
            trace_id=call.trace_id,
            call_id=call.id,
            lineage=call.request.lineage.SerializeToString() if call.request.lineage else b"",
            run_budget=call.request.run_budget,
            guard=call.request.guard,
            repeat=call.request.repeat,
        )

    async def _begin(self, call: Call, head: Head, request: pb.BeginWorkflowRequest) -> Result:
        head.chosen_key, head.key_owner = call.chosen_key, call.key_owner
        if call.user:
            head.user = await self._engine.services.runner.users.delegated(call.user, WORKFLOW_DELEGATION)
        request.nonce, request.head = head.nonce, encode(head)
        if head.steps and len(request.head) > MAX_HEAD_BYTES:
            raise Failure(Code.TOO_LARGE, f"A workflow and its parameters are at most {MAX_HEAD_BYTES:,} bytes.")
        if isinstance(entered := await self._enter(call, request), Result):
            return entered
        entry_id = call.notes["workflow"] = entered
        call.attempts.append(AttemptNote(head.capability, "begun", time.monotonic() - call.started, call.started))
        execution = Execution(self._engine.services, entry_id, decode_head(request.head), (), call)
        self._engine.start(execution)
        return await self._answers.first(call, execution)

    async def _enter(self, call: Call, request: pb.BeginWorkflowRequest) -> Result | str:
        """The answer of the entry that is in the way. With none, a request with a head has begun, under this id."""
        ended: dict[str, float] = {}  # when each entry was first seen to be over
        while (begun := await self._ask(call, request)).kind in (_Kind.KIND_KEY_HELD, _Kind.KIND_TWIN_HELD):
            entry, same_key = await self._answers.read(begun.id), begun.kind == _Kind.KIND_KEY_HELD
            if not entry.state:
                raise unavailable("An earlier call's record has just expired.")
            await self._end_users.check(call, access_label=decode_head(entry.head).access_label)
            head = decode_head(entry.head)
            if head.fingerprint != request.fingerprint:
                raise key_reused()
            if same_key:
                return await self._replay(call, begun.id, entry, unheard=bool(request.same_as))
            relation = relation_of(
                same_key=False, same_run=head.run_id == request.run_id, chosen_key=not request.may_be_retry
            )
            match next_step(relation, _phase(call, entry, head, ended), can_wait=call.time_left > POLL_INTERVAL):
                case Step.IN_PROGRESS:
                    raise in_progress(relation)
                case Step.UNKNOWN:
                    raise outcome_unknown(_HALF_DONE)
                case Step.REPLAY:
                    request.same_as = begun.id  # or sending this key again would run as a deliberate repeat
                case Step.REFUSE_ONCE:
                    if not await self._marks.was_refused_before(call, head.nonce):
                        raise duplicate_of(self._answers.of_another(call, entry))
                    request.past = call.past_duplicate = begun.id
                case Step.WAIT:
                    call.check_wanted()
                    await asyncio.sleep(POLL_INTERVAL)
        return begun.id

    async def _ask(self, call: Call, request: pb.BeginWorkflowRequest) -> pb.WorkflowBegun:
        has_effect = bool(request.head) and call.plan is not None and call.plan.capability.is_action
        if has_effect:
            call.send_action()
        try:
            begun = await self._journal.link.retry(self._journal.stub.Begin, request)
        except Failure:
            if request.head:  # if it was journaled, a sidecar will take it up
                raise outcome_unknown("The control plane did not confirm that it has begun.") from None
            raise
        if has_effect and begun.kind != _Kind.KIND_BEGUN:
            call.action.move(Effect.NONE)
        if begun.no_room:
            raise unavailable(begun.no_room)
        if begun.kind == _Kind.KIND_FULL:
            message = "This agent has too many workflows running."
            raise Failure(Code.OVERLOADED, message, "Nothing was sent. Try again later.", retryable=True, retry_after=1)
        return begun

    async def _replay(self, call: Call, entry_id: str, entry: pb.JournalEntry, *, unheard: bool) -> Result:
        call.action.move(Move.REPLAY)
        result = await self._answers.later(call, entry_id, entry)
        return (
            replace(result, summary=f"{result.summary} {UNHEARD}".lstrip(), degraded=True)
            if unheard and type(result) is Result
            else result
        )


def _phase(call: Call, entry: pb.JournalEntry, head: Head, ended: dict[str, float]) -> Phase:
    if entry.state == "running":
        return "running"
    if entry.state == "flagged" and call.request.capability != ROLLBACK:
        return "unknown"
    waited = time.monotonic() - ended.setdefault(head.nonce, time.monotonic())
    return "unheard" if waited >= min(RECEIPT_TIMEOUT, call.time_left) else "fresh"


def _fingerprint(call: Call) -> str:
    return fingerprint(
        call.request.capability,
        {"run": call.request.run_id} if call.request.capability == ROLLBACK else call.params,
        call.request.context,
    )
