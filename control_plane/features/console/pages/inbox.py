"""Everything that waits for a person, and the decisions about it."""

from collections.abc import Callable

from google.protobuf.message import Message
from starlette.responses import Response

from agent_reach.v1 import actions_pb2, approvals_pb2, inbox_pb2
from agent_reach.v1.events_pb2 import DeadLetterDecision, ListDeadLettersRequest
from agent_reach.v1.workflows_pb2 import ListWorkflowsRequest, WorkflowDecision
from control_plane.features.console.view.visit import Visit, redirect
from control_plane.features.inbox.inbox import MORE
from control_plane.state.rpc import Refusal

SHOWN = 25  # of each kind
MAX_DEAD_LETTERS = 100

# Notices of these kinds only announce what has a section of its own.
_ANNOUNCEMENTS = ("approval", "unknown_outcome", "workflow_flagged", "workflow_stalled", "dead-letter")

# For each button, its RPC and its request, made from the item's id and the note.
_DECISIONS: dict[str, tuple[str, Callable[[str, str], Message]]] = {
    "approve": ("Approvals.Decide", lambda item, note: approvals_pb2.Decision(id=item, approve=True, note=note)),
    "deny": ("Approvals.Decide", lambda item, note: approvals_pb2.Decision(id=item, approve=False, note=note)),
    "applied": ("Actions.Conclude", lambda item, note: actions_pb2.Conclusion(id=item, applied=True, note=note)),
    "not-applied": ("Actions.Conclude", lambda item, note: actions_pb2.Conclusion(id=item, applied=False, note=note)),
    "acknowledge-loss": ("Actions.AcknowledgeLoss", lambda item, note: actions_pb2.AcknowledgeLossRequest()),
    "retry-undo": ("Workflows.Retry", lambda item, note: WorkflowDecision(id=item, note=note)),
    "close-workflow": ("Workflows.Close", lambda item, note: WorkflowDecision(id=item, note=note)),
    "redeliver": ("DeadLetters.Decide", lambda item, note: DeadLetterDecision(id=item, retry=True)),
    "discard": ("DeadLetters.Decide", lambda item, note: DeadLetterDecision(id=item, discard=True)),
    "dismiss": ("Inbox.Dismiss", lambda item, note: inbox_pb2.Notice(id=item)),
}


async def inbox(visit: Visit) -> Response:
    approvals = await visit.call("Approvals.List", approvals_pb2.ListApprovalsRequest())
    held = await visit.call("Actions.List", actions_pb2.ListActionsRequest())
    workflows = await visit.call("Workflows.List", ListWorkflowsRequest())
    notices = await visit.call("Inbox.List", inbox_pb2.ListNoticesRequest())
    kinds = {
        "approvals": approvals.approvals,
        "unknown": [action for action in held.actions if action.state == "unknown"],
        "undos": [workflow for workflow in workflows.workflows if workflow.state != "running"],
        "letters": await visit.first(MAX_DEAD_LETTERS, "DeadLetters.List", ListDeadLettersRequest()),
        "notices": [
            notice for notice in notices.notices if notice.kind not in _ANNOUNCEMENTS or notice.subject == MORE
        ],
    }
    return await visit.show(
        "inbox.html",
        shown={kind: visit.page_of(items, SHOWN) for kind, items in kinds.items()},
        letter_counts=[notice for notice in notices.notices if notice.kind == "dead-letter"],
        more_letters=len(kinds["letters"]) == MAX_DEAD_LETTERS,
    )


async def decide(visit: Visit) -> Response:
    decision = visit.form.get("decision", "")
    if decision not in _DECISIONS:
        raise Refusal("The form names no decision, so nothing was changed.")
    method, request_for = _DECISIONS[decision]
    await visit.call(method, request_for(visit.form.get("id", ""), visit.form.get("note", "").strip()))
    return redirect("/inbox", done=decision)
