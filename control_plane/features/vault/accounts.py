"""Stores connected accounts, and renews their tokens when they are asked for. The methods raise `SecretError`.

- A replica marks an account in Redis before it sends the refresh token, and one write stores the answer and lifts the
  mark. So one replica renews at a time.
- A mark that is never lifted means that the token may have been spent: its replica was killed, or the answer was lost.
  The token is not sent again, unless its server is known to keep refresh tokens the same.
- One hash holds all of an owner's accounts, each encrypted.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Any

import msgspec
from msgspec.structs import replace
from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.catalog.credentials import CredentialSpec
from agent_reach.common.background import Background
from agent_reach.common.clock import backoff
from agent_reach.common.exact_json import digest
from agent_reach.common.failure import Failure
from agent_reach.connectors.credentials import fingerprint
from agent_reach.connectors.extras import import_extra
from agent_reach.runtime.singleflight import SingleFlight
from control_plane.features.vault.cipher import Cipher
from control_plane.features.vault.code_grant import CodeGrant, ConfiguredGrant, Tokens
from control_plane.features.vault.keyring import Keyring, Slot
from control_plane.features.vault.renewal import LOCK_TIME, LONGEST_BACKOFF, SHORTEST_INTERVAL, until_stored
from control_plane.features.vault.sources import SecretClient, SecretError
from control_plane.state.bus import Bus
from control_plane.state.mirror import Mirror
from control_plane.state.redis import RedisReplicas
from control_plane.state.seal import Seal

SHARED = "shared"  # the owner of the accounts that all callers share
RENEWED_EARLY = 300.0  # seconds before a token expires, or half of its life if that is less
POLL_INTERVAL = 0.05

_PAGE = 500
_PREFIX = "reach:{accounts}:owner:"
# Refusals that no consent would cure. The second is GitHub's, and the third is Slack's.
_ABOUT_THE_CLIENT = ("invalid_client", "incorrect_client_credentials", "bad_client_secret")

log = logging.getLogger(__name__)


class NotConnectedError(SecretError):
    """Somebody has to consent."""

    def __init__(self) -> None:
        super().__init__("no account is connected")


class Step(Enum):
    USE = auto()
    RENEW = auto()
    WAIT = auto()  # for another replica's renewal
    FAIL = auto()  # as the last renewal did
    ASK = auto()  # for consent


class Setback(msgspec.Struct, frozen=True):
    """The last renewal failed, and did not spend the refresh token."""

    reason: str
    transient: bool
    needs_consent: bool
    failures: int
    until: float


class Account(msgspec.Struct, frozen=True, omit_defaults=True):
    owner: str
    user: str  # the owner's name, for people to read
    credential: str
    server: str  # `server_of` the catalog's entry when it was connected
    scope: str
    agent: str  # that asked for it, and whose share of Redis it takes
    connected: float
    tokens: Tokens
    marked_until: float = 0.0  # a renewal has begun, and will have ended by then
    keeps_refresh_token: bool = False  # the last renewal left the refresh token as it was
    setback: Setback | None = None

    @property
    def due(self) -> float:
        """When the access token is to be replaced."""
        tokens = self.tokens
        if tokens.expires is None:
            return float("inf")
        return tokens.expires - (min(RENEWED_EARLY, (tokens.expires - tokens.issued) / 2) if tokens.refresh else 0)

    def next_step(self, now: float, rejected: str = "") -> Step:
        """`rejected` is the fingerprint of an access token that the upstream has turned away."""
        tokens = self.tokens
        works = tokens.is_live(now) and rejected != fingerprint(tokens.access)
        if works and now < self.due:
            return Step.USE
        if now < self.marked_until:
            return Step.USE if works else Step.WAIT
        if not tokens.refresh or (self.marked_until and not self.keeps_refresh_token):
            return Step.USE if works else Step.ASK
        if self.setback and now < self.setback.until:
            return Step.USE if works else Step.ASK if self.setback.needs_consent else Step.FAIL
        return Step.RENEW

    def renewed(self, tokens: Tokens) -> "Account":
        return replace(self, tokens=tokens, keeps_refresh_token=tokens.refresh == self.tokens.refresh, setback=None)

    def after_failure(self, error: SecretError, now: float) -> "Account | None":
        """None if the grant is gone for good."""
        if error.code == "invalid_grant":
            return None
        if error.unanswered and not self.keeps_refresh_token:
            return replace(self, marked_until=now)
        failures = self.setback.failures + 1 if self.setback else 1
        until = now + SHORTEST_INTERVAL + backoff(failures, SHORTEST_INTERVAL / 4, LONGEST_BACKOFF)
        # Servers have codes of their own for a revoked grant, and some use the same ones for a client's mistake.
        needs_consent = bool(error.code) and error.code not in _ABOUT_THE_CLIENT
        return replace(self, setback=Setback(str(error), error.delivery.transient, needs_consent, failures, until))

    def fits(self, spec: CredentialSpec) -> bool:
        """Whether it is for this server and client, with consent to all the scopes that the catalog asks for."""
        if not (spec.oauth2 and spec.account):
            return False
        return self.server == server_of(spec) and set(spec.oauth2.scope.split()) <= set(self.scope.split())


def server_of(spec: CredentialSpec) -> str:
    """Names the server and the client, so that no catalog change sends an account's tokens to another."""
    oauth2 = spec.oauth2
    assert oauth2 is not None
    return digest([oauth2.token_url, oauth2.mcp_url, oauth2.issuer, oauth2.client_id, oauth2.audience, oauth2.resource])


