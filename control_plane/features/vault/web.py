"""Requests that carry secrets. They follow no redirect, and an error never repeats what was sent or received."""

import asyncio
from functools import cached_property
from typing import Any

import httpx

from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from control_plane.features.vault.problems import SecretError

TIMEOUT = 10.0
MAX_REPLY_BYTES = 2**20


class Web:
    @cached_property
    def _client(self) -> httpx.AsyncClient:
        client = httpx.AsyncClient(timeout=None, headers={"accept": "application/json"})
        client.cookies.jar.set_cookie = lambda cookie: None  # type: ignore[method-assign]  # end users share the client
        return client

    async def request(self, server: str, method: str, url: str, **options: Any) -> tuple[int, JsonObject]:
        """The status and the body, which is empty unless it is a JSON object. A passing fault is a `SecretError`."""
        data = bytearray()
        try:
            async with asyncio.timeout(TIMEOUT), self._client.stream(method, url, **options) as reply:
                async for chunk in reply.aiter_bytes():
                    data += chunk
                    if len(data) > MAX_REPLY_BYTES:
                        raise SecretError(f"{server} sent more than {MAX_REPLY_BYTES:,} bytes")
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, TimeoutError) as error:
            raise SecretError(f"{server} did not answer ({type(error).__name__})", transient=True) from None
        if reply.status_code in (408, 429) or reply.is_server_error:
            raise SecretError(f"{server} answered {reply.status_code}", transient=True)
        try:
            body = exact_json.loads(bytes(data))
        except ValueError:
            body = None
        return reply.status_code, body if isinstance(body, dict) else {}

    async def close(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()
