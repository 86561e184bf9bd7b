"""The deadline of one attempt, and what a failure at each moment of it says about the request's effect."""

import asyncio
import os
from types import TracebackType
from typing import Any, Self

from agent_reach.common.exact_json import Json, preview
from agent_reach.common.failure import Cause, Code, Effect, Failure
from agent_reach.connectors.base import Attempt, Connector


class CredentialRefusedError(ConnectionError):
    """The upstream would not open a connection for this credential."""


class Exchange:
    """Turns the deadline and any `OSError` into a `Failure`.

    async with Exchange(connector, attempt) as exchange:
        connection = await ...
        exchange.may_have_effect = True  # just before the step that cannot be taken back
        return await ...
    """

    def __init__(self, connector: Connector[Any, Any], attempt: Attempt) -> None:
        self.may_have_effect = False
        self._connector = connector
        self._deadline = asyncio.timeout(attempt.timeout)

    async def __aenter__(self) -> Self:
        await self._deadline.__aenter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            await self._deadline.__aexit__(kind, error, traceback)
        except TimeoutError as timeout:
            error = timeout
        if isinstance(error, OSError):
            raise self._failure(error) from None

    def _failure(self, error: OSError) -> Failure:
        if isinstance(error, CredentialRefusedError):
            message = f"{self._connector.name} did not accept the connector's credential."
            return Failure(Code.UPSTREAM_ERROR, message, "Tell the operator.", cause=Cause.CREDENTIAL)
        if self.may_have_effect:
            return self._connector.interrupted(reason_of(error))
        if isinstance(error, TimeoutError):
            failure = self._connector.interrupted("the time ran out, and nothing was changed")
            failure.effect = Effect.NONE
            return failure
        return self._connector.unreachable(reason_of(error))


def reason_of(error: OSError) -> str:
    """Why I/O failed, without the address or path that Python adds."""
    if isinstance(error, TimeoutError):
        return "the time ran out"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return (error.strerror or str(error)).rstrip(".")


class ReportedFailure(Failure):
    """Keeps the upstream's words whole, because a secret in them cannot be found once it has been cut in two."""

    upstream = explanation = ""

    def quote(self, explanation: str) -> None:
        self.explanation, words = explanation, " ".join(explanation.split())
        self.message = f"{self.upstream} reported a failure{': ' + preview(words, 1000) if words else ''}."


def reported(upstream: str, explanation: str, effect: Effect, data: Json = None) -> Failure:
    """The upstream answered that the request failed."""
    failure = ReportedFailure(Code.UPSTREAM_ERROR, "", "Do not repeat the call unchanged.", effect=effect, data=data)
    failure.upstream = upstream
    failure.quote(explanation)
    return failure


def too_large(what: str, effect: Effect) -> Failure:
    return Failure(Code.TOO_LARGE, f"{what}.", "Ask for less, or tell the operator to raise the limit.", effect=effect)
