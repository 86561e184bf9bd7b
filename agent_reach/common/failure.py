"""The one way in which a call fails. Stages and connectors raise `Failure`; each interface translates it once."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from enum import Enum, StrEnum, auto
from typing import Any

from agent_reach.common.exact_json import Json, preview
from agent_reach.common.spelling import did_you_mean


class Code(StrEnum):
    """The product's own error codes. A capability can define more."""

    NOT_ALLOWED = "NOT_ALLOWED"
    RATE_LIMITED = "RATE_LIMITED"
    BUDGET_EXCEEDED = "BUDGET_EXCEEDED"
    PRECONDITION_FAILED = "PRECONDITION_FAILED"
    APPROVAL_REQUIRED = "APPROVAL_REQUIRED"
    AUTHORIZATION_REQUIRED = "AUTHORIZATION_REQUIRED"
    LOOP_DETECTED = "LOOP_DETECTED"
    DEADLINE_EXCEEDED = "DEADLINE_EXCEEDED"
    INVALID_PARAMS = "INVALID_PARAMS"
    UPSTREAM_ERROR = "UPSTREAM_ERROR"
    OUTCOME_UNKNOWN = "OUTCOME_UNKNOWN"
    IN_PROGRESS = "IN_PROGRESS"
    KEY_REUSED = "KEY_REUSED"
    DUPLICATE_ACTION = "DUPLICATE_ACTION"
    SCHEMA_UNSAFE = "SCHEMA_UNSAFE"
    UNAVAILABLE = "UNAVAILABLE"
    OVERLOADED = "OVERLOADED"
    TOO_LARGE = "TOO_LARGE"
    CALLER_GONE = "CALLER_GONE"


_DENIALS = frozenset(
    {
        Code.NOT_ALLOWED,
        Code.RATE_LIMITED,
        Code.BUDGET_EXCEEDED,
        Code.PRECONDITION_FAILED,
        Code.APPROVAL_REQUIRED,
        Code.AUTHORIZATION_REQUIRED,
        Code.LOOP_DETECTED,
    }
)


class Effect(Enum):
    """What an action did upstream. It means nothing for a query."""

    NONE = auto()  # provably nothing: never sent, or turned away
    UNKNOWN = auto()  # it may have been carried out
    APPLIED = auto()  # carried out, although its result cannot be returned


class Cause(Enum):
    """Whether the sidecar itself may try again."""

    PERMANENT = auto()
    TRANSIENT = auto()  # the network, a time-out, 429 or 5xx
    CREDENTIAL = auto()  # a fresh credential may help


@dataclass(eq=False)
class Failure(Exception):
    """Why a call failed, in words that a model can act on."""

    code: str
    message: str
    suggestion: str = ""
    _: KW_ONLY
    retryable: bool = False  # whether the *caller* may send the same call again
    retry_after: float = 0.0  # seconds
    effect: Effect = Effect.NONE
    effect_is_declared: bool = False  # by the catalog, which is believed
    cause: Cause = Cause.PERMANENT
    never_left: bool = False  # refused here before any request was made, so it counts toward no limit
    reply: Any = None  # the upstream's `Reply`, of which the SDK knows nothing; for conditions, never shown whole
    data: Json = None  # details for the caller, returned as the outcome's data
    ref: str = ""  # set by the gate, if it kept only a part of `data`

    @property
    def status(self) -> str:
        if self.code in _DENIALS:
            return "STATUS_DENIED"
        return "STATUS_TIMEOUT" if self.code == Code.DEADLINE_EXCEEDED else "STATUS_ERROR"

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def invalid_params(message: str) -> Failure:
    advice = "Correct the parameters and call again. Nothing was sent."
    return Failure(Code.INVALID_PARAMS, message, advice, never_left=True)


def no_capability(name: str, granted: Iterable[str] = ()) -> Failure:
    """The same for one that is forbidden as for one that does not exist. Only one of `granted` is suggested."""
    message = f"This agent has no capability named {preview(name)}."
    advice = did_you_mean(name, granted) or "Check the name, or look for a capability that fits the task."
    return Failure(Code.NOT_ALLOWED, message, advice)


def unavailable(message: str) -> Failure:
    """A part of Agent-Reach itself cannot serve the call just now."""
    return Failure(Code.UNAVAILABLE, message, "Nothing was sent. Try again shortly.", retryable=True, retry_after=1)


def no_catalog() -> Failure:
    return unavailable("The sidecar has not received its catalog yet.")


def shutting_down() -> Failure:
    return unavailable("The sidecar is shutting down.")


def transient(message: str, effect: Effect = Effect.NONE, code: str = Code.UPSTREAM_ERROR) -> Failure:
    """An upstream gave no reply, and may give one next time."""
    return Failure(code, message, "Try again later.", retryable=True, effect=effect, cause=Cause.TRANSIENT)


def outcome_unknown(what_happened: str) -> Failure:
    return Failure(
        Code.OUTCOME_UNKNOWN,
        f"{what_happened} The action may or may not have taken effect.",
        "Do not repeat it. Check whether it took effect, or tell a person.",
        effect=Effect.UNKNOWN,
    )
