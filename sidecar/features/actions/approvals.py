"""The stage that names the approvals which a call needs and asks for one that is missing, and `reach.approval`."""

import asyncio
from typing import NamedTuple

import msgspec

from agent_reach.catalog.actions import ApprovalSpec
from agent_reach.catalog.model import Capability
from agent_reach.common.built_ins import WAIT_FOR_APPROVAL
from agent_reach.common.exact_json import digest, loads
from agent_reach.common.failure import Code, Effect, Failure, unavailable
from agent_reach.common.params.reading import fingerprint
from agent_reach.common.params.secrets import MASK
from agent_reach.core.audit.record import CUT
from agent_reach.core.limits.rules import RunBudgetExceeded
from agent_reach.core.policy.approvals import applies, may_be_held, reason_for_user, reason_of, rules_of
from agent_reach.core.policy.end_users import access_label_for, belongs_to_another, user_id_of
from agent_reach.v1 import approvals_pb2 as pb
from agent_reach.v1.approvals_pb2_grpc import ApprovalsStub
from agent_reach.v1.sidecar_pb2 import USER_DECISION_CONFIRM
from sidecar.features.actions import confirmations
from sidecar.features.actions.refusals import Unapproved
from sidecar.features.audit.records import record_of, whole_params
from sidecar.features.credentials.end_users import EndUsers
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import BuiltIn, Plan
from sidecar.pipeline.runner import Runner

POLL_INTERVAL = 0.25
SLOWEST_POLL = 1.0
_TIME_TO_ANSWER = 0.5

_CAPABILITY = Capability(
    kind="query",
    description="Wait for a person to decide on a call that got APPROVAL_REQUIRED, by the approval's id.",
    input={
        "type": "object",
        "properties": {"id": {"type": "string", "maxLength": 100, "description": "The id of the approval."}},
        "required": ["id"],
    },
)
_MEANINGS = {
    "pending": "Nobody has decided yet. Wait again, or go on with something else.",
    "approved": "Approved. Make the same call again, with exactly the same parameters.",
    "denied": "A person refused the call. Do not try another way to do the same thing.",
    "used": "The approved call has been made.",
    "expired": "No request has this id. If it has expired, making the call again asks anew.",
}
_UNANSWERED = "The user has not answered. To ask them, make exactly the same call again."
_ASKING = Failure(Code.APPROVAL_REQUIRED, "A person was asked.")


class _Need(NamedTuple):
    reason: str
    lifetime: float = ApprovalSpec().expires.seconds
    by_user: bool = False
    or_operator: bool = False  # if the user cannot be reached


