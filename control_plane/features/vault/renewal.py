"""Keeps the access tokens that all callers share.

- A token is renewed halfway through its life, under a lock, by whichever replica gets there first. The others find the
  new one once they have the lock, so a refresh token is spent once.
- A renewal is never cancelled, and a rotated refresh token is stored, and confirmed by Redis's replicas, before
  anything else: there is no other copy.
"""

import asyncio
import functools
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, ParamSpec, TypeVar

import msgspec
from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.catalog.credentials import ACCOUNT_KEYS, CredentialSpec
from agent_reach.common.background import Background
from agent_reach.common.clock import backoff
from agent_reach.common.exact_json import digest
from agent_reach.connectors.credentials import fingerprint
from agent_reach.runtime.singleflight import SingleFlight
from control_plane.features.inbox.inbox import Inbox, notice_id
from control_plane.features.vault.cipher import EncryptedMirror
from control_plane.features.vault.keyring import Keyring, Replacement, Slot
from control_plane.features.vault.oauth import request_token
from control_plane.features.vault.sources import TIMEOUT, SecretClient, SecretError
from control_plane.state.redis import NotReplicatedError, RedisReplicas

P = ParamSpec("P")
T = TypeVar("T")

LOCK_TIME = TIMEOUT + 5
SHORTEST_INTERVAL = 1.0  # so that an upstream that turns every token away cannot flood the authorization server
LONGEST_BACKOFF = 30.0
FAILURES_BEFORE_NOTICE = 3

log = logging.getLogger(__name__)


class Token(msgspec.Struct, frozen=True):
    secret: str
    spec_hash: str = msgspec.field(name="terms")  # of the catalog entry under which the token was asked for
    issued: float
    expires: float


class _Backoff(NamedTuple):
    error: SecretError
    failures: int
    failed_at: float
    until: float


@functools.lru_cache(maxsize=4096)
def hash_of(spec: CredentialSpec) -> str:
    """Keys that are not in use are left out, so that they have no part in a stored token's hash."""
    entry = {key: value for key, value in msgspec.to_builtins(spec).items() if key not in ("also", "passed") or value}
    if spec.oauth2 and not spec.account:
        entry["oauth2"] = {key: value for key, value in entry["oauth2"].items() if key not in ACCOUNT_KEYS}
    return digest(entry)


