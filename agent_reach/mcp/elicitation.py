"""One tool call, with whatever it needs of the person at the client: a confirmation, a visit to a link, or patience.

Before revision 2026-07-28 the server asks while the call waits. From then on it answers `input_required`, and the
client asks and calls again. Either way the answer comes from the client, and the model sees only the end.
"""

import functools
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import mcp_types as types
import msgspec
from mcp.server.context import ServerRequestContext
from mcp.server.request_state import AESGCMRequestStateCodec, InvalidRequestState
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from agent_reach.adapters.dispatcher import PATIENCE, Answer, Caller, Dispatcher
from agent_reach.common.built_ins import WAIT, WAIT_FOR_APPROVAL
from agent_reach.common.exact_json import JsonObject, digest
from agent_reach.common.failure import Code
from agent_reach.connectors.mcp.numbers import from_sdk
from agent_reach.sdk.outcome import Confirmation

QUIET_WAIT = 50  # seconds for which a request waits for a person, since many clients give up after a minute
MAX_ROUNDS = 10  # of `input_required`, after which the official clients give up

_NO_FIELDS = {"type": "object", "properties": {}}  # accepting is the answer
_VERDICTS = {"accept": True, "decline": False}


class _Link(NamedTuple):
    """A page for the user to visit, and the built-in that waits for them to have done so."""

    url: str
    message: str
    id: str
    waits_with: str

    @property
    def params(self) -> JsonObject:
        return {"job" if self.waits_with == WAIT else "id": self.id}


class _State(msgspec.Struct):
    """What a client hands back from one round to the next."""

    call: str  # a digest of the tool and its arguments
    round: int = 0
    job: str = ""  # of the workflow that the call has begun
    link: _Link | None = None


