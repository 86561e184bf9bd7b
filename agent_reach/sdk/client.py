"""The asynchronous client."""

import copy
from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Any, Self, Unpack

from agent_reach.common.built_ins import DRY_RUN, FETCH, WAIT_FOR_APPROVAL
from agent_reach.common.defaults import sidecar_address
from agent_reach.common.discovery import Listing, Resolution
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import Failure
from agent_reach.common.wire import error_of, failed
from agent_reach.sdk import discovery
from agent_reach.sdk.arguments import (
    CallOptions,
    SubscribeOptions,
    check_count,
    merge_options,
    milliseconds,
    params_text,
)
from agent_reach.sdk.caller import serving
from agent_reach.sdk.confirmations import decision, with_confirmations
from agent_reach.sdk.connection import Connection
from agent_reach.sdk.events import Event, Subscription
from agent_reach.sdk.outcome import Error, Outcome, ReachError
from agent_reach.sdk.peers import Peers, State
from agent_reach.v1 import sidecar_pb2 as pb


class AsyncClient:
    """Calls through the sidecar at `address`, else `REACH_SIDECAR`, else 127.0.0.1:7400.

    Any number of tasks on one event loop can share it. It connects on first use, and again when it must.
    """

    def __init__(self, address: str | None = None) -> None:
        self.connection = Connection(sidecar_address(address))
        self.bound: CallOptions = {}
        self._owns_connection = True

    def run(self, run_id: str, /, **options: Unpack[CallOptions]) -> Self:
        """A client for one conversation, on the same stream. Its options, such as `context`, go with every call."""
        run = copy.copy(self)
        run.bound = {**merge_options(self.bound, options), "run_id": run_id}
        run._owns_connection = False
        return run

    @property
    def peers(self) -> Peers:
        return Peers(self)

    @property
    def state(self) -> State:
        return State(self)

    async def call(
        self, capability: str, params: Mapping[str, Json] | str | None = None, **options: Unpack[CallOptions]
    ) -> Outcome:
        """Makes one call. `params` is a mapping, or JSON text as a model wrote it. A failure is an outcome."""
        fields: dict[str, Json] = {**(merge_options(self.bound, options) if self.bound else options)}
        if caller := serving.get():
            fields = caller.inherited_by(fields)
        confirm = fields.pop("confirm", None)
        if timeout := fields.pop("timeout", None):
            fields["timeout_ms"] = milliseconds(timeout)
        if fields.get("run_budget") is not None:
            fields["run_budget"] = str(fields["run_budget"])
        check_count("max_tokens", fields.get("max_tokens"))
        try:
            text = params_text(params)
        except Failure as failure:
            return Outcome(failed(failure))
        try:
            call = pb.Call(capability=capability, params_json=text, **fields)
        except TypeError as error:  # protobuf does not say which field
            raise TypeError("An option has the wrong type. `run_id` and `context` values must be text.") from error
        send = self.connection.call
        return Outcome(await (with_confirmations(send, call, confirm) if confirm else send(call)))

    async def decide(self, confirmation_id: str, approve: bool, **options: Unpack[CallOptions]) -> Outcome:
        """Gives the user's answer to a confirmation that was left open, under the run and context that it came with."""
        answered: Any = {**options, "decision": decision(approve)}  # not an option, which `run` could bind to all calls
        return await self.call(WAIT_FOR_APPROVAL, {"id": confirmation_id}, **answered)

    async def fetch(
        self,
        ref: str,
        path: str = "",
        offset: int = 0,
        *,
        find: str = "",
        lines: str = "",
        **options: Unpack[CallOptions],
    ) -> Outcome:
        """Reads more of a truncated result, under the `context` that it came with. `path` is JMESPath."""
        wanted = {name: value for name, value in (("find", find), ("lines", lines)) if value}
        return await self.call(FETCH, {"ref": ref, "path": path, "offset": offset, **wanted}, **options)

    async def resolve(
        self, intent: str, /, *, top_k: int = 0, min_confidence: float | None = None, **options: Unpack[CallOptions]
    ) -> Resolution:
        """The capabilities that fit an intent. It uses the run, the end user and `timeout`. Raises `ReachError`."""
        fields: dict[str, Json] = {**merge_options(self.bound, options)}
        if caller := serving.get():
            fields = caller.inherited_by(fields)
        asker: dict[str, Json] = {name: fields.get(name) for name in ("run_id", "context", "user_token", "lineage")}
        check_count("top_k", top_k)
        request = pb.ResolveRequest(intent=intent, top_k=top_k, min_confidence=min_confidence, **asker)
        return await discovery.resolve(self.connection, request, milliseconds(fields.get("timeout") or 0) / 1000)

    async def capabilities(
        self,
        *,
        at_most: int = 0,
        changed_from: str = "",
        capability: str = "",
        group: str | None = None,
        offset: int = 0,
    ) -> Listing:
        """The queries and actions that this agent may call. See `ListRequest` in sidecar.proto. Raises `ReachError`."""
        request = pb.ListRequest(
            at_most=at_most, changed_from=changed_from, capability=capability, group=group, offset=offset
        )
        return await discovery.ask(self.connection, request)

    async def dry_run(self, calls: Iterable[tuple[str, Mapping[str, Json]]], **options: Unpack[CallOptions]) -> Outcome:
        """The verdict and the cost of each capability and its parameters, ungated. None of the calls is made."""
        listed = [{"capability": capability, "params": dict(params)} for capability, params in calls]
        return await self.call(DRY_RUN, {"calls": listed}, **merge_options({"full": True}, options))

    async def subscribe(
        self, capability: str, params: Mapping[str, Json] | str | None = None, **options: Unpack[SubscribeOptions]
    ) -> AsyncGenerator[Event, None]:
        """A subscription's events, each acknowledged once the loop's body has ended. Raises `ReachError`."""
        subscription = self.subscription(capability, params, options)
        try:
            while event := await subscription.next():
                yield event
        finally:
            await subscription.close()

    def subscription(
        self, capability: str, params: Mapping[str, Json] | str | None, options: SubscribeOptions
    ) -> Subscription:
        """What `subscribe` iterates over, for the blocking client."""
        check_count("max_tokens", options.get("max_tokens"))
        fields: dict[str, Json] = {**options}
        token = fields.pop("user_token", "") or self.bound.get("user_token", "")
        try:
            opening = pb.SubscribeRequest(capability=capability, params_json=params_text(params), **fields)
        except Failure as failure:
            raise ReachError(Error.from_message(error_of(failure))) from None
        opening.context.update({**self.bound.get("context", {}), **opening.context})
        opening.run_id = self.bound.get("run_id", "")
        return Subscription(self.connection, opening, token if callable(token) else lambda: token)

    async def close(self) -> None:
        if self._owns_connection:
            await self.connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
