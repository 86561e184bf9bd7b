"""One connection to an MCP server, in whichever version of the protocol it speaks.

The SDK's client must be opened and closed by one task, so a task of its own holds it. Any task may make calls.
"""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError

from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Cause, Code, Effect, Failure
from agent_reach.connectors.base import Credential
from agent_reach.connectors.echoes import echoes_of
from agent_reach.connectors.exchange import CredentialRefusedError, reported, too_large
from agent_reach.connectors.mcp.numbers import from_sdk, to_sdk
from agent_reach.connectors.mcp.sessions import SessionEndedError
from agent_reach.connectors.mcp.spec import McpSettings
from agent_reach.connectors.mcp.stdio import Stdio
from agent_reach.connectors.mcp.streamable import PostRecord, Transport, http_streams, post_record, speaks_http_with_sse
from agent_reach.replies.reply import Reply
from agent_reach.runtime.memory import current_reservation

logger = logging.getLogger(__name__)
# The SDK's log quotes whole messages, which may hold a user's data or an echoed credential.
logging.getLogger("mcp.client").setLevel(logging.CRITICAL)

LIST_INTERVAL = 60.0  # seconds between looks at the tools of a server that is in use
LIST_TIMEOUT = 30.0
MAX_TOOLS = 10_000
_LOGGED_ERROR_LENGTH = 2000

_PROBE_TIMEOUT = 5.0
_NOT_ABOUT_THE_SESSION = (408, 429, 499, 502, 503, 504)
_HTTP_WITH_SSE = (
    "it speaks HTTP+SSE, the transport that MCP replaced in 2025. Give the URL of its streamable HTTP, which often "
    "ends in /mcp, or the command that runs it on stdio"
)

_REFUSALS = (types.METHOD_NOT_FOUND, types.INVALID_PARAMS, types.HEADER_MISMATCH)
# The TypeScript SDK also answers "invalid params" for a tool that has run, and returned something malformed.
_is_about_result = re.compile(
    r"output (validation|schema)|structured content|invalid \S+( creation)? result", re.I
).search


async def _supply_content(message: Any, send: Callable[[Any], Awaitable[JsonObject]]) -> JsonObject:
    """Some servers leave `content` out beside `structuredContent`, and the SDK would refuse the whole result."""
    result = await send(message)
    return {"content": [], **result} if "structuredContent" in result else result