class ToolCall:
    def __init__(
        self,
        dispatcher: Dispatcher,
        ctx: ServerRequestContext[Any],
        params: types.CallToolRequestParams,
        call_id: str,
        caller: Caller,
    ) -> None:
        self._dispatcher, self._ctx, self._params = dispatcher, ctx, params
        self._call_id, self._caller = call_id, caller
        capabilities = ctx.session.client_capabilities
        modes = capabilities.elicitation if capabilities else None
        self._opens_links = modes is not None and modes.url is not None
        self._shows_forms = modes is not None and (modes.form is not None or modes.url is None)

    async def answer(self) -> Answer | types.InputRequiredResult:
        is_modern = self._ctx.session.protocol_version in MODERN_PROTOCOL_VERSIONS
        return await (self._next_round() if is_modern else self._asking_meanwhile())

    async def _dispatch(self) -> Answer:
        name, arguments = self._params.name, from_sdk(self._params.arguments)
        return await self._dispatcher.dispatch(name, arguments, self._call_id, self._caller, QUIET_WAIT)

    async def _wait_for(self, link: _Link) -> Answer:
        """Without `confirm`, which would end the wait at once."""
        caller = self._caller | {"confirm": None}
        return await self._dispatcher.follow_up(link.waits_with, link.params, caller, QUIET_WAIT)

    # Before 2026-07-28

    async def _asking_meanwhile(self) -> Answer:
        can_ask, started = self._ctx.session.can_send_request, time.monotonic()
        if can_ask and self._shows_forms:
            self._caller["confirm"] = self._elicit
        for _ in range(MAX_ROUNDS):
            answer = await self._dispatch()
            while answer.waited_out and await self._keeps_client_waiting(started):
                answer = await self._dispatch()
            link = _link_in(answer) if can_ask and self._opens_links else None
            if link is None or not await self._visited(link, started):
                break
        return answer

    async def _elicit(self, confirmation: Confirmation) -> bool | None:
        with suppress(MCPError, ValidationError):
            result = await self._ctx.session.elicit_form(confirmation.text, _NO_FIELDS, self._ctx.request_id)
            return _VERDICTS.get(result.action)
        return None

    async def _visited(self, link: _Link, started: float) -> bool:
        session, request_id, elicitation_id = self._ctx.session, self._ctx.request_id, secrets.token_hex(8)
        try:
            result = await session.elicit_url(link.message, link.url, elicitation_id, request_id)
        except (MCPError, ValidationError):
            return False
        if result.action != "accept":
            return False
        while (waited := await self._wait_for(link)).waited_out:
            if not await self._keeps_client_waiting(started):
                return False
        await session.send_elicit_complete(elicitation_id, request_id)
        return _has_answered(waited)

    async def _keeps_client_waiting(self, started: float) -> bool:
        """Only a client that takes progress can be told that its call is still alive."""
        session, waited = self._ctx.session, time.monotonic() - started
        takes_progress = "progressToken" in ((self._ctx.params or {}).get("_meta") or {})
        if goes_on := takes_progress and session.can_send_request and waited < PATIENCE:
            await session.report_progress(waited, message="Waiting for a person.")
        return goes_on

    # From 2026-07-28

    async def _next_round(self) -> Answer | types.InputRequiredResult:
        state, responses = self._state(), self._params.input_responses or {}
        may_go_on, may_offer_link = state.round < MAX_ROUNDS, self._opens_links
        if link := state.link:
            is_refused = link.id in responses and self._verdict(link.id) is not True
            waited = None if is_refused else await self._wait_for(link)
            if waited and waited.waited_out and may_go_on:
                return self._input_required(state, {})
            state.link, may_offer_link = None, waited is not None and _has_answered(waited)
        if self._shows_forms:
            self._caller["confirm"] = self._answered
        if state.job:
            answer = await self._dispatcher.follow_up(WAIT, {"job": state.job}, self._caller, QUIET_WAIT)
        else:
            answer = await self._dispatch()
        if not may_go_on:
            return answer
        if unasked := [each for each in answer.confirmations if each.id not in responses]:
            state.job = answer.job
            forms = {
                each.id: types.ElicitRequestFormParams(message=each.text, requested_schema=_NO_FIELDS)
                for each in unasked
            }
            return self._input_required(state, forms)
        if may_offer_link and (link := _link_in(answer)):
            state.link = link
            page = types.ElicitRequestURLParams(message=link.message, url=link.url)
            return self._input_required(state, {link.id: page})
        return self._input_required(state, {}) if answer.waited_out else answer

    async def _answered(self, confirmation: Confirmation) -> bool | None:
        return self._verdict(confirmation.id)

    def _verdict(self, key: str) -> bool | None:
        response = (self._params.input_responses or {}).get(key)
        return _VERDICTS.get(response.action) if isinstance(response, types.ElicitResult) else None

    def _state(self) -> _State:
        if self._params.request_state is None:
            return _State("")
        with suppress(InvalidRequestState):
            state = msgspec.json.decode(_codec().unseal(self._params.request_state), type=_State)
            if state.call == self._digest():
                return state
        raise MCPError(
            types.INVALID_PARAMS, "This requestState is not from this call and server. Call again without it."
        )

    def _input_required(
        self, state: _State, asked: Mapping[str, types.ElicitRequestParams]
    ) -> types.InputRequiredResult:
        state.call, state.round = self._digest(), state.round + 1
        requests: types.InputRequests = {key: types.ElicitRequest(params=params) for key, params in asked.items()}
        sealed = _codec().seal(msgspec.json.encode(state))
        return types.InputRequiredResult(input_requests=requests or None, request_state=sealed)

    def _digest(self) -> str:
        return digest([self._params.name, from_sdk(self._params.arguments)])


@functools.cache
def _codec() -> AESGCMRequestStateCodec:
    return AESGCMRequestStateCodec([secrets.token_bytes(32)])


def _link_in(answer: Answer) -> _Link | None:
    error = answer.outcome.error if answer.outcome else None
    if error is None or not isinstance(data := error.data, dict) or "url" not in data:
        return None
    if error.code == Code.AUTHORIZATION_REQUIRED and "job" in data:
        return _Link(data["url"], "Connect your account, so that the assistant can act as you.", data["job"], WAIT)
    if error.code == Code.APPROVAL_REQUIRED and "approval_id" in data:
        message = "See what the assistant asks to do, and confirm or decline it."
        return _Link(data["url"], message, data["approval_id"], WAIT_FOR_APPROVAL)
    return None


def _has_answered(waited: Answer) -> bool:
    """Whether the same call would now get further than a new link."""
    data = waited.outcome.data if waited.outcome and waited.outcome.ok else {}
    return data.get("state") in ("connected", "approved", "denied")
