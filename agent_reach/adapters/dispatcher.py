"""Turns a model's tool call into a call on the sidecar, and the outcome into what the model reads.

What the model wrote becomes a capability's name and its parameters, and nothing else. The run, the context and the
trace come from the agent's code, and `repeat` and `full` are never set.
"""

import asyncio
import base64
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypedDict, TypeVar, Unpack

import msgspec

from agent_reach.adapters import finder
from agent_reach.adapters.keys import Keys
from agent_reach.adapters.questions import leave_open
from agent_reach.adapters.tools import CALL, FIND, MAX_TOOLS, Tool, tools_in
from agent_reach.common import exact_json
from agent_reach.common.built_ins import DRY_RUN, FETCH, HANDLES_THAT_WAIT_FOR_PEOPLE, WAIT, WAIT_FOR_APPROVAL
from agent_reach.common.discovery import Listing, Resolution
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Code, Failure, invalid_params
from agent_reach.common.params.reading import decode, fingerprint
from agent_reach.common.render import render
from agent_reach.common.wire import failed
from agent_reach.sdk.arguments import Amount, CallOptions, params_text
from agent_reach.sdk.confirmations import Confirm
from agent_reach.sdk.outcome import Confirmation, Outcome, ReachError
from agent_reach.v1 import sidecar_pb2 as pb

T = TypeVar("T")

PATIENCE = 600  # seconds for which a tool call waits for a person, since each wait that ends costs the model a turn

_BUILT_IN = re.compile(r"\breach\.[a-z_]+")


class Caller(TypedDict, total=False):
    """What the agent's code says of a call. Each means what it does in `CallOptions`."""

    run_id: str
    context: Mapping[str, str]
    traceparent: str
    user_token: str
    credentials: Mapping[str, str]
    user_request: str
    run_budget: Amount
    confirm: Confirm | None


class Sidecar(Protocol):
    """An `AsyncClient`, or the same from inside a sidecar."""

    async def call(self, capability: str, params: str, /, **options: Unpack[CallOptions]) -> Outcome: ...

    async def resolve(self, intent: str, /, *, top_k: int = 0, **options: Unpack[CallOptions]) -> Resolution: ...

    async def capabilities(
        self,
        *,
        at_most: int = 0,
        changed_from: str = "",
        capability: str = "",
        group: str | None = None,
        offset: int = 0,
    ) -> Listing: ...


@dataclass(frozen=True, slots=True)
class Media:
    """An image or audio, in the forms that models' APIs take."""

    content_type: str
    base64: str

    @property
    def is_image(self) -> bool:
        return self.content_type.startswith("image/")

    @property
    def url(self) -> str:
        return f"data:{self.content_type};base64,{self.base64}"


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    outcome: Outcome | None = None  # None for a search that was answered
    waited_out: bool = False  # it waited for a person for all of its time

    @property
    def confirmations(self) -> list[Confirmation]:
        """Those that `confirm` left open."""
        return [each for each in self.outcome.confirmations if each.id] if self.outcome else []

    @property
    def job(self) -> str:
        """The handle of the workflow that waits for `confirmations`. Empty if the call itself must be sent again."""
        return self.outcome.data["job"] if self.outcome and self.outcome.ok and self.confirmations else ""

    @property
    def failed(self) -> bool:
        return self.outcome is not None and not self.outcome.ok

    @property
    def media(self) -> list[Media]:
        found = self.outcome.media if self.outcome else ()
        return [Media(each.content_type, base64.b64encode(each.data).decode()) for each in found]

    @property
    def images(self) -> list[Media]:
        return [each for each in self.media if each.is_image]


class _Call(msgspec.Struct, forbid_unknown_fields=True):
    capability: str
    params: msgspec.Raw = msgspec.Raw(b"null")


