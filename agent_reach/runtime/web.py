"""Serves an ASGI application on the running event loop. It loads uvicorn, so import it only when it is needed."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent_reach.runtime.process import cannot_listen
from agent_reach.runtime.tls import Certificate

STOP_GRACE = 2

PAGE_HEADERS = {
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}

log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `process.host` handles signals


@contextlib.asynccontextmanager
async def serving_http(
    name: str, app: ASGIApp, address: str, certificate: Certificate | None, *, idle_seconds: int = 5
) -> AsyncIterator[None]:
    """Listens from entry to exit. `name` says in the log what is served. Raises `StartupError`."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=idle_seconds,
        timeout_graceful_shutdown=STOP_GRACE,
    )
    config.load()
    config.ssl = _renewing_context(certificate) if certificate else None
    server = _Server(config)
    serving = asyncio.create_task(server.serve([_bind(address)]))
    log.info("Serving %s on %s://%s", name, "https" if certificate else "http", address)
    try:
        yield
    finally:
        server.should_exit = True
        await serving


async def bounded_body(request: Request, max_bytes: int) -> bytes | None:
    """A request's body. None if it is over `max_bytes`, and then the rest of it is not read."""
    if int(request.headers.get("content-length", 0)) > max_bytes:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            return None
    return bytes(body)


def is_from_own_page(request: Request) -> bool:
    """Whether the browser says that a page of this origin made the request."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    # Browsers send that header only over TLS and to loopback.
    return request.headers.get("origin", "").partition("://")[2] == request.headers.get("host")


def with_headers(app: ASGIApp, headers: Mapping[str, str]) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(headers)
            await send(message)

        await app(scope, receive, send_with_headers)

    return serve


def _bind(address: str) -> socket.socket:
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError(address)
        family = socket.AF_INET6 if ":" in parts.hostname else socket.AF_INET
        return socket.create_server((parts.hostname, parts.port), family=family)
    except (OSError, ValueError):
        raise cannot_listen(address) from None


def _renewing_context(certificate: Certificate) -> ssl.SSLContext:
    """Each new connection gets what the files hold then. A pair that is half replaced is passed over."""
    first = served = certificate.context()

    def renew(connection: ssl.SSLObject | ssl.SSLSocket, server_name: str | None, _: object) -> None:
        nonlocal served
        with contextlib.suppress(ValueError):
            served = certificate.context()
        connection.context = served

    first.sni_callback = renew
    return first
