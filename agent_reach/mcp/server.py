"""The MCP server, for any transport: it lists an agent's tools, calls them, and announces changes to them."""

import asyncio
import json
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache
from importlib.metadata import version
from typing import Any, TypeVar

import mcp_types as types
from cachetools import LRUCache
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError
from starlette.requests import Request

from agent_reach.adapters.dispatcher import Answer, Caller, Dispatcher, Media
from agent_reach.adapters.tools import MAX_TOOLS, Tool
from agent_reach.common import exact_json
from agent_reach.common.background import Background
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Failure
from agent_reach.common.params.schemas import Schema
from agent_reach.common.render import UNTRUSTED, data_line
from agent_reach.connectors.mcp.numbers import from_sdk
from agent_reach.mcp import callers
from agent_reach.mcp.elicitation import ToolCall
from agent_reach.sdk.outcome import Outcome, ReachError

T = TypeVar("T")

OUTCOME = "agent-reach/outcome"
RETRY_INTERVAL = 0.25
MAX_CANCELLATIONS = 4096

_NOTE = {"type": "string", "description": "The result's source and caveats or, with no `result`, the whole answer."}


class ToolServer(Server[Any]):
    """Its transport must pass what it receives through `numbers.mark_text`, so that arguments stay exact."""

    def __init__(self, dispatcher: Dispatcher, configured: Caller | None = None) -> None:
        self._dispatcher, self._configured = dispatcher, configured or {}
        self._changes = InMemorySubscriptionBus()
        self._announced: list[Tool] | None = None
        self._cancellations: LRUCache[tuple[str, str], asyncio.Future[None]] = LRUCache(MAX_CANCELLATIONS)
        self.listeners = ListenHandler(self._changes)
        super().__init__(
            "agent-reach",
            version=version("agent-reach-sidecar"),
            get_tool_input_schema=self._input_schema,
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_subscriptions_listen=self.listeners,
        )
        self.middleware.clear()  # the pipeline makes a call's span
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._keep_informed)
        self.add_notification_handler("notifications/cancelled", types.CancelledNotificationParams, self._cancel)

    def create_initialization_options(self, *unused: Any, **also_unused: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    @asynccontextmanager
    async def announcing(self) -> AsyncIterator[None]:
        """Notifies clients of changes to the tools, from entry to exit."""
        background = Background()
        background.repeat(self._announce_changes)
        try:
            yield
        finally:
            await background.close()

    async def _announce_changes(self) -> None:
        revision = ""
        while True:
            try:
                tools = await self._dispatcher.tools(revision)
            except ReachError:
                await asyncio.sleep(RETRY_INTERVAL)
                continue
            revision = self._dispatcher.revision
            announced, self._announced = self._announced, tools
            if announced is not None and announced != tools:
                await self._changes.publish(ToolsListChanged())

    async def _keep_informed(self, ctx: ServerRequestContext[Any], params: object) -> None:
        """Notifies a client that made the handshake of every change, until its session ends and cancels this."""
        changed = asyncio.Event()
        unsubscribe = self._changes.subscribe(lambda _: changed.set())
        try:
            while await changed.wait():
                changed.clear()
                await ctx.session.send_tool_list_changed()
        finally:
            unsubscribe()

    async def _cancel(self, ctx: ServerRequestContext[Any], params: types.CancelledNotificationParams) -> None:
        """Over HTTP a cancellation has its own connection, and can overtake its call. The SDK would then ignore it."""
        if ctx.request and not (cancelled := self._cancellation(ctx.request, params.request_id)).done():
            cancelled.set_result(None)

    def _cancellation(self, request: Request, request_id: object) -> asyncio.Future[None]:
        """Done once that request of this session has been cancelled, whichever of the two came first."""
        session, future = request.headers.get("mcp-session-id"), asyncio.get_running_loop().create_future()
        return self._cancellations.setdefault((session, str(request_id)), future) if session else future

    async def _list(self, ctx: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        try:
            tools = await self._dispatcher.tools()
        except ReachError as error:
            self._announced = []  # so that the client hears when there are tools
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        if self._announced is None:
            self._announced = tools
        return types.ListToolsResult(tools=[_described(tool) for tool in tools])

    async def _call(
        self, ctx: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        answer: Answer | types.InputRequiredResult
        meta, request = (ctx.params or {}).get("_meta") or {}, ctx.request
        try:
            configured = callers.in_headers(request.scope["headers"]) if request else self._configured
            caller = callers.caller_of(meta, configured)
        except Failure as failure:
            answer = self._dispatcher.refusal(failure)
        else:
            call_id, tool = str(meta.get(callers.CALL_ID) or ""), self._dispatcher.known.get(params.name)
            work = ToolCall(self._dispatcher, ctx, params, call_id, caller).answer()
            if request and not (tool and tool.read_only):
                work = _while_wanted(request, self._cancellation(request, ctx.request_id), work)
            answer = await work
        if isinstance(answer, types.InputRequiredResult):
            return answer
        return types.CallToolResult(
            content=[types.TextContent(text=answer.text), *map(_block, answer.media)],
            structured_content=self._structured(params.name, answer),
            is_error=answer.failed,
            _meta={OUTCOME: _facts(answer.outcome)} if answer.outcome else None,
        )

    def _structured(self, name: str, answer: Answer) -> JsonObject | None:
        tool = self._dispatcher.known.get(name)
        if tool and tool.output_schema and answer.outcome and not answer.failed:
            return structured_content(tool.output_schema, answer.outcome, answer.text)
        return None

    def _input_schema(self, name: str) -> Mapping[str, Any] | None:
        tool = self._dispatcher.known.get(name)
        return tool.input_schema if tool else None


async def _while_wanted(request: Request, cancelled: asyncio.Future[None], work: Coroutine[Any, Any, T]) -> T:
    """Giving up on a call keeps it from being sent, or else marks its outcome as unheard, for the client's retry."""
    answering, disconnect = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        ends: list[asyncio.Future[Any]] = [answering, disconnect, cancelled]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if answering.done():
            return answering.result()
        raise MCPError(types.INTERNAL_ERROR, "The client gave up before the call was answered.")
    finally:
        answering.cancel()
        disconnect.cancel()


def _described(tool: Tool) -> types.Tool:
    # The catalog does not say that an action only adds, so none is promised to.
    hints = types.ToolAnnotations(
        read_only_hint=tool.read_only, destructive_hint=not tool.read_only, idempotent_hint=tool.idempotent
    )
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.input_schema,
        output_schema=tool.output_schema and output_schema(tool.output_schema),
        annotations=hints,
    )


def _block(media: Media) -> types.ImageContent | types.AudioContent:
    kind = types.ImageContent if media.is_image else types.AudioContent
    return kind(data=media.base64, mime_type=media.content_type)


def _facts(outcome: Outcome) -> JsonObject:
    """An outcome's facts for the client's code, which should not have to parse what the model reads."""
    facts: JsonObject = {"status": outcome.status.name, "trace_id": outcome.trace_id}
    if outcome.replayed:
        facts["replayed"] = True
    if outcome.untrusted:
        facts["untrusted"] = True
    if outcome.source:
        facts["source"] = outcome.source
    if outcome.truncated:
        facts |= {"truncated": True, "ref": outcome.ref}
    if error := outcome.error:
        facts |= {"code": error.code, "retryable": error.retryable, "retry_after": error.retry_after}
    return facts


def output_schema(shape: JsonObject) -> JsonObject:
    return {"type": "object", "properties": {"result": shape, "note": _NOTE}, "required": ["note"]}


def structured_content(shape: JsonObject, outcome: Outcome, text: str) -> JsonObject:
    """The structured result of a capability that declares its `output`.

    Some clients show a model nothing else, so `note` says all that the text says beside the data. The data is in
    `result` only if it is whole, has the declared shape and survives the SDK's floats. Otherwise `note` is the text.
    """
    if outcome.data_json and not outcome.truncated and _compiled(exact_json.encode(shape)).accepts(outcome.data):
        result = json.loads(outcome.data_json)
        if from_sdk(result) == outcome.data:
            data, instead = data_line(outcome.message), f"{UNTRUSTED} `result`" if outcome.untrusted else ""
            lines = (instead if line == data else line for line in text.split("\n"))
            return {"result": result, "note": "\n".join(filter(None, lines))}
    return {"note": text}


@lru_cache(maxsize=2 * MAX_TOOLS)
def _compiled(shape: bytes) -> Schema:
    return Schema(exact_json.loads(shape))