class Dispatcher:
    def __init__(self, sidecar: Sidecar, keys: Keys) -> None:
        self.revision = ""
        self.known: dict[str, Tool] = {}  # every tool offered so far, because a conversation may outlast a listing
        self._sidecar, self._keys = sidecar, keys
        self._names: dict[str, str] = {}  # of the tools offered now, by capability

    async def tools(self, changed_from: str = "") -> list[Tool]:
        """Given a `revision`, it waits a while for a change. Raises `ReachError`."""
        listing = await self._sidecar.capabilities(at_most=MAX_TOOLS, changed_from=changed_from)
        tools = tools_in(listing)
        self.revision = listing.revision
        self.known |= {tool.name: tool for tool in tools}
        self._names = {tool.capability: tool.name for tool in tools}
        return tools

    async def dispatch(
        self, name: str, arguments: Json, call_id: str, caller: Caller, patience: float = PATIENCE
    ) -> Answer:
        """`arguments` may be JSON text. Cancel it if whoever asked stops listening."""
        try:
            params = params_text(arguments)
            if name == FIND:
                find, resolve = _parsed(name, params, finder.Find), partial(self._sidecar.resolve, **caller)
                return Answer(await finder.answer(find, resolve, self._sidecar.capabilities))
            if name not in self.known:
                await self.tools()
            capability, params = self.target_of(name, params)
        except Failure as failure:
            return self.refusal(failure)
        except ReachError as refused:
            return self.refusal(Failure(**vars(refused.error)))
        if _waits_for_person(capability, params):
            return await self._wait(capability, params, caller, patience)
        if (tool := self.known.get(name)) and tool.capability and tool.read_only:
            return self._answer(await self._call(capability, params, "", caller))
        return self._answer(await self._call_once(capability, params, call_id, caller))

    def target_of(self, name: str, params: str) -> tuple[str, str]:
        """The capability that a tool call names, and its parameters. Raises `Failure`.

        An unknown name goes to the sidecar as it is, to be refused and recorded there.
        """
        tool = self.known.get(name)
        return _named_call(params) if name == CALL else (tool.capability if tool else name, params)

    async def follow_up(self, built_in: str, params: JsonObject, caller: Caller, patience: float) -> Answer:
        """Waits on the model's behalf."""
        return await self._wait(built_in, exact_json.dumps(params), caller, patience)

    async def foresee(self, capability: str, params: JsonObject, caller: Caller) -> list[Confirmation]:
        """What the catalog would have the user asked about a call, which is not made."""
        calls = exact_json.dumps({"calls": [{"capability": capability, "params": params}]})
        return (await self._call(DRY_RUN, calls, "", caller | {"confirm": leave_open})).confirmations

    def refusal(self, failure: Failure) -> Answer:
        return self._answer(Outcome(failed(failure)))

    async def _wait(self, built_in: str, params: str, caller: Caller, patience: float) -> Answer:
        started = time.monotonic()
        outcome = await self._call(built_in, params, "", caller, timeout=patience)
        data = outcome.data if outcome.ok and isinstance(outcome.data, dict) else {}
        is_open = data.get("state") == "pending" if built_in == WAIT_FOR_APPROVAL else str(data.get("job")) in params
        return replace(self._answer(outcome), waited_out=is_open and time.monotonic() - started > patience / 2)

    async def _call(self, capability: str, params: str, key: str, caller: Caller, timeout: float = 0) -> Outcome:
        options: Mapping[str, Any] = {**caller, "timeout": timeout} if timeout else caller
        return await self._sidecar.call(
            capability,
            params,
            **options,
            idempotency_key=key,
            derived_key=True,
            brief=True,
            repeat=False,
            full=False,
            intent="",
        )

    async def _call_once(self, capability: str, params: str, call_id: str, caller: Caller) -> Outcome:
        try:
            identity = fingerprint(capability, decode(params.strip() or "{}"), caller.get("context", {}))
        except ValueError:
            return await self._call(capability, params, "", caller)  # the sidecar says what is wrong with them
        run_id = caller.get("run_id", "")
        key = self._keys.key(identity, run_id, call_id)
        try:
            outcome = await self._call(capability, params, key, caller)
        except asyncio.CancelledError:
            self._keys.lost(identity, run_id, key)
            raise
        if outcome.message.error.code == Code.OUTCOME_UNKNOWN:
            self._keys.lost(identity, run_id, key)
        elif outcome.ok:
            self._keys.acknowledged(identity, run_id)
        return outcome

    def _answer(self, outcome: Outcome) -> Answer:
        shown = outcome.message
        if "reach." in shown.summary or "reach." in shown.error.suggestion:
            shown = pb.Outcome()
            shown.CopyFrom(outcome.message)
            shown.summary = self._in_tool_names(shown.summary)
            if shown.HasField("error"):
                shown.error.suggestion = self._in_tool_names(shown.error.suggestion)
        return Answer(render(shown, fetch_tool=self._names.get(FETCH, FETCH), brief=True), outcome)

    def _in_tool_names(self, advice: str) -> str:
        return _BUILT_IN.sub(lambda built_in: self._names.get(built_in[0], built_in[0]), advice)


def _waits_for_person(capability: str, params: str) -> bool:
    if capability == WAIT:
        return any(f'"{prefix}' in params for prefix in HANDLES_THAT_WAIT_FOR_PEOPLE)
    return capability == WAIT_FOR_APPROVAL


def _named_call(arguments: str) -> tuple[str, str]:
    call = _parsed(CALL, arguments, _Call)
    params = bytes(call.params).decode()
    if params.startswith('"'):  # models often write a free-form object as JSON text
        params = exact_json.loads(params)
    return call.capability, "{}" if params == "null" else params


def _parsed(tool: str, arguments: str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(arguments, type=shape)
    except (ValueError, RecursionError) as error:
        raise invalid_params(f"{tool}: {error}.") from None