class Approvals:
    def __init__(self, link: Link, runner: Runner, end_users: EndUsers) -> None:
        self._link, self._runner, self._end_users = link, runner, end_users
        self._stub = ApprovalsStub(link.channel)
        self.built_in = BuiltIn(WAIT_FOR_APPROVAL, _CAPABILITY, self._wait)

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        rules = rules_of(plan.capability, plan.grants)
        may_overspend = plan.agent.run_budget_approval and plan.capability.cost.micros
        if not (rules or may_overspend or may_be_held(plan.agent, plan.capability)):
            return inner

        async def handle(call: Call) -> Result:
            needs = _needs(call, [rule for rule in rules if applies(rule, call.params, call.request.context)])
            try:
                return await self._approved(call, needs, inner)
            except RunBudgetExceeded as failure:
                if not may_overspend or call.over_run_budget or failure.effect is not Effect.NONE:
                    raise
                needs[digest([_subject(call), call.request.run_id])] = _Need(failure.message)
            call.over_run_budget = True
            try:
                return await self._approved(call, needs, inner)
            finally:
                call.over_run_budget = False

        return handle

    async def _approved(self, call: Call, needs: dict[str, _Need], inner: Handler) -> Result:
        subjects = {subject: _owned_subject(subject, call.end_user) for subject in needs}
        while True:
            call.approvals = tuple(subjects.values())
            try:
                return await inner(call)
            except Unapproved as missing:
                subject = next(each for each, claimed in subjects.items() if claimed == missing.subject)
                subjects[subject] = await self._ask(call, subject, needs[subject])

    async def _ask(self, call: Call, subject: str, need: _Need) -> str:
        """Returns only if the approval has just been given, with the subject under which to claim it.

        One that names no end user, because an earlier release asked for it, stands for any.
        """
        record = record_of(call, _ASKING)
        request = pb.ApprovalRequest(
            subject=_owned_subject(subject, call.end_user),
            end_user=call.end_user,
            unowned_subject=subject if call.end_user else "",
            scope=_scope(call),
            reason=need.reason,
            record=msgspec.json.encode(record),
            whole_params=whole_params(call) if CUT in record.params or MASK in record.params else "",
            lifetime_ms=int(need.lifetime * 1000),
        )
        if need.by_user:
            request.question.CopyFrom(confirmations.question_for(call))
            request.user_proof, request.or_operator = confirmations.proof_for_link(call), need.or_operator
        approval = await self._link.call(self._stub.Ask, request)
        if not approval.id:
            raise unavailable("This call needs a person's approval, and too many of this agent's are waiting for one.")
        call.notes["approval"], call.asked_approval = approval.id, True
        if approval.HasField("question") and approval.state == "denied":
            raise confirmations.declined(call.request.capability)
        if approval.HasField("question") and approval.state == "pending":
            confirmations.offer(call, approval)
            raise confirmations.unconfirmed(call, approval)
        if approval.state == "denied":
            message = f"A person refused this call. {approval.note}".rstrip()
            raise Failure(Code.NOT_ALLOWED, message, "Do not try another way to do the same thing.")
        if approval.state == "pending":
            raise Failure(
                Code.APPROVAL_REQUIRED,
                f"A person must approve this call, and has been asked. {need.reason} Nothing was sent.",
                f'Wait with {WAIT_FOR_APPROVAL} {{"id": "{approval.id}"}}, then make exactly the same call again.',
                data={"approval_id": approval.id, "expires": approval.expires},
            )
        return _owned_subject(subject, approval.end_user)

    async def _wait(self, call: Call) -> Result:
        request, pause = pb.ApprovalId(id=call.params["id"].strip(), scope=_scope(call)), POLL_INTERVAL
        while True:
            approval = await self._link.call(self._stub.Check, request)
            if approval.call_json and call.is_direct:  # a workflow waits for its own steps, with no token needed
                access_label = access_label_for("", approval.end_user)
                await self._end_users.check(call, loads(approval.call_json)["capability"], access_label=access_label)
                if belongs_to_another(access_label, call.end_user):
                    message = "This approval was asked for with a different user token."
                    raise Failure(Code.NOT_ALLOWED, message, "Make the call again, which asks anew.")
            if call.request.decision:
                return _standing(await self._answer(call, approval))
            if approval.state != "pending" or self._runner.draining or call.remaining < pause + _TIME_TO_ANSWER:
                return _standing(approval)
            if approval.HasField("question") and call.request.can_confirm and call.is_direct:
                return _standing(approval, _UNANSWERED)  # nobody asks them while this call waits
            call.check_wanted()
            await asyncio.sleep(pause)
            pause = min(pause * 1.05, SLOWEST_POLL)

    async def _answer(self, call: Call, approval: pb.Approval) -> pb.Approval:
        if not approval.id:
            return approval
        conversation = confirmations.conversation_of(call)
        if approval.question.conversation != conversation:
            whose = "was asked in another run" if approval.HasField("question") else "is an operator's to decide"
            raise Failure(Code.NOT_ALLOWED, f"This approval {whose}.", "Nothing was decided.")
        answer = pb.UserAnswer(
            id=approval.id, conversation=conversation, approve=call.request.decision == USER_DECISION_CONFIRM
        )
        return await self._link.retry(self._stub.Confirm, answer)


def _needs(call: Call, due: list[ApprovalSpec]) -> dict[str, _Need]:
    """By subject. The user's comes first, so that no operator is asked about a call that the user does not want."""
    needs = {}
    users, operators = ([rule for rule in due if rule.by == by] for by in ("user", "operator"))
    if users or call.held:
        lifetime = min(rule.expires.seconds for rule in users or [ApprovalSpec()])
        subject = digest([_subject(call), call.request.run_id, bool(users), call.step_compensations is not None])
        or_operator = not (users or call.request.can_confirm)
        needs[subject] = _Need(reason_for_user(users, call.held), lifetime, by_user=True, or_operator=or_operator)
    if operators:
        reason = " ".join(dict.fromkeys(map(reason_of, operators)))
        needs[_subject(call)] = _Need(reason, min(rule.expires.seconds for rule in operators))
    return needs


def _standing(approval: pb.Approval, meaning: str = "") -> Result:
    return Result({"state": approval.state, "note": approval.note}, summary=meaning or _MEANINGS[approval.state])


def _subject(call: Call) -> str:
    return fingerprint(call.request.capability, call.params, call.request.context)


def _owned_subject(subject: str, end_user: str) -> str:
    return digest([subject, user_id_of(end_user)]) if end_user else subject


def _scope(call: Call) -> str:
    return digest(dict(call.request.context))
