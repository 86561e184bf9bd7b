"""Exchanges with a server whose certificate is its own authority, as `openssl req -x509` makes one.

pyreqwest verifies with rustls, which refuses an authority's certificate as a server's, and one that has its host only
as the common name. OpenSSL takes both, so such a server is reached with httpx, which is slower.
"""

import asyncio
import ssl
from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

import httpx

from agent_reach.connectors.http.spec import Tls
from agent_reach.runtime.memory import UNCOUNTED_BYTES, reserve_to_read


class Head(NamedTuple):
    """The part of pyreqwest's response that a reply is read from."""

    status: int
    headers: httpx.Headers

    def get_header_all(self, name: str) -> list[str]:
        return self.headers.get_list(name)


class OpenSslPool:
    def __init__(self, tls: Tls, proxy: str | None, connect_timeout: timedelta, idle_timeout: timedelta) -> None:
        limits = httpx.Limits(max_connections=None, keepalive_expiry=idle_timeout.total_seconds())
        self._transport = httpx.AsyncHTTPTransport(verify=tls_context(tls), proxy=proxy, limits=limits)
        self._extensions = {"timeout": {"connect": connect_timeout.total_seconds()}}

    async def exchange(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, timeout: float, read_limit: int
    ) -> tuple[Head, bytes]:
        """Raises `ConnectionRefusedError` if the request never left, another `OSError`, or `Failure` for memory."""
        fields = {"user-agent": "agent-reach", "accept": "*/*", **headers, "accept-encoding": "identity"}
        encoded = [(name.encode(), value.encode()) for name, value in fields.items()]
        request = httpx.Request(method, url, headers=encoded, content=body, extensions=self._extensions)
        data = bytearray()
        try:
            async with asyncio.timeout(timeout):
                response = await self._transport.handle_async_request(request)
                try:
                    async for chunk in response.aiter_bytes():
                        data += chunk
                        if len(data) >= read_limit:
                            break
                        if len(data) > UNCOUNTED_BYTES:
                            await reserve_to_read(len(chunk))
                finally:
                    await response.aclose()
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise ConnectionRefusedError(str(error) or "timed out") from None
        except httpx.HTTPError as error:
            raise ConnectionError(f"the connection failed ({type(error).__name__})") from None
        return Head(response.status_code, response.headers), bytes(data[:read_limit])

    async def close(self) -> None:
        await self._transport.aclose()


def tls_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=tls.ca_file)
    if tls.certificate_file:
        context.load_cert_chain(tls.certificate_file, tls.key_file, password="")
    return context
