"""Renewing a connected account, by replicas that share a store."""

import asyncio
import time

import pytest
from aiohttp import web
from fakeredis import FakeAsyncRedis
from redis.exceptions import RedisError

from agent_reach.catalog.credentials import CredentialSpec
from agent_reach.catalog.spec import parse
from agent_reach.connectors.credentials import fingerprint
from agent_reach.runtime.tokens import MasterKey
from control_plane.features.inbox.inbox import Inbox
from control_plane.features.registry.registry import Registry
from control_plane.features.vault import accounts
from control_plane.features.vault.accounts import SHARED, Account, NotConnectedError, key_of, server_of
from control_plane.features.vault.code_grant import Tokens
from control_plane.features.vault.sources import SecretError, VaultServer
from control_plane.features.vault.vault import Vault
from control_plane.state.bus import Bus
from tests.support.processes import free_port


class Site:
    def __init__(self, upstream):
        self.upstream, self.redis, self.sent = upstream, FakeAsyncRedis(), []
        self.answer = self.rotate
        upstream.on("/token", self._token)
        self.spec = self.spec_with()
        self.replicas = [self._replica(), self._replica()]

    def spec_with(self, **changes):
        urls = {"authorize_url": f"{self.upstream.url}/authorize", "token_url": f"{self.upstream.url}/token"}
        oauth2 = {"grant": "authorization_code", "client_id": "reach", "scope": "read write", **urls, **changes}
        return parse(CredentialSpec, {"oauth2": oauth2})

    def rotate(self, request):
        return {"access_token": f"access {len(self.sent)}", "refresh_token": f"refresh {len(self.sent)}"}

    async def connect(self, owner="ada", refresh="refresh 0", expires_in=-1, **state):
        now = time.time()
        tokens = Tokens("access 0", refresh, now - 3600, expires_in and now + expires_in)
        account = Account(owner, owner, "git", server_of(self.spec), "read write", "support", now, tokens, **state)
        await self.replicas[0].accounts.connect(account)
        return account

    async def token(self, replica=0, rejected="", spec=None, owner="ada"):
        mark = rejected and fingerprint(rejected)
        return (await self.replicas[replica].accounts.obtain(owner, "git", spec or self.spec, mark)).tokens.access

    def _replica(self):
        redis, bus = self.redis, Bus(self.redis)
        return Vault(VaultServer(), MasterKey("k" * 32), redis, bus, Registry(redis, bus), Inbox(redis))

    async def _token(self, request):
        self.sent.append((await request.post())["refresh_token"])
        return self.answer(request)


@pytest.fixture
async def site(upstream, monkeypatch):
    monkeypatch.setattr(accounts, "SHORTEST_INTERVAL", 0)
    monkeypatch.setattr(accounts, "backoff", lambda *arguments: 0.2)
    site = Site(upstream)
    yield site
    for vault in site.replicas:
        await vault.close()


def dropped(request):
    request.transport.abort()
    return {}


async def test_replicas_that_ask_together_spend_a_refresh_token_once(site):
    await site.connect()
    assert set(await asyncio.gather(*(site.token(number % 2) for number in range(10)))) == {"access 1"}
    assert await site.token(1, rejected="access 0") == "access 1"
    assert await site.token(1, rejected="access 1") == "access 2"
    assert site.sent == ["refresh 0", "refresh 1"]


async def test_a_refresh_token_whose_answer_was_lost_is_not_sent_again(site):
    await site.connect(expires_in=100)
    site.answer = dropped
    assert [await site.token(0), await site.token(1)] == ["access 0", "access 0"]
    with pytest.raises(NotConnectedError):
        await site.token(1, rejected="access 0")
    assert site.sent == ["refresh 0"]


async def test_the_renewal_of_a_killed_replica_is_repeated_only_if_refresh_tokens_do_not_rotate(site):
    await site.connect(marked_until=time.time() + 0.1)
    with pytest.raises(NotConnectedError):
        await site.token()
    await site.connect(marked_until=time.time() + 0.1, keeps_refresh_token=True)
    assert await site.token() == "access 1"


@pytest.mark.parametrize(
    ("status", "error", "asks"),
    [(503, "", False), (404, "", False), (401, "invalid_client", False), (200, "bad_refresh_token", True)],
)
async def test_an_account_outlasts_any_refusal_but_that_of_its_grant(site, status, error, asks):
    await site.connect()
    site.answer = lambda request: web.json_response({"error": error}, status=status)
    with pytest.raises(SecretError) as refusal:
        await site.token()
    assert isinstance(refusal.value, NotConnectedError) == asks

    site.answer = site.rotate
    await asyncio.sleep(0.2)
    assert (await site.token(1)).startswith("access ") and set(site.sent) == {"refresh 0"}


async def test_a_server_that_cannot_be_reached_has_spent_nothing(site):
    site.spec = site.spec_with(token_url=f"http://127.0.0.1:{free_port()}/token")
    await site.connect()
    with pytest.raises(SecretError, match="ConnectError"):
        await site.token()
    assert not (await site.replicas[0].accounts.of("ada"))[0].marked_until


async def test_a_token_with_no_expiry_serves_until_it_is_turned_away(site):
    await site.connect(refresh="", expires_in=None)
    assert await site.token() == "access 0"
    with pytest.raises(NotConnectedError):
        await site.token(rejected="access 0")
    assert await site.replicas[0].accounts.of("ada") == []


async def test_a_renewal_does_not_bring_back_an_account_that_was_disconnected_meanwhile(site):
    account, loop = await site.connect(), asyncio.get_running_loop()

    def answer(request):
        asyncio.run_coroutine_threadsafe(site.replicas[1].accounts.disconnect([account], {}), loop).result()
        return site.rotate(request)

    site.answer = answer
    with pytest.raises(NotConnectedError):
        await site.token()


async def test_an_account_serves_only_its_own_owner_server_client_and_scopes(site):
    await site.connect(expires_in=3600)
    assert await site.token(spec=site.spec_with(scope="write")) == "access 0"
    for change in ({"scope": "admin"}, {"client_id": "other"}, {"token_url": f"{site.upstream.url}/other"}):
        with pytest.raises(NotConnectedError):
            await site.token(spec=site.spec_with(**change))

    await site.redis.copy(key_of("ada"), key_of("eve"))
    with pytest.raises(NotConnectedError):
        await site.token(owner="eve")


async def test_a_shared_token_stays_in_use_while_redis_is_away(site, monkeypatch):
    await site.connect(SHARED, expires_in=3600)
    shared = site.replicas[0].shared_accounts
    await shared.obtain("git", site.spec)

    async def away(*arguments):
        raise RedisError

    monkeypatch.setattr(site.redis, "hget", away)
    with pytest.raises(SecretError, match="Redis"):
        await shared.obtain("git", site.spec)
    assert shared.peek("git", site.spec) == "access 0"
