"""Hand-offs, messages and shared state: each a few calls of a capability or a built-in."""

import asyncio
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypedDict, Unpack

from agent_reach.common import exact_json
from agent_reach.common.built_ins import CANCEL, GET_STATE, PUT_STATE, SEND, VERSION_CONFLICT, WAIT
from agent_reach.common.clock import backoff
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.providers import CONFIRMATION_REQUIRED, TERMS, Terms
from agent_reach.sdk.arguments import CallOptions
from agent_reach.sdk.outcome import CallFailed, Outcome, Status

OUTAGE_TIMEOUT = 30.0  # seconds for which `wait` goes on without a sidecar or a control plane


class _Client(Protocol):
    bound: CallOptions

    async def call(
        self, capability: str, params: Mapping[str, Json] | None, **options: Unpack[CallOptions]
    ) -> Outcome: ...


class StatedTerms(TypedDict, total=False):
    goal: str
    criteria: Sequence[str]
    output: JsonObject
    deadline: float  # seconds
    max_hops: int
    background: bool  # return the handle at once


class About(TypedDict, total=False):
    task: str
    dependencies: Sequence[str]
    source: str


class Versioned(NamedTuple):
    value: Json
    version: int  # zero if the key does not exist


class Peers:
    """`client.peers`. Results are whole, unless the client was given `max_tokens`. A callback may block or be async."""

    def __init__(self, client: _Client) -> None:
        self._client, self._full = client, "max_tokens" not in client.bound

    async def hand_off(
        self,
        capability: str,
        params: Mapping[str, Json] | None = None,
        *,
        task_id: str = "",
        confirm: Callable[[Terms], Any] | None = None,
        on_progress: Callable[[Json], Any] | None = None,
        **terms: Unpack[StatedTerms],
    ) -> Outcome:
        """Hands a task to another agent, and waits for its end. The same `task_id` never runs it twice.

        If the receiver restates the terms differently, it runs only if `confirm` returns true for them.
        """
        stated: JsonObject = {**terms, "background": True} if on_progress else {**terms}

        async def offer() -> Outcome:
            given = {**(params or {}), TERMS: stated} if stated else params
            return await self._client.call(capability, given, idempotency_key=task_id, full=self._full)

        outcome = await offer()
        if confirm and outcome.error and outcome.error.code == CONFIRMATION_REQUIRED:
            if not await _called(confirm, Terms.read(exact_json.dumps(outcome.data["restated"]))):
                return outcome
            stated["confirm"] = outcome.data["confirm"]
            outcome = await offer()
        handle = _handle_in(outcome)
        return await self.wait(handle, on_progress) if handle and not terms.get("background") else outcome

    async def wait(self, handle: str, on_progress: Callable[[Json], Any] | None = None) -> Outcome:
        """Waits for the end of a task, or for a request's response."""
        shown, last_ok = None, time.monotonic()
        while True:
            timeout = 1 if on_progress else 30
            outcome = await self._client.call(WAIT, {"job": handle}, timeout=timeout, full=self._full)
            if _handle_in(outcome):
                last_ok = time.monotonic()
                if on_progress and outcome.data["progress"] != shown:
                    await _called(on_progress, shown := outcome.data["progress"])
            elif outcome.error and outcome.error.retryable and time.monotonic() < last_ok + timeout + OUTAGE_TIMEOUT:
                await asyncio.sleep(0.2)
            else:
                return outcome

    async def cancel(self, handle: str) -> Outcome:
        return await self._client.call(CANCEL, {"job": handle}, repeat=True)

    async def request(self, to: str, payload: Json, **about: Unpack[About]) -> Outcome:
        """The data is the response's envelope or, if none comes within the call's timeout, a handle for `wait`."""
        return await self._send(kind="request", to=to, payload=payload, **about)

    async def respond(self, request: Mapping[str, Json], payload: Json, **about: Unpack[About]) -> Outcome:
        """`request` is an envelope from `reach.messages`."""
        fields = {"task": request["task"], **about}
        return await self._send(kind="response", in_reply_to=request["id"], payload=payload, **fields)

    async def notify(self, to: str, payload: Json, **about: Unpack[About]) -> Outcome:
        return await self._send(kind="notify", to=to, payload=payload, **about)

    async def broadcast(self, payload: Json, to: str = "*", **about: Unpack[About]) -> Outcome:
        return await self._send(kind="broadcast", to=to, payload=payload, **about)

    async def _send(self, **envelope: Json) -> Outcome:
        return await self._client.call(SEND, envelope, repeat=True, full=self._full)


class State:
    """`client.state`: the values that the agents working on a run share. Its methods raise `CallFailed`."""

    def __init__(self, client: _Client) -> None:
        self._client = client

    async def get(self, key: str) -> Versioned:
        return Versioned(**(await self._client.call(GET_STATE, {"key": key}, full=True)).unwrap())

    async def put(self, key: str, value: Json, version: int) -> int:
        """Returns the new version. It fails with VERSION_CONFLICT unless the key still has `version`."""
        # Another writer's identical write is not this one, so it must not be answered in its place.
        outcome = await self._client.call(PUT_STATE, {"key": key, "value": value, "version": version}, repeat=True)
        return int(outcome.unwrap()["version"])

    async def update(
        self, key: str, merge: Callable[[Json], Json], *, default: Json = None, timeout: float = 60
    ) -> Json:
        """Stores `merge(value)` and returns it, starting over whenever another writer comes first."""
        give_up, conflicts = time.monotonic() + timeout, 0
        while True:
            value, version = await self.get(key)
            merged = await _called(merge, value if version else exact_json.loads(exact_json.encode(default)))
            try:
                await self.put(key, merged, version)
            except CallFailed as failure:
                if failure.error.code != VERSION_CONFLICT or time.monotonic() > give_up:
                    raise
            else:
                return merged
            await asyncio.sleep(backoff(conflicts := conflicts + 1, 0.01, 1.0))


def _handle_in(outcome: Outcome) -> str:
    data = outcome.data if outcome.status is Status.DEGRADED else None
    return data["job"] if isinstance(data, dict) and data.keys() == {"job", "progress"} else ""


async def _called(callback: Callable[[Any], Any], value: Any) -> Any:
    result = callback(value) if inspect.iscoroutinefunction(callback) else await asyncio.to_thread(callback, value)
    return await result if inspect.isawaitable(result) else result
