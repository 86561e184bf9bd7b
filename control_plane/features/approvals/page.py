"""The portal's page on which an end user confirms a call, for a host that cannot ask them itself."""

from starlette.responses import Response

from agent_reach.core.audit.questions import lines_of, purpose_of, to_the_user
from control_plane.features.approvals.store import ApprovalStore
from control_plane.features.portal.links import Link
from control_plane.features.portal.visit import Visit

_CONFIRMED = "You have confirmed it", "Go back to your conversation, and tell the assistant to go on."
_ANSWERS = {
    "approved": _CONFIRMED,
    "used": ("You have confirmed it", "The assistant has made the call. You can close this page."),
    "denied": ("You have declined it", "Nothing was sent. You can close this page."),
}


async def confirmation_page(store: ApprovalStore, visit: Visit, link: Link) -> Response:
    """The portal has made sure that the visitor is the link's person, and the service that the approval is theirs."""
    approval = await store.find(link.subject)
    if approval and visit.form is not None and (answer := visit.form.get("answer")) in ("confirm", "decline"):
        approval = await store.answer(approval, approve=answer == "confirm", through="link")
    if approval is None or (question := approval.request.question) is None:
        return visit.say("This request is over", "It has been answered, or has expired. It can do nothing more.", 410)
    if approval.state != "pending":
        return visit.say(*_ANSWERS[approval.state])
    approval.request.unabridge()
    call = approval.request.call.readable()
    return visit.show(
        "confirm.html",
        call=call,
        purpose=purpose_of(question.description),
        values=lines_of(call["params"]),
        reason=to_the_user(approval.request.reason),
    )
