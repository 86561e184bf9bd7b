"""The approvals that are an end user's to give.

A question leaves in `Outcome.confirmations`, and its answer arrives in `Call.decision`. Only the agent's code reads the
one or sets the other, so no tool call and no script can answer. A link is shown to the model, and is no secret: it
opens only for a browser that is signed in as that user.
"""

from contextlib import suppress

from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject, digest
from agent_reach.common.failure import Code, Failure
from agent_reach.core.audit.questions import question_of
from agent_reach.core.policy.approvals import applies, may_ask_user, reason_for_user, rules_of
from agent_reach.core.policy.end_users import user_id_of
from agent_reach.v1 import approvals_pb2 as pb
from agent_reach.v1.approvals_pb2_grpc import ApprovalsStub
from agent_reach.v1.sidecar_pb2 import Confirmation
from sidecar.features.actions.duplicates import Marks
from sidecar.link.link import Link
from sidecar.pipeline.call import Call
from sidecar.pipeline.plan import Plan, admitted_params
from sidecar.pipeline.table import Table

_NO_WAY_TO_ASK = "Tell them that it cannot be done here, because this application has not been given a way to ask them."


class Awaited:
    """The questions for which a conversation's workflows wait, whichever sidecar carries them out."""

    def __init__(self, link: Link, table: Table) -> None:
        self._link, self._table, self._stub = link, table, ApprovalsStub(link.channel)
        self._marks, self._can_be_any = Marks(link), False
        table.listeners.append(self._look_at_plans)

    async def news_for(self, call: Call) -> str:
        """What a call that waits for a workflow must return with now, because the user cannot answer until it does.

        Empty if nothing is asked, or if the run has been given the link and can wait on.
        """
        if not (self._can_be_any and call.is_direct):  # a step that waits for another workflow has nobody to ask
            return ""
        with suppress(Failure):
            request = pb.Conversation(id=conversation_of(call), user_proof=proof_for_link(call))
            awaited = (await self._link.call(self._stub.Awaited, request)).approvals
            for approval in awaited:
                offer(call, approval)
            for approval in awaited:
                if not (approval.url and await self._marks.was_refused_before(call, approval.url)):
                    return _unconfirmed_step(call, approval)
        return ""

    def _look_at_plans(self) -> None:
        plans = self._table.plans.values()
        self._can_be_any = any(may_ask_user(plan.agent, plan.capability, plan.grants) for plan in plans)


def conversation_of(call: Call) -> str:
    return digest([dict(call.request.context), call.request.run_id, user_id_of(call.end_user)])


def proof_for_link(call: Call) -> str:
    return call.user.proof if call.user and not call.request.can_confirm else ""


def question_for(call: Call) -> pb.Question:
    assert call.plan is not None
    return pb.Question(
        conversation=conversation_of(call),
        description=call.plan.capability.description,
        nested=call.parent is not None,
        of_step=call.step_compensations is not None,
    )


def _confirmation(capability: str, description: str, params: JsonObject, reason: str) -> Confirmation:
    text = question_of(capability, description, params, reason)
    return Confirmation(capability=capability, params_json=exact_json.dumps(params), reason=reason, text=text)


def offer(call: Call, approval: pb.Approval) -> None:
    """Hands a pending question to the code that made the outermost call, if that can ask it."""
    while call.parent:
        call = call.parent
    if call.request.can_confirm and all(each.id != approval.id for each in call.confirmations):
        asked, question = exact_json.loads(approval.call_json), approval.question
        confirmation = _confirmation(asked["capability"], question.description, asked["params"], approval.reason)
        confirmation.id, confirmation.nested = approval.id, question.nested
        call.confirmations += (confirmation,)


def foresee(dry_run: Call, plan: Plan, given: JsonObject) -> None:
    """Adds what the catalog would have the user asked about a call that is allowed."""
    context = dry_run.request.context
    params = admitted_params(plan, given, context)
    rules = rules_of(plan.capability, plan.grants)
    if due := [rule for rule in rules if rule.by == "user" and applies(rule, params, context)]:
        masked = plan.parameters.secrets.masked(params)
        dry_run.confirmations += (_confirmation(plan.name, plan.capability.description, masked, reason_for_user(due)),)


def unconfirmed(call: Call, approval: pb.Approval) -> Failure:
    """What the model reads if the user has not answered by the time that the call returns to it."""
    message = " ".join(filter(None, ["The user must confirm this call.", approval.reason, "Nothing was sent."]))
    data = {"approval_id": approval.id, "expires": approval.expires}
    if call.request.can_confirm:
        advice = "They have not answered yet. To ask them, make exactly the same call again."
    elif approval.url:
        data["url"] = approval.url
        advice = "Give them the url, which opens only for them. Once they confirm, make exactly the same call again."
    else:
        advice = _NO_WAY_TO_ASK
    return Failure(Code.APPROVAL_REQUIRED, message, advice, data=data)


def _unconfirmed_step(call: Call, approval: pb.Approval) -> str:
    """The same, for a workflow that waits."""
    if call.request.can_confirm:
        return "A step waits for the user to confirm it, and they have not answered yet."
    how = f"First give them the link {approval.url} which opens only for them." if approval.url else _NO_WAY_TO_ASK
    return f"A step waits for the user to confirm it. {how}"


def declined(capability: str) -> Failure:
    advice = "Do not try another way to do the same thing. Ask them what they want instead."
    return Failure(Code.NOT_ALLOWED, f"The user declined this call of {capability}. Nothing was sent.", advice)
