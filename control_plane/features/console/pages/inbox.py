"""Everything that waits for a person, and the decisions about it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from google.protobuf.message import Message
from starlette.responses import Response

from agent_reach.core.actions.attempts import SETTLED
from agent_reach.v1.actions_pb2 import AcknowledgeLossRequest, Conclusion, ListActionsRequest
from agent_reach.v1.approvals_pb2 import ApprovalId, Decision, ListApprovalsRequest
from agent_reach.v1.events_pb2 import DeadLetterDecision, ListDeadLettersRequest
from agent_reach.v1.inbox_pb2 import ListNoticesRequest, Notice
from agent_reach.v1.workflows_pb2 import ListWorkflowsRequest, WorkflowDecision
from control_plane.features.console.view.forms import NOTE, Answer, notes_in
from control_plane.features.console.view.visit import Portion, Visit
from control_plane.features.inbox.inbox import MORE
from control_plane.state.rpc import Refusal

SHOWN = 25  # of each kind
MAX_DEAD_LETTERS = 100

# Notices of these kinds only announce what has a section of its own.
_ANNOUNCEMENTS = ("approval", "unknown_outcome", "workflow_flagged", "workflow_stalled", "dead-letter")


class Card(NamedTuple):
    """What a decision is about, as it was shown."""

    id: str
    note: str
    revision: str  # a workflow's


class Button(NamedTuple):
    method: str
    request: Callable[[Card], Message]
    done: str


_BUTTONS = {
    "approve": Button(
        "Approvals.Decide",
        lambda card: Decision(id=card.id, approve=True, note=card.note),
        "Approved. The agent may make exactly this call, once.",
    ),
    "deny": Button(
        "Approvals.Decide",
        lambda card: Decision(id=card.id, approve=False, note=card.note),
        "Denied. The agent will see your note.",
    ),
    "applied": Button(
        "Actions.Conclude", lambda card: Conclusion(id=card.id, applied=True, note=card.note), SETTLED[True]
    ),
    "not-applied": Button(
        "Actions.Conclude", lambda card: Conclusion(id=card.id, applied=False, note=card.note), SETTLED[False]
    ),
    "acknowledge-loss": Button("Actions.AcknowledgeLoss", lambda card: AcknowledgeLossRequest(), "Actions run again."),
    "retry-undo": Button(
        "Workflows.Retry", lambda card: WorkflowDecision(**card._asdict()), "The undo will be tried again."
    ),
    "close-workflow": Button(
        "Workflows.Close",
        lambda card: WorkflowDecision(**card._asdict()),
        "Closed. Nothing more will be run or undone.",
    ),
    "redeliver": Button(
        "DeadLetters.Decide",
        lambda card: DeadLetterDecision(id=card.id, retry=True),
        "The event will be delivered again.",
    ),
    "discard": Button(
        "DeadLetters.Decide", lambda card: DeadLetterDecision(id=card.id, discard=True), "The event was discarded."
    ),
    "dismiss": Button("Inbox.Dismiss", lambda card: Notice(id=card.id), "Dismissed."),
}


async def inbox(visit: Visit) -> Response:
    approvals = await visit.call("Approvals.List", ListApprovalsRequest())
    held = await visit.call("Actions.List", ListActionsRequest())
    workflows = await visit.call("Workflows.List", ListWorkflowsRequest())
    notices = await visit.call("Inbox.List", ListNoticesRequest())
    kinds = {
        "approvals": approvals.approvals,
        "unknown": [action for action in held.actions if action.state == "unknown"],
        # One that is being retried has a report, and keeps its place.
        "undos": [each for each in workflows.workflows if each.state != "running" or each.report_json],
        "letters": await visit.first(MAX_DEAD_LETTERS, "DeadLetters.List", ListDeadLettersRequest()),
        "notices": [
            notice for notice in notices.notices if notice.kind not in _ANNOUNCEMENTS or notice.subject == MORE
        ],
    }
    return await visit.show(
        "inbox.html",
        shown={kind: _portion(items, visit.number(kind, 1)) for kind, items in kinds.items()},
        letter_counts=[notice for notice in notices.notices if notice.kind == "dead-letter"],
        more_letters=len(kinds["letters"]) == MAX_DEAD_LETTERS,
    )


def _portion(items: Sequence[Any], number: int) -> Portion[Any]:
    """Decisions can empty the page that was asked for, and then the last is shown."""
    return Portion.of(items, min(number, -(-len(items) // SHOWN)), SHOWN)


async def approval(visit: Visit) -> Response:
    whole = await visit.call("Approvals.Get", ApprovalId(id=visit.query("id")))
    return await visit.show("approval.html", approval=whole)


async def decide(visit: Visit) -> Answer:
    form, notes = visit.form, notes_in(visit.form)
    if (button := _BUTTONS.get(form.get("decision", ""))) is None:
        raise Refusal("The form names no decision, so nothing was changed.")
    item = form.get("id", "")
    card = Card(item, notes.get(NOTE + item, "").strip(), form.get("revision", ""))
    feedback = await visit.change(button.method, button.request(card), button.done)
    if feedback.tone == "good":
        notes.pop(NOTE + item, None)
    if subject := form.get(f"subject:{item}"):
        feedback.text = f"{subject}: {feedback.text}"
    feedback.place, feedback.notes = form.get("place", ""), notes
    return Answer(f"{visit.back}#feedback" if feedback.place else "/inbox", feedback)
