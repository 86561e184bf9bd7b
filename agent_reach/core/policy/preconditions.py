"""When a precondition is checked, what its query is asked, and what the answer means."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from agent_reach.catalog.actions import Precondition
from agent_reach.catalog.model import Capability, Grant
from agent_reach.common.exact_json import Json, JsonObject, as_text, dumps
from agent_reach.common.failure import Code, Failure
from agent_reach.common.params.secrets import SecretParams
from agent_reach.core.policy.conditions import Doubt, first_unmet, local_time, may_hold
from agent_reach.templates import Placeholder, Scope, placeholders_in

CALL_FIELDS = ("agent", "capability", "kind", "run_id", "params", "context")
MAX_QUOTED = 500

_UNCHECKED = "A precondition could not be checked"
_NOT_DONE = {"action": "The action was not sent.", "query": "The query was not made."}


def preconditions_of(capability: Capability, grants: tuple[Grant, ...]) -> tuple[Precondition, ...]:
    """The grants' come first, so that nothing is read for a call that the agent may not make."""
    return (*(spec for grant in grants for spec in grant.preconditions), *capability.preconditions)


def describes_call(placeholder: Placeholder) -> bool:
    """`{call.agent}` and its like never read a parameter, which a model could otherwise give that name."""
    root, *rest = placeholder.name.split(".")
    return root == "call" and bool(rest) and rest[0] in CALL_FIELDS


class Subject(NamedTuple):
    """The call that is judged."""

    agent: str
    capability: str
    kind: str
    run_id: str
    params: JsonObject
    context: Mapping[str, str]
    secrets: SecretParams
    moment: float  # since the epoch

    def scope(self, spec: Precondition, scope: Scope) -> Scope:
        """What the placeholders in `spec.params` can read, given the call's own `scope`."""
        if not any(map(describes_call, placeholders_in(spec.params))):
            return scope
        return {**scope, "call": self._described(self.secrets.masked(self.params))}

    def applies(self, spec: Precondition) -> bool:
        return spec.when is None or may_hold(spec.when, self._facts(spec))

    def check(self, spec: Precondition, result: Json = None) -> None:
        """Raises `Failure` unless the precondition is sure to hold."""
        facts = {**self._facts(spec), "result": result}
        try:
            unmet = first_unmet(spec.require, facts)
        except Doubt as doubt:
            message = f"{_UNCHECKED}: {doubt}.{_reason(spec, facts)}"
            raise self._refusal(message, "Check the parameters, or tell the operator.") from None
        if unmet:
            message = spec.message.strip() or f"A precondition does not hold: {unmet} is not as it must be."
            raise self._refusal(message + _reason(spec, facts), spec.suggestion or "Do not repeat the call unchanged.")

    def unchecked(self, failure: Failure) -> Failure:
        """What the call gets when its precondition's query fails."""
        if failure.code in (Code.APPROVAL_REQUIRED, Code.AUTHORIZATION_REQUIRED):
            return failure  # nothing has failed yet: the same call goes through once it is given
        advice = "Tell the operator." if failure.code == Code.NOT_ALLOWED else failure.suggestion
        refusal = self._refusal(f"{_UNCHECKED}: {failure.message}", advice)
        refusal.retryable, refusal.retry_after = failure.retryable, failure.retry_after
        return refusal

    def degraded(self) -> Failure:
        return self._refusal(f"{_UNCHECKED}: its query gave only a degraded result.", "Try again later.")

    def _described(self, params: JsonObject) -> JsonObject:
        return {name: getattr(self, name) for name in CALL_FIELDS} | {"params": params, "context": dict(self.context)}

    def _facts(self, spec: Precondition) -> JsonObject:
        call = self._described(self.params)
        return {
            "params": self.params,
            "context": call["context"],
            "call": call,
            **local_time(spec.timezone, self.moment),
        }

    def _refusal(self, message: str, suggestion: str) -> Failure:
        return Failure(Code.PRECONDITION_FAILED, f"{message} {_NOT_DONE.get(self.kind, '')}".rstrip(), suggestion)


def _reason(spec: Precondition, facts: JsonObject) -> str:
    """It is another system's text, so it is quoted, on one line."""
    found = None
    with suppress(ValueError):
        found = spec.reason.search(facts) if spec.reason else None
    if found in (None, "", [], {}):
        return ""
    text = "; ".join(map(as_text, found if isinstance(found, list) else [found]))
    return f" The reason given: {dumps(text[:MAX_QUOTED] + '…' * (len(text) > MAX_QUOTED))}."
