"""What every adapter is built on: a dispatcher on a client, for code that blocks and for code that awaits."""

import asyncio
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar, cast

from agent_reach.adapters.dispatcher import PATIENCE, Answer, Caller, Dispatcher
from agent_reach.adapters.keys import keys_at
from agent_reach.adapters.tools import FIND, Tool
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Failure
from agent_reach.common.params.reading import parse_params
from agent_reach.sdk.client import AsyncClient
from agent_reach.sdk.outcome import Confirmation
from agent_reach.sdk.sync import Client, start, wait_for

T = TypeVar("T")


class Toolbox:
    """With a `Client`, every method works. With an `AsyncClient`, only those that are awaited.

    A call's run id, context and trace are `caller`'s, else the client's, else `default_run` and the current span.
    """

    def __init__(self, client: Client | AsyncClient) -> None:
        self._blocks = isinstance(client, Client)
        self._client = client.asynchronous if isinstance(client, Client) else client
        self._dispatcher = Dispatcher(self._client, keys_at(self._client.connection.address))
        self._patience = self._client.bound.get("timeout") or PATIENCE

    def tools(self) -> list[Tool]:
        """Raises `ReachError` if the sidecar cannot say."""
        return self._wait(self._dispatcher.tools())

    async def atools(self) -> list[Tool]:
        return await self._await(self._dispatcher.tools())

    def call(
        self, name: str, arguments: Json, call_id: str = "", caller: Caller | None = None, default_run: str = ""
    ) -> Answer:
        """`arguments` is a mapping, or JSON text. A failure is an answer too."""
        caller = self.complete(caller, default_run)
        return self._wait(self._dispatcher.dispatch(name, arguments, call_id, caller, self._patience))

    async def acall(
        self, name: str, arguments: Json, call_id: str = "", caller: Caller | None = None, default_run: str = ""
    ) -> Answer:
        caller = self.complete(caller, default_run)
        return await self._await(self._dispatcher.dispatch(name, arguments, call_id, caller, self._patience))

    def decide(self, confirmation_id: str, approve: bool, caller: Caller | None = None, default_run: str = "") -> None:
        """Gives the user's answer to one of an answer's `confirmations`. Then make the same call again."""
        self._wait(self._client.decide(confirmation_id, approve, **self.complete(caller, default_run)))

    async def adecide(
        self, confirmation_id: str, approve: bool, caller: Caller | None = None, default_run: str = ""
    ) -> None:
        await self._await(self._client.decide(confirmation_id, approve, **self.complete(caller, default_run)))

    def target_of(self, name: str, arguments: str) -> tuple[str, JsonObject] | None:
        """The capability and the parameters that a tool call names. None if it is a search, or is malformed."""
        with suppress(Failure):
            capability, params = self._dispatcher.target_of(name, arguments)
            return None if name == FIND else (capability, parse_params(params))
        return None

    async def foresee(self, capability: str, params: JsonObject, caller: Caller) -> list[Confirmation]:
        return await self._await(self._dispatcher.foresee(capability, params, caller))

    def complete(self, caller: Caller | None, default_run: str) -> Caller:
        bound, given = self._client.bound, caller or {}
        if unknown := sorted(given.keys() - Caller.__annotations__.keys()):
            raise TypeError(f"A caller has {', '.join(Caller.__annotations__)}, but no {', '.join(unknown)}.")
        return {
            **given,
            "run_id": given.get("run_id") or bound.get("run_id") or default_run,
            "context": {**bound.get("context", {}), **given.get("context", {})},
            "user_token": given.get("user_token", bound.get("user_token", "")),
            "traceparent": given.get("traceparent") or bound.get("traceparent") or _current_trace(),
        }

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        if not self._blocks:
            work.close()
            raise TypeError("These tools are on an AsyncClient, which cannot block. Await them, or use a Client.")
        return wait_for(work)

    async def _await(self, work: Coroutine[Any, Any, T]) -> T:
        return await (asyncio.wrap_future(start(work)) if self._blocks else work)


def _current_trace() -> str:
    """An agent that has not loaded OpenTelemetry has no span."""
    trace = cast(Any, sys.modules.get("opentelemetry.trace"))
    if trace is None or not (span := trace.get_current_span().get_span_context()).is_valid:
        return ""
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
