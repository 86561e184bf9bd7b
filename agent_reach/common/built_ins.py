"""The names of the product's own capabilities."""

BUILT_IN_PREFIX = "reach."

FETCH = "reach.fetch"
RUN = "reach.run"
DRY_RUN = "reach.dry_run"
WAIT = "reach.wait"
WAIT_FOR_APPROVAL = "reach.approval"
CANCEL = "reach.cancel"
ROLLBACK = "reach.rollback"
SEND = "reach.send"
MESSAGES = "reach.messages"
GET_STATE = "reach.state.get"
PUT_STATE = "reach.state.put"

HANDLES_THAT_WAIT_FOR_PEOPLE = ("workflow-", "consent-")  # how those begin that WAIT may need minutes for

VERSION_CONFLICT = "VERSION_CONFLICT"  # the error code of a PUT_STATE that another writer came before
SCRIPT_ERROR = "SCRIPT_ERROR"  # the error code of a RUN whose own code is at fault


def mailbox_of(agent: str) -> str:
    """The subscription that `reach.messages` stands for. No capability's name has a colon."""
    return f"{MESSAGES}:{agent}"
