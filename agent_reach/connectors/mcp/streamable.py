"""What lies under the SDK's streamable HTTP transport: it signs requests, bounds replies and keeps numbers exact.

It also records what became of a call's POST, which decides its effect, and which the SDK's errors do not tell.
"""

import asyncio
import functools
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client

from agent_reach.common.failure import Failure
from agent_reach.connectors.base import Credential
from agent_reach.connectors.http.signing import signer_for
from agent_reach.connectors.http.sse import EventStream
from agent_reach.connectors.keeping import FRESH_FOR
from agent_reach.connectors.mcp.numbers import mark_text, unmark_text
from agent_reach.connectors.mcp.spec import McpSettings
from agent_reach.core.limits import footprint
from agent_reach.runtime.memory import UNCOUNTED_BYTES, Reservation
from agent_reach.runtime.proxies import proxy_for

SDK_COPIES = 2  # copies of a result: the SDK's model of it, and that model's dump
_IDLE_TIMEOUT = 4.0  # seconds; Node and uvicorn close a connection after 5


@dataclass
class PostRecord:
    """What one call needs of its POST, and what became of that POST."""

    credential: Credential | None = None
    needs_fresh_connection: bool = False
    could_not_connect: bool = False
    status: int = 0
    headers: dict[str, str] = field(default_factory=dict)
    in_session: bool = False
    has_overflowed: bool = False
    memory: Reservation | None = None
    out_of_memory: Failure | None = None


# The SDK makes each POST in the context of the task that asked for it.
post_record: ContextVar[PostRecord] = ContextVar("post_record")


class _Body(httpx2.AsyncByteStream):
    """Passes on whole lines, in which no number or string is cut in two."""

    def __init__(self, response: httpx2.Response, limit: int, record: PostRecord) -> None:
        self._response, self._limit, self._record = response, limit, record

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async with aclosing(self._lines()) as pieces:
                async for lines in pieces:
                    if self._record.memory and len(lines) > UNCOUNTED_BYTES:
                        await self._record.memory.reserve_to_decode(lines, footprint.of_json_closely, copies=SDK_COPIES)
                    yield lines
        except Failure as failure:
            self._record.out_of_memory = failure
            raise httpx2.ReadError("There is no memory for the message.") from None

    async def _lines(self) -> AsyncGenerator[bytes, None]:
        is_stream = "event-stream" in self._response.headers.get("content-type", "")
        pending = bytearray()
        async for chunk in self._response.aiter_bytes():
            pending += chunk
            if len(pending) > self._limit:
                self._record.has_overflowed = True
                raise httpx2.ReadError("The message is too large.")
            if self._record.memory and len(pending) > UNCOUNTED_BYTES:
                await self._record.memory.reserve(len(chunk), to_read=True, has=2 * len(chunk))
            if is_stream and b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                yield b"".join(
                    (mark_text(bytes(line)) if line.startswith(b"data:") else line) + b"\n" for line in lines
                )
        yield mark_text(bytes(pending))

    async def aclose(self) -> None:
        await self._response.aclose()


class Transport(httpx2.AsyncBaseTransport):
    """Signs a call with its own credential, and the session's other requests with the latest."""

    def __init__(self, settings: McpSettings, credential: Credential | None) -> None:
        verify = _trust(settings.ca_file, settings.ca_file and Path(settings.ca_file).stat().st_mtime_ns)
        self._usual, self._fresh = (
            httpx2.AsyncHTTPTransport(
                verify=verify,
                proxy=proxy_for(settings.url or "", settings.proxy),
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=idle),
            )
            for idle in (_IDLE_TIMEOUT, FRESH_FOR)
        )
        self._limit = settings.max_message_bytes
        self.credential = credential
        self.has_session = False

    async def aclose(self) -> None:
        await self._usual.aclose()
        await self._fresh.aclose()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        record = post_record.get(None)
        # Once a call has been accepted, later requests, such as one that resumes its stream, say nothing about it.
        if record is None or request.method != "POST" or 200 <= record.status < 300:
            record = PostRecord()
        record.status, record.could_not_connect = 0, False
        headers = {name: value for name, value in request.headers.items() if name != "content-length"}
        credential = record.credential or self.credential
        url = signer_for(credential).sign(str(request.url), headers) if credential else request.url
        content = unmark_text(await request.aread())
        signed = httpx2.Request(request.method, url, headers=headers, content=content, extensions=request.extensions)
        try:
            response = await (self._fresh if record.needs_fresh_connection else self._usual).handle_async_request(
                signed
            )
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError):
            record.could_not_connect = True
            raise
        record.status, record.headers = response.status_code, dict(response.headers)
        record.in_session = "mcp-session-id" in headers
        self.has_session |= record.in_session
        decoded = {name: value for name, value in record.headers.items() if name != "content-encoding"}
        return httpx2.Response(response.status_code, headers=decoded, stream=_Body(response, self._limit, record))


@asynccontextmanager
async def http_streams(settings: McpSettings, transport: Transport) -> AsyncIterator[Any]:
    """The SDK follows redirects within the server's origin only."""
    assert settings.url
    timeout = httpx2.Timeout(None, connect=10)
    async with (
        httpx2.AsyncClient(transport=transport, headers=settings.headers, timeout=timeout, trust_env=False) as client,
        streamable_http_client(
            settings.url,
            http_client=client,
            max_sse_event_size=settings.max_message_bytes,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


async def speaks_http_with_sse(settings: McpSettings, credential: Credential | None) -> bool:
    """Whether the URL is that of the transport of 2024-11-05, whose stream begins with an `endpoint` event."""
    assert settings.url
    headers = {**settings.headers, "accept": "text/event-stream"}
    with suppress(httpx2.HTTPError, TimeoutError):
        async with (
            asyncio.timeout(2),
            httpx2.AsyncClient(transport=Transport(settings, credential), trust_env=False) as client,
            client.stream("GET", settings.url, headers=headers) as response,
        ):
            stream = EventStream("", 4096)
            async for chunk in response.aiter_bytes():
                if events := stream.feed(chunk):
                    return events[0].type == "endpoint"
    return False


@functools.lru_cache(maxsize=64)
def _trust(ca_file: str | None, modified: object) -> ssl.SSLContext:
    """Sessions share a context, since loading the system's authorities takes time and a megabyte."""
    return ssl.create_default_context(cafile=ca_file)
