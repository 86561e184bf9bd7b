"""Why an action was not sent, in words that keep a model from finding a way around."""

from agent_reach.common.failure import Code, Effect, Failure, unavailable
from agent_reach.core.actions.duplicates import Relation
from agent_reach.v1 import actions_pb2 as pb
from sidecar.pipeline.call import Result, Unfinished


class Unapproved(Exception):
    """The claim lacks the approval with this subject. The approval stage turns it into a request."""

    def __init__(self, subject: str) -> None:
        self.subject = subject


def check_permitted(verdict: pb.Verdict) -> None:
    if verdict.kind == pb.Verdict.KIND_UNAPPROVED:
        raise Unapproved(verdict.id)
    if verdict.no_room:
        raise unavailable(verdict.no_room)
    if verdict.kind == pb.Verdict.KIND_WRITES_LOST:
        message = "Actions are stopped, because the record of earlier ones was partly lost. Nothing was sent."
        raise Failure(Code.UNAVAILABLE, message, "Tell the operator: `reach inbox` has the cause.")


def key_reused() -> Failure:
    message = "This idempotency key belongs to an earlier call with other parameters. Nothing was sent."
    return Failure(Code.KEY_REUSED, message, "Send the first call unchanged, or use a new key for a different action.")


def key_of_another_user() -> Failure:
    message = "This action's idempotency key belongs to another end user's action. Nothing was sent."
    return Failure(
        Code.KEY_REUSED, message, "If the two are different, the operator must add {context.user} to the key."
    )


def in_progress(relation: Relation) -> Failure:
    if relation is Relation.SAME_KEY:
        message, advice = "This action is still running.", "Call again with the same key to get its outcome."
        return Failure(Code.IN_PROGRESS, message, advice, retryable=True, retry_after=1, effect=Effect.UNKNOWN)
    message = "An identical action is still running, so this one was not sent."
    if relation is Relation.SEPARATE:
        return Failure(Code.IN_PROGRESS, message, "Call again. They take turns.", retryable=True, retry_after=1)
    # Not retryable: once the first has succeeded, this call would run as a deliberate repeat.
    return Failure(Code.IN_PROGRESS, message, "Do not repeat it. Wait for the first.", effect=Effect.UNKNOWN)


def duplicate_of(earlier: Result | Failure) -> Failure:
    """Not retryable, because only the caller can tell whether the earlier action was the one that it meant."""
    message = (
        "This call was not sent. An identical action was sent from another run or under another key, and its caller "
        "may not know what became of it."
    )
    if isinstance(earlier, Unfinished):
        message = f"{message} It was answered with a handle. {earlier.summary}"
    elif isinstance(earlier, Failure):
        message = f"{message} It was answered {earlier} {earlier.suggestion}"
    elif earlier.data is None:
        message = f"{message} It took effect. {earlier.summary}"
    else:
        message = f"{message} It took effect, and the data here is its result. {earlier.summary}"
    advice = "If that is the action you meant, do not send it again. If you mean one more, make the same call again."
    return Failure(Code.DUPLICATE_ACTION, message.rstrip(), advice, data=earlier.data)
