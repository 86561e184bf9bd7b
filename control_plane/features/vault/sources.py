"""Gets secrets from outside: the environment, files and servers. They are held in memory only."""

import asyncio
import logging
import os
import time
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx

from agent_reach.catalog.credentials import SecretSource, VaultSecret
from agent_reach.common import exact_json
from agent_reach.common.background import Background
from agent_reach.common.exact_json import JsonObject
from agent_reach.connectors.credentials import MAX_SECRET_LENGTH, Delivery
from agent_reach.runtime.singleflight import SingleFlight

TIMEOUT = 10.0
MAX_REPLY_BYTES = 2**20

VAULT_INTERVAL = 30.0
SHORTEST_VAULT_INTERVAL = 1.0  # after a failure, or when the upstream has turned the secret away

_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError, httpx.InvalidURL)

log = logging.getLogger(__name__)


class SecretError(ValueError):
    """Why a secret cannot be had, as a clause that holds no secret."""

    def __init__(
        self,
        reason: str,
        *,
        transient: bool = False,
        user_refused: bool = False,
        code: str = "",
        unanswered: bool = False,
    ) -> None:
        super().__init__(reason)
        self.code = code  # an authorization server's `error`, which is never shown
        self.unanswered = unanswered  # the server may have acted on the request
        self.delivery = Delivery(problem=reason, transient=transient, user_refused=user_refused)


class SecretClient:
    """Makes requests that carry secrets. It follows no redirect, and its errors repeat nothing sent or received."""

    def __init__(self, *, keep_alive: bool = True) -> None:
        self._limits = httpx.Limits(max_connections=100, max_keepalive_connections=20 if keep_alive else 0)

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        # Both end before the whole request's time does, so that they show that nothing was sent.
        timeout = httpx.Timeout(None, pool=TIMEOUT * 0.3, connect=TIMEOUT * 0.6)
        client = httpx.AsyncClient(timeout=timeout, limits=self._limits, headers={"accept": "application/json"})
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
            reason = f"{server} did not answer ({type(error).__name__})"
            raise SecretError(reason, transient=True, unanswered=not isinstance(error, _NEVER_SENT)) from None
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


class VaultServer(NamedTuple):
    """HashiCorp Vault, if the control plane was given one."""

    url: str = ""
    token_file: Path | None = None


class _Reading(NamedTuple):
    secret: str = ""
    error: SecretError | None = SecretError("Vault has not answered yet", transient=True)
    time: float = float("-inf")


_UNREAD = _Reading()


class Sources:
    """The reads raise `SecretError`."""

    def __init__(self, server: VaultServer, http: SecretClient, background: Background) -> None:
        self._server, self._http = server, http
        self._readings: dict[VaultSecret, _Reading] = {}
        self._singleflight = SingleFlight[None](background)

    def peek(self, source: SecretSource) -> str:
        """Never waits: a secret in Vault is as it was last read, and is read again in the background when due."""
        if source.file is not None:
            return _read_file(Path(source.file))
        if source.vault is None:
            return checked(os.environ.get(source.env or "", ""), f"{describe(source)} in the control plane")
        reading = self._readings.get(source.vault, _UNREAD)
        if time.monotonic() - reading.time >= (SHORTEST_VAULT_INTERVAL if reading.error else VAULT_INTERVAL):
            self._singleflight.start(source, partial(self._refresh, source.vault))
        if reading.error and not reading.secret:
            raise reading.error.with_traceback(None)
        return reading.secret

    async def catch_up(self, source: SecretSource, *, doubted: bool = False) -> None:
        """Waits for Vault if the secret is unread, has not been asked for lately, or is `doubted`."""
        if source.vault:
            reading = self._readings.get(source.vault, _UNREAD)
            good_for = SHORTEST_VAULT_INTERVAL if doubted or not reading.secret else VAULT_INTERVAL + TIMEOUT
            if time.monotonic() - reading.time >= good_for:
                await self._singleflight.join(source, partial(self._refresh, source.vault))

    async def _refresh(self, place: VaultSecret) -> None:
        try:
            self._readings[place] = _Reading(await self._fetch(place), None, time.monotonic())
        except SecretError as error:
            # An outage keeps the last secret in use. Deleting it, or the right to read it, withdraws it.
            last = self._readings.get(place, _UNREAD)
            kept = last.secret if error.delivery.transient else ""
            if kept and not last.error:
                log.warning("The last reading of %s stays in use, since %s", place, error)
            self._readings[place] = _Reading(kept, error, time.monotonic())

    async def _fetch(self, place: VaultSecret) -> str:
        address, token_file = self._server
        if not (address and token_file):
            raise SecretError("the control plane was started without --vault-url and --vault-token-file")
        path = ("/data/" if place.kv_version == 2 else "/").join((place.mount.strip("/"), place.path.strip("/")))
        try:
            headers = {"x-vault-token": _read_file(token_file)}
        except SecretError as error:  # as while Vault Agent rewrites the file
            raise SecretError(str(error), transient=True) from None
        status, body = await self._http.request(
            "Vault", "GET", f"{address.rstrip('/')}/v1/{quote(path)}", headers=headers
        )
        # Only Vault's own word on the secret withdraws it. A node that lags (412), a standby that redirects and a
        # proxy's own page say nothing about the secret.
        is_verdict = status in (200, 403, 404) and not body.keys().isdisjoint({"data", "errors"})
        if status != 200 or not is_verdict:
            content = "" if body else ", with no JSON,"
            raise SecretError(f"Vault answered {status}{content} for {path}", transient=not is_verdict)
        secret = body
        for key in ("data",) * place.kv_version + (place.key,):
            secret = secret.get(key, {}) if isinstance(secret, dict) else {}
        return checked(secret if isinstance(secret, str) else "", describe(SecretSource(vault=place)))


def describe(source: SecretSource) -> str:
    if place := source.vault:
        return f"the key {place.key} of {place} in Vault"
    return f"the variable {source.env}" if source.file is None else f"the file {source.file}"


def checked(secret: str, where: str) -> str:
    if len(secret) > MAX_SECRET_LENGTH:
        raise SecretError(f"{where} is longer than {MAX_SECRET_LENGTH:,} characters")
    if not secret.strip():
        raise SecretError(f"{where} is unset or empty")
    return secret.strip()


def _read_file(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            secret = file.read(MAX_SECRET_LENGTH + 1)
    except (OSError, ValueError) as error:
        raise SecretError(f"the control plane cannot read the file {path} ({type(error).__name__})") from None
    return checked(secret, f"the file {path}")