class Renewals:
    def __init__(
        self,
        redis: Redis,
        tokens: EncryptedMirror[Token],
        keyring: Keyring,
        http: SecretClient,
        inbox: Inbox,
        replicas: RedisReplicas,
    ) -> None:
        self._replicas = replicas
        self._redis, self._tokens, self._keyring, self._http, self._inbox = redis, tokens, keyring, http, inbox
        self._work = Background()
        self._singleflight = SingleFlight[None](self._work)
        self._backoffs: dict[tuple[str, CredentialSpec], _Backoff] = {}

    def peek(self, name: str, spec: CredentialSpec) -> Token:
        """Raises `SecretError` if there is no live token."""
        token = self._stored(name, spec)
        if token and time.time() < token.expires:
            return token
        raise self._why_not(name, spec)

    def tend(self, name: str, spec: CredentialSpec) -> None:
        """Starts a renewal if one is due."""
        if self._due(name, spec) and not self._is_backing_off(name, spec):
            self._singleflight.start((name, spec, ""), lambda: self._renew(name, spec, ""))

    async def obtain(self, name: str, spec: CredentialSpec, rejected: str) -> Token:
        """A live token whose fingerprint is not `rejected`, unless the server issues that one again."""
        with suppress(SecretError):
            if fingerprint((token := self.peek(name, spec)).secret) != rejected:
                return token
            await asyncio.sleep(min(token.issued + SHORTEST_INTERVAL - time.time(), SHORTEST_INTERVAL))
        if not self._is_backing_off(name, spec):
            await self._singleflight.join((name, spec, rejected), lambda: self._renew(name, spec, rejected))
        token = self.peek(name, spec)
        if fingerprint(token.secret) == rejected and (name, spec) in self._backoffs:
            raise self._why_not(name, spec)
        return token

    async def replace(self, slot: Slot, secret: str) -> None:
        """Gets a token with an operator's secret. A secret that the server refuses replaces nothing."""

        async def attempt() -> SecretError | None:
            try:
                async with self._locked(slot.name, slot.spec):
                    await self._request(slot.name, slot.spec, {slot.field: secret})
            except SecretError as error:
                return error
            return None

        if error := await asyncio.shield(self._work.spawn(attempt())):
            raise error

    async def close(self) -> None:
        await self._work.wait(LOCK_TIME)
        await self._work.close()

    def _stored(self, name: str, spec: CredentialSpec) -> Token | None:
        with suppress(SecretError):  # the token's master key is lost, and a new token is easy to get
            token = self._tokens.get(name)
            return token if token and token.spec_hash == hash_of(spec) else None
        return None

    def _due(self, name: str, spec: CredentialSpec, rejected: str = "") -> bool:
        token = self._stored(name, spec)
        if token is None or time.time() >= (token.issued + token.expires) / 2:
            return True
        return bool(rejected) and fingerprint(token.secret) == rejected

    def _is_backing_off(self, name: str, spec: CredentialSpec) -> bool:
        last = self._backoffs.get((name, spec))
        if last and (token := self._stored(name, spec)) and token.issued > last.failed_at:
            del self._backoffs[name, spec]  # another replica has succeeded since
            return False
        return last is not None and time.time() < last.until

    def _why_not(self, name: str, spec: CredentialSpec) -> SecretError:
        if last := self._backoffs.get((name, spec)):
            return last.error.with_traceback(None)
        return SecretError("its access token has not been issued yet", transient=True)

    async def _renew(self, name: str, spec: CredentialSpec, rejected: str) -> None:
        try:
            async with self._locked(name, spec):
                if self._due(name, spec, rejected) and not self._is_backing_off(name, spec):
                    await self._request(name, spec, {})
        except SecretError as error:
            last = self._backoffs.get((name, spec))
            failures, now = last.failures + 1 if last else 1, time.time()
            until = now + backoff(failures, SHORTEST_INTERVAL / 4, LONGEST_BACKOFF)
            self._backoffs[name, spec] = _Backoff(error, failures, now, until)
            if failures >= FAILURES_BEFORE_NOTICE or not error.delivery.transient:
                with suppress(RedisError):
                    await self._inbox.post("credential", name, f"The credential {name} cannot be renewed: {error}.")

    @asynccontextmanager
    async def _locked(self, name: str, spec: CredentialSpec) -> AsyncIterator[None]:
        await self._keyring.catch_up(spec)
        lock = self._redis.lock(f"reach:{{vault}}:renewing:{name}", LOCK_TIME, sleep=0.02, thread_local=False)
        try:
            await lock.acquire()
            try:
                await self._tokens.reload()
                await self._keyring.replacements.reload()
                await lock.reacquire()  # the request gets the lock's whole time, however slow those reads were
                yield
            finally:
                with suppress(RedisError):
                    await lock.release()
        except RedisError:
            raise SecretError("the control plane cannot use Redis", transient=True) from None

    async def _request(self, name: str, spec: CredentialSpec, given: Mapping[str, str]) -> None:
        assert spec.oauth2 is not None
        keyring = self._keyring
        slots = {field: Slot(name, spec, field) for field in spec.own_sources}
        chosen = {field: keyring.choose(slot) for field, slot in slots.items() if field not in given}
        rotating = slots.get("refresh_token")
        before = keyring.replacements.get(rotating.key) if rotating and not given else None
        secrets = {field: choice.secret for field, choice in chosen.items()} | dict(given)

        issued = await request_token(self._http, spec.oauth2, secrets)

        successor = issued.refresh_token or secrets.get("refresh_token", "")
        for field, secret in given.items():
            await until_stored(
                self._replicas, keyring.replace, slots[field], successor if field == "refresh_token" else secret
            )
        if rotating and not given and successor != secrets["refresh_token"]:
            after = Replacement(successor, chosen["refresh_token"].seen)
            await until_stored(self._replicas, keyring.replacements.store_instead_of, rotating.key, before, after)
        token = Token(issued.access_token, hash_of(spec), issued.time, issued.time + issued.lifetime)
        await self._tokens.store(name, token)
        self._backoffs.pop((name, spec), None)
        await self._inbox.dismiss(notice_id("credential", name))


async def until_stored(
    replicas: RedisReplicas, write: Callable[P, Awaitable[T]], *arguments: P.args, **options: P.kwargs
) -> T | None:
    """Retries a write until Redis has it. None if a failover could still lose it, after which a mirror puts it back."""
    while True:
        try:
            async with replicas.confirming():
                return await write(*arguments, **options)
        except NotReplicatedError as error:
            log.warning("A failover could lose a rotated secret. %s", error)
            return None
        except RedisError:
            await asyncio.sleep(0.05)
