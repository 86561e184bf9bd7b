"""How a call ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import IntEnum
from functools import cached_property
from typing import Any

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.render import render
from agent_reach.v1 import sidecar_pb2 as pb


class Status(IntEnum):
    OK = pb.STATUS_OK
    DEGRADED = pb.STATUS_DEGRADED
    DENIED = pb.STATUS_DENIED
    TIMEOUT = pb.STATUS_TIMEOUT
    ERROR = pb.STATUS_ERROR


@dataclass(frozen=True)
class Error:
    code: str
    message: str
    suggestion: str = ""
    retryable: bool = False
    retry_after: float = 0.0  # seconds
    data: Json = field(default=None, compare=False)  # the outcome's, such as an approval's id

    @classmethod
    def from_message(cls, error: pb.Error, data: Json = None) -> "Error":
        return cls(error.code, error.message, error.suggestion, error.retryable, error.retry_after_ms / 1000, data)


@dataclass(frozen=True)
class Confirmation:
    """A call that waits for the person in the conversation. Show them `text`, as plain text and whole."""

    id: str
    capability: str
    params: JsonObject
    reason: str
    text: str
    nested: bool = False  # made by a script or a workflow, and not the call that was sent


class ReachError(Exception):
    """The root of everything that the SDK raises."""

    def __init__(self, error: Error) -> None:
        super().__init__(f"{error.code}: {error.message} {error.suggestion}".rstrip())
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        """A `multiprocessing` pool waits for ever for an exception that it cannot unpickle."""
        return type(self), (self.error,)


class CallFailed(ReachError):
    """From `Outcome.unwrap`."""

    def __init__(self, outcome: "Outcome", error: Error) -> None:
        super().__init__(error)
        self.outcome = outcome

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.outcome, self.error)


class Outcome:
    """A result or a failure. A failed call is an outcome too, so that a model can be shown it."""

    def __init__(self, message: pb.Outcome) -> None:
        self.message = message

    @property
    def status(self) -> Status:
        return Status(self.message.status)

    @property
    def ok(self) -> bool:
        """Whether there is a result. A degraded one counts, and its summary says how it falls short."""
        return self.message.status in (pb.STATUS_OK, pb.STATUS_DEGRADED)

    @cached_property
    def data(self) -> Json:
        """The result. Numbers are exact: `int`, or `Decimal` for any other."""
        return exact_json.loads(self.message.data_json or "null")

    @property
    def data_json(self) -> str:
        return self.message.data_json

    @property
    def error(self) -> Error | None:
        return Error.from_message(self.message.error, self.data) if self.message.HasField("error") else None

    @property
    def summary(self) -> str:
        return self.message.summary

    @property
    def truncated(self) -> bool:
        return self.message.truncated

    @property
    def replayed(self) -> bool:
        """Whether this is an earlier call's stored outcome, so that nothing was sent for this one."""
        return self.message.replayed

    @property
    def untrusted(self) -> bool:
        """Whether it holds untrusted content. Only an agent with `after_untrusted` is told."""
        return self.message.untrusted

    @property
    def ref(self) -> str:
        return self.message.ref

    @property
    def source(self) -> str:
        return self.message.source

    @property
    def next_steps(self) -> Sequence[str]:
        return self.message.next_steps

    @property
    def text(self) -> str:
        """The whole outcome, as a model should read it."""
        return render(self.message)

    @property
    def media(self) -> Sequence[pb.Media]:
        """The images and audio that the text names by their refs, each with its `content_type` and `data`."""
        return self.message.media

    @property
    def confirmations(self) -> list[Confirmation]:
        """What the user has yet to answer, for a call that was given `confirm`. They are not part of `text`."""
        return [
            Confirmation(one.id, one.capability, exact_json.loads(one.params_json), one.reason, one.text, one.nested)
            for one in self.message.confirmations
        ]

    @property
    def trace_id(self) -> str:
        return self.message.trace_id

    @property
    def cost(self) -> Decimal:
        return Decimal(self.message.cost_micros) / 1_000_000

    @property
    def attempts(self) -> Sequence[pb.Attempt]:
        return self.message.attempts

    def unwrap(self) -> Json:
        """The result, for code that would rather have an exception. Raises `CallFailed`."""
        if error := self.error:
            raise CallFailed(self, error)
        return self.data

    def __repr__(self) -> str:
        error = self.error
        detail = f"{error.code}: {error.message}" if error else self.data_json[:200]
        return f"<Outcome {self.status.name} {detail}>"
