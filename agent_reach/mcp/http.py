"""The server as an ASGI application, for streamable HTTP at /mcp.

A call is answered with plain JSON, which is the fastest. But a question can only travel on an event stream, so the
sessions of clients that can be asked have their own manager.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import msgspec
from cachetools import LRUCache
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import (
    DEFAULT_MAX_REQUEST_BODY_SIZE,
    RequestBodyLimitMiddleware,
    TransportSecuritySettings,
)
from starlette.responses import PlainTextResponse
from starlette.types import Message, Receive, Scope, Send

from agent_reach.connectors.mcp.numbers import mark_text
from agent_reach.mcp.server import ToolServer
from agent_reach.runtime.web import STOP_GRACE

PATH = "/mcp"
MAX_SESSIONS = 1000
_SESSION = b"mcp-session-id"
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


class Endpoint:
    def __init__(self, server: ToolServer, address: str, other_hosts: Iterable[str] = ()) -> None:
        self._server = server
        names = _own_names(address, other_hosts)
        self._plain, self._streaming = (
            StreamableHTTPSessionManager(
                server, json_response=plain, security_settings=names, max_sessions=MAX_SESSIONS
            )
            for plain in (True, False)
        )
        self._streams: LRUCache[bytes, bool] = LRUCache(16 * MAX_SESSIONS)  # by session id, some of which have ended
        self._in_one_piece = RequestBodyLimitMiddleware(self._serve, DEFAULT_MAX_REQUEST_BODY_SIZE)
        self._open = False
        self._posts = 0  # POSTs that are not answered yet

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Ending a session drops its replies, so those on their way are waited for."""
        async with self._plain.run(), self._streaming.run(), self._server.announcing():
            self._open = True
            yield
            self._open = False
            self._server.listeners.close()
            deadline = time.monotonic() + STOP_GRACE
            while self._posts and time.monotonic() < deadline:
                await asyncio.sleep(0.01)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        found = scope["path"].rstrip("/") == PATH
        app = self._in_one_piece if found else PlainTextResponse(f"The MCP endpoint is {PATH}.", 404)
        await app(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._open:
            return await PlainTextResponse("The sidecar is starting or stopping.", 503)(scope, receive, send)

        is_post, headers = scope["method"] == "POST", dict(scope["headers"])
        session = headers.get(_SESSION)
        read = [await receive()] if is_post and not session else []
        opens_stream = bool(read) and _offers_elicitation(read[0].get("body", b""))

        async def note_session(message: Message) -> None:
            if opened := dict(message.get("headers", ())).get(_SESSION):
                self._streams[opened] = True
            await send(message)

        async def receive_exactly() -> Message:
            message = read.pop() if read else await receive()
            return {**message, "body": mark_text(message["body"])} if "body" in message else message

        sessions = self._streaming if opens_stream or (session and self._streams.get(session)) else self._plain
        self._posts += is_post
        try:
            return await sessions.handle_request(scope, receive_exactly, note_session if opens_stream else send)
        finally:
            self._posts -= is_post


def _offers_elicitation(body: bytes) -> bool:
    """Whether it opens a session for a client that can be asked."""
    if b'"initialize"' not in body:
        return False
    try:
        message = msgspec.json.decode(body)
        return message["method"] == "initialize" and "elicitation" in message["params"]["capabilities"]
    except (ValueError, RecursionError, LookupError, TypeError):
        return False


def _own_names(address: str, other_hosts: Iterable[str]) -> TransportSecuritySettings:
    """A forwarded port changes the Host's port. An Origin on another port is another site."""
    hosts = [*_LOOPBACK, address.rpartition(":")[0], *other_hosts]
    port = urlsplit(f"//{address}").port
    return TransportSecuritySettings(
        allowed_hosts=[*hosts, *(f"{host}:*" for host in hosts)],
        allowed_origins=[f"http://{host}:{port}" for host in hosts],
    )