class Server:
    """`on_tools` is given every tool's definition, at the start and whenever they may have changed."""

    def __init__(self, name: str, settings: McpSettings, on_tools: Callable[[list[JsonObject]], None]) -> None:
        self.identity = object()
        self._name, self._settings = name, settings
        self._on_tools = on_tools
        self._stdio: Stdio | None = None
        self._http: Transport | None = None
        self._is_broken = False
        self._should_list = asyncio.Event()
        self._listed_at = 0.0
        self.input_schemas: dict[str, JsonObject] = {}  # by tool

    @property
    def is_stateful(self) -> bool:
        return self._http is None or self._http.has_session

    async def open(self, credential: Credential | None) -> None:
        """Raises `OSError`."""
        if self._settings.command:
            self._stdio = Stdio(self._settings, credential)
            transport = self._stdio.streams(self._break)
        else:
            self._http = Transport(self._settings, credential)
            transport = http_streams(self._settings, self._http)
        self._client = Client(
            transport,
            cache=None,
            validate_tool_results=False,
            message_handler=self._on_message,
            middleware=[_supply_content],
        )
        ready: asyncio.Future[None] = asyncio.Future()
        post_record.set(record := PostRecord())
        self._holding: asyncio.Future[Any] = asyncio.create_task(self._hold(ready))
        try:
            await asyncio.wait([ready, self._holding], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            await self.close()
            raise
        if not ready.done():
            if record.status in (400, 404, 405) and await speaks_http_with_sse(self._settings, credential):
                raise ConnectionError(_HTTP_WITH_SSE)
            raise self._why_not_open(self._holding.result(), record, credential)

    def is_usable(self) -> bool:
        return not self._is_broken and not self._holding.done()

    async def close(self) -> None:
        self._holding.cancel()
        await asyncio.wait([self._holding])

    async def call(self, tool: str, arguments: JsonObject, credential: Credential | None, is_action: bool) -> Reply:
        """The body of a successful reply is the protocol's result. Raises `Failure`, or `OSError` if none came."""
        if time.monotonic() > self._listed_at + LIST_INTERVAL:
            self._should_list.set()
        if self._http:
            self._http.credential = credential
        record = PostRecord(credential, needs_fresh_connection=is_action, memory=current_reservation.get())
        token = post_record.set(record)
        try:
            result = await self._client.session.call_tool(tool, to_sdk(arguments), allow_input_required=True)
        except MCPError as error:
            if await self._has_ended(record):
                self._break()
                if record.status < 500 and not _is_about_result(error.message):
                    raise SessionEndedError("it ends every session at once") from None
            return self._reply_to_error(error, record)
        except (ValueError, RuntimeError):
            raise reported(self._name, "its reply is not a tool's result", Effect.UNKNOWN) from None
        finally:
            post_record.reset(token)
        if not isinstance(result, types.CallToolResult):
            raise reported(self._name, "the tool asks for more input, which cannot be given here", Effect.UNKNOWN)
        return Reply(from_sdk(result.model_dump(by_alias=True, exclude_none=True)))

    async def _has_ended(self, refused: PostRecord) -> bool:
        """Whether the server has forgotten the session, as after a restart.

        The protocol says 404 for that, but servers also say 400, 401, 403 or 500, which can as well be about the call
        or the credential. So the session has ended only if a ping is refused alike, and a new session is not.
        """
        if not refused.in_session or refused.status < 400 or refused.status in _NOT_ABOUT_THE_SESSION:
            return False
        if refused.status == 404 or self._is_broken:
            return True
        post_record.set(ping := PostRecord(refused.credential))
        try:
            async with asyncio.timeout(_PROBE_TIMEOUT):
                with suppress(MCPError):
                    await self._client.session.send_ping()
                if ping.status != refused.status:
                    return False
                another = Server(self._name, self._settings, lambda tools: None)
                await another.open(refused.credential)
        except OSError:
            return False
        await another.close()
        return True

    def _reply_to_error(self, error: MCPError, record: PostRecord) -> Reply:
        if record.out_of_memory:
            raise record.out_of_memory
        if record.has_overflowed or (self._stdio and self._stdio.has_overflowed):
            raise too_large(
                f"A message from {self._name} was larger than max_message_bytes, or too large to decode", Effect.UNKNOWN
            )
        if record.could_not_connect:
            self._break_unless_in_session()
            message = f"{self._name} could not be reached: the connection to it has ended."
            raise Failure(Code.UPSTREAM_ERROR, message, "Try again.", retryable=True, cause=Cause.TRANSIENT)
        if isinstance(error, ConnectionClosedError):
            raise ConnectionError("the connection was lost")
        body = {"code": error.code, "message": error.message}
        has_run = _is_about_result(error.message)
        if error.code in _REFUSALS and not has_run:
            self._should_list.set()
            return Reply(body, 400)
        if record.status >= 400 and not has_run:
            return Reply(body, record.status, record.headers)
        failure = reported(self._name, error.message, Effect.UNKNOWN)
        failure.reply = Reply(body, 500)
        raise failure

    async def _hold(self, ready: asyncio.Future[None]) -> BaseException:
        """Keeps the client open until this task is cancelled. Returns the error if anything else closed it."""
        try:
            async with self._client:
                await self._list_tools()
                ready.set_result(None)
                while True:
                    await self._should_list.wait()
                    self._should_list.clear()
                    try:
                        await self._list_tools()
                    except Exception:
                        self._break_unless_in_session()
        except Exception as error:
            return error

    async def _list_tools(self) -> None:
        self._listed_at = time.monotonic()
        tools: list[types.Tool] = []
        cursor = None
        async with asyncio.timeout(LIST_TIMEOUT):
            while True:
                page = await self._client.list_tools(cursor=cursor)
                tools += page.tools
                if len(tools) > MAX_TOOLS:
                    raise ConnectionError(f"it lists more than {MAX_TOOLS} tools")
                if not (cursor := page.next_cursor):
                    break
        definitions = [from_sdk(tool.model_dump(by_alias=True, exclude_none=True)) for tool in tools]
        self.input_schemas = {definition["name"]: definition["inputSchema"] for definition in definitions}
        self._on_tools(definitions)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._should_list.set()

    def _break(self) -> None:
        self._is_broken = True

    def _break_unless_in_session(self) -> None:
        """Later calls get a new connection. A session on HTTP is kept until the server shows that it has ended."""
        if not (self._http and self._http.has_session):
            self._break()

    def _why_not_open(self, error: BaseException, record: PostRecord, credential: Credential | None) -> OSError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if self._stdio and self._stdio.last_errors:
            text = self._stdio.last_errors.decode(errors="replace").strip()
            text = echoes_of(credential).mask_text(text, is_error=True) if credential else text
            logger.warning("%s wrote: %s", self._name, text[-_LOGGED_ERROR_LENGTH:])
        if record.status in (401, 403):
            return CredentialRefusedError()
        if isinstance(error, OSError):
            return error
        if record.could_not_connect:
            return ConnectionError("no connection could be made")
        if record.status >= 300:
            return ConnectionError(f"it answered {record.status}")
        if isinstance(error, ConnectionClosedError):
            return ConnectionError("it ended before it had listed its tools")
        return ConnectionError(error.message if isinstance(error, MCPError) else "it does not speak MCP")