def key_of(owner: str) -> str:
    return _PREFIX + owner


class Accounts:
    def __init__(
        self,
        redis: Redis,
        bus: Bus,
        replicas: RedisReplicas,
        cipher: Cipher,
        seal: Callable[[], Awaitable[Seal]],
        keyring: Keyring,
    ) -> None:
        # A stamp for each credential, which changes when the tokens that sidecars keep must not be used any more.
        self.revisions = Mirror(redis, bus, "reach:{accounts}:revisions", str)
        self._redis, self._replicas, self._cipher, self._seal, self._keyring = redis, replicas, cipher, seal, keyring
        # A server can close an idle connection just as it is used, which could not be told from a lost answer.
        self._http = SecretClient(keep_alive=False)
        self._work = Background()
        self._singleflight = SingleFlight[Account | SecretError](self._work)

    async def grant(self, name: str, spec: CredentialSpec) -> CodeGrant:
        assert spec.oauth2 is not None
        await self._keyring.catch_up(spec)
        secret = self._keyring.choose(Slot(name, spec, "client_secret")).secret if spec.oauth2.client_secret else ""
        if not spec.oauth2.mcp_url:
            return ConfiguredGrant(self._http, spec.oauth2, secret)
        try:
            module = await import_extra("control_plane.features.vault.mcp_grant", extra="mcp")
        except Failure:
            raise SecretError("the control plane was installed without the extra `mcp`") from None
        grant: CodeGrant = module.McpGrant(spec.oauth2, secret)
        return grant

    async def obtain(self, owner: str, name: str, spec: CredentialSpec, rejected: str = "") -> Account:
        """The account, with a live token. Raises `NotConnectedError` if it takes consent to get one."""

        async def attempt() -> Account | SecretError:
            try:
                return await self._obtain(owner, name, spec, rejected)
            except SecretError as error:
                return error
            except RedisError:
                return SecretError("the control plane cannot use Redis", transient=True)

        outcome = await self._singleflight.join((owner, name, spec, rejected), attempt)  # and so is never cancelled
        if isinstance(outcome, SecretError):
            raise outcome.with_traceback(None)
        return outcome

    async def connect(self, account: Account) -> None:
        key, sealed = key_of(account.owner), await self._sealed(account)

        async def store() -> None:
            if not await self._redis.hset(key, account.credential, sealed) or account.owner == SHARED:
                await self._revise(account.credential)

        await until_stored(self._replicas, store)

    async def disconnect(self, accounts: Sequence[Account], specs: Mapping[str, CredentialSpec]) -> None:
        """Deletes the accounts. Their tokens are then revoked in the background, where a server has a way."""
        for account in accounts:
            await self._redis.hdel(key_of(account.owner), account.credential)
        for name in {account.credential for account in accounts}:
            await self._revise(name)
        self._work.spawn(self._revoke(accounts, specs))

    async def of(self, owner: str) -> list[Account]:
        return await self._all_in(owner, await self._redis.hgetall(key_of(owner)))

    async def all(self) -> AsyncIterator[Account]:
        keys = list({key.decode() async for key in self._redis.scan_iter(f"{_PREFIX}*", count=_PAGE)})
        for start in range(0, len(keys), _PAGE):
            page, pipeline = keys[start : start + _PAGE], self._redis.pipeline(transaction=False)
            for key in page:
                pipeline.hgetall(key)
            for key, stored in zip(page, await pipeline.execute(), strict=True):
                for account in await self._all_in(key.removeprefix(_PREFIX), stored):
                    yield account

    async def close(self) -> None:
        await self._work.wait(LOCK_TIME)
        await self._work.close()
        await self._http.close()

    async def _obtain(self, owner: str, name: str, spec: CredentialSpec, rejected: str) -> Account:
        while True:
            sealed, account = await self._read(owner, name)
            if account is None or not account.fits(spec):
                raise NotConnectedError
            match account.next_step(time.time(), rejected):
                case Step.USE:
                    return account
                case Step.RENEW:
                    if renewed := await self._renew(sealed, account, spec):
                        return renewed
                case Step.WAIT:
                    await asyncio.sleep(POLL_INTERVAL)
                case Step.FAIL:
                    assert account.setback is not None
                    raise SecretError(account.setback.reason, transient=account.setback.transient)
                case Step.ASK:
                    # One with a refresh token is kept, since a slow replica or a mended catalog may yet renew it.
                    if account.tokens.refresh or await self._cipher.swap(key_of(owner), name, sealed, b""):
                        raise NotConnectedError

    async def _renew(self, sealed: bytes, account: Account, spec: CredentialSpec) -> Account | None:
        """The account with its new tokens. None if it has to be read again."""
        key, name = key_of(account.owner), account.credential
        grant = await self.grant(name, spec)
        # So that an upstream that turns every token away cannot flood the authorization server.
        await asyncio.sleep(min(account.tokens.issued + SHORTEST_INTERVAL - time.time(), SHORTEST_INTERVAL))
        marked = await self._sealed(replace(account, marked_until=time.time() + LOCK_TIME))
        try:
            async with self._replicas.confirming():
                if not await self._cipher.swap(key, name, sealed, marked):
                    return None
        except RedisError:  # the mark may be there, and nothing has been sent
            self._work.spawn(until_stored(self._replicas, self._cipher.swap, key, name, marked, sealed))
            raise
        account, renewed = replace(account, marked_until=0.0), None
        after: Account | None
        try:
            after = renewed = account.renewed(await grant.refresh(account.tokens))
        except SecretError as error:
            after = account.after_failure(error, time.time())
        successor = await self._sealed(after) if after else b""
        is_stored = await until_stored(self._replicas, self._cipher.swap, key, name, marked, successor)
        if renewed and is_stored is False:  # it was disconnected or connected anew meanwhile
            return None
        return renewed

    async def _revoke(self, accounts: Sequence[Account], specs: Mapping[str, CredentialSpec]) -> None:
        for account in accounts:
            if (spec := specs.get(account.credential)) and spec.account and account.server == server_of(spec):
                try:
                    await (await self.grant(account.credential, spec)).revoke(account.tokens)
                except SecretError as error:
                    log.warning("An account of %s was deleted, but not revoked: %s", account.credential, error)

    async def _revise(self, name: str) -> None:
        await self.revisions.put(name, secrets.token_hex(8))

    async def _read(self, owner: str, name: str) -> tuple[bytes, Account | None]:
        sealed: Any = await self._redis.hget(key_of(owner), name)
        return sealed or b"", await self._opened(owner, name, sealed or b"")

    async def _all_in(self, owner: str, stored: Any) -> list[Account]:
        found = [await self._opened(owner, name.decode(), sealed) for name, sealed in sorted(stored.items())]
        return [account for account in found if account]

    async def _opened(self, owner: str, name: str, sealed: bytes) -> Account | None:
        """An account names its own place, so a value that is copied to another owner's is of no use there."""
        content = (await self._seal()).decrypt(sealed)
        account = msgspec.json.decode(content, type=Account) if content else None
        return account if account and (account.owner, account.credential) == (owner, name) else None

    async def _sealed(self, account: Account) -> bytes:
        return (await self._seal()).encrypt(msgspec.json.encode(account))
