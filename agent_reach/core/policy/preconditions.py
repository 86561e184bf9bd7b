"""When a precondition is checked, and what its query's answer means."""

from collections.abc import Mapping

from agent_reach.catalog.actions import Precondition
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Code, Failure
from agent_reach.core.policy.conditions import Doubt, first_unmet, may_hold

_UNCHECKED = "A precondition could not be checked"


def applies(spec: Precondition, params: JsonObject, context: Mapping[str, str]) -> bool:
    return spec.when is None or may_hold(spec.when, {"params": params, "context": dict(context)})


def check(spec: Precondition, params: JsonObject, context: Mapping[str, str], result: Json) -> None:
    """Raises `Failure` unless the precondition is sure to hold."""
    try:
        unmet = first_unmet(spec.require, {"params": params, "context": dict(context), "result": result})
    except Doubt as doubt:
        raise _refusal(f"{_UNCHECKED}: {doubt}.", "Check the parameters, or tell the operator.") from None
    if unmet:
        message = spec.message.strip() or f"A precondition does not hold: {unmet} is not as it must be."
        raise _refusal(message, spec.suggestion or "Do not repeat the call unchanged.")


def unchecked(failure: Failure) -> Failure:
    """What the action gets when its query fails."""
    if failure.code in (Code.APPROVAL_REQUIRED, Code.AUTHORIZATION_REQUIRED):
        return failure  # nothing has failed yet: the same call goes through once it is given
    advice = "Tell the operator." if failure.code == Code.NOT_ALLOWED else failure.suggestion
    refusal = _refusal(f"{_UNCHECKED}: {failure.message}", advice)
    refusal.retryable, refusal.retry_after = failure.retryable, failure.retry_after
    return refusal


def degraded() -> Failure:
    return _refusal(f"{_UNCHECKED}: its query gave only a degraded result.", "Try again later.")


def _refusal(message: str, suggestion: str) -> Failure:
    return Failure(Code.PRECONDITION_FAILED, f"{message} The action was not sent.", suggestion)
