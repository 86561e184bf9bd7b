"""What is stored outlives a rotation of the master key, a restart, and a lost write."""

import asyncio
from urllib.parse import parse_qs

import pytest
from fakeredis import FakeAsyncRedis
from redis.exceptions import ConnectionError as RedisConnectionError

from agent_reach.catalog.credentials import CredentialSpec
from agent_reach.catalog.spec import parse
from agent_reach.connectors.credentials import fingerprint
from agent_reach.runtime.tokens import MasterKey, Role
from control_plane.features.inbox.inbox import Inbox
from control_plane.features.registry.registry import Registry
from control_plane.features.vault import renewal
from control_plane.features.vault.sources import SecretError, VaultServer
from control_plane.features.vault.vault import Vault
from control_plane.state.bus import Bus

OLD, NEW = "o" * 32, "n" * 32


@pytest.fixture
def redis():
    return FakeAsyncRedis()


@pytest.fixture
async def replica(redis, monkeypatch):
    monkeypatch.setattr(renewal, "SHORTEST_INTERVAL", 0)
    vaults = []

    def start(*keys):
        bus = Bus(redis)
        vaults.append(Vault(VaultServer(), MasterKey(*keys), redis, bus, Registry(redis, bus), Inbox(redis)))
        return vaults[-1]

    yield start
    for vault in vaults:
        await vault.close()


@pytest.fixture
def spent(upstream, monkeypatch):
    """The refresh tokens that the server was sent. The successor of each has one more "+"."""
    monkeypatch.setenv("SEED", "first")
    spent = []

    def issue(request):
        spent.append(parse_qs(upstream.seen[-1].body.decode())["refresh_token"][0])
        return {"access_token": f"access-{len(spent)}", "refresh_token": spent[-1] + "+", "expires_in": "3600"}

    upstream.on("/", issue)
    return spent


def rotating(url, **more):
    oauth2 = {"grant": "refresh_token", "token_url": url, "client_id": "reach", "refresh_token": {"env": "SEED"}}
    return parse(CredentialSpec, {"oauth2": oauth2 | more})


async def renew(vault, spec):
    token = await vault.renewals.obtain("crm", spec, "")
    return await vault.renewals.obtain("crm", spec, fingerprint(token.secret))


def test_a_token_is_good_while_its_key_is_primary_or_secondary():
    token = MasterKey(OLD).issue(Role.AGENT, "support", 60)
    assert MasterKey(NEW, OLD).verify(token).name == "support"
    assert MasterKey(NEW).verify(MasterKey(NEW, OLD).issue(Role.AGENT, "support", 60))
    with pytest.raises(ValueError, match="master key"):
        MasterKey(NEW).verify(token)


async def test_rekey_moves_strings_fields_and_data_keys_and_keeps_their_expiry(replica, redis):
    old, both, new = replica(OLD), replica(NEW, OLD), replica(NEW)
    data_key = await old.data_key("digests")
    await redis.set("kept:string", old.cipher.encrypt(b"one"), ex=100)
    await redis.hset("kept:hash", "field", f"before {old.cipher.encrypt(b'two')} after")
    await redis.set("kept:foreign", replica("x" * 32).cipher.encrypt(b"three"))
    with pytest.raises(SecretError, match="another master key"):
        await new.data_key("digests")

    both.cipher.stored_under.append("kept:*")
    assert await both.cipher.rekey() == {"rewritten": 3, "unreadable": 1}
    assert await both.cipher.rekey() == {"unreadable": 1}
    assert new.cipher.decrypt((await redis.get("kept:string")).decode()) == b"one"
    assert new.cipher.decrypt((await redis.hget("kept:hash", "field")).decode().split()[1]) == b"two"
    assert await redis.ttl("kept:string") > 0
    assert await replica(NEW).data_key("digests") == data_key


async def test_racing_replicas_spend_a_refresh_token_once(replica, upstream, spent):
    tokens = await asyncio.gather(*(replica(OLD).renewals.obtain("crm", rotating(upstream.url), "") for _ in range(4)))
    assert len(set(tokens)) == 1 and spent == ["first"]


async def test_a_new_seed_is_taken_once_and_an_old_one_never_again(replica, upstream, spent, monkeypatch):
    vault, spec = replica(OLD), rotating(upstream.url)
    for seed in ("first", "second", "first", "second"):
        monkeypatch.setenv("SEED", seed)
        await renew(vault, spec)
    assert spent == ["first", "first+", "second", "second+", "second++"]


async def test_a_stored_refresh_token_follows_a_new_scope_but_not_a_new_server(replica, upstream, spent, monkeypatch):
    vault = replica(OLD)
    await vault.renewals.obtain("crm", rotating(upstream.url), "")
    await vault.renewals.obtain("crm", rotating(upstream.url, scope="read"), "")
    with pytest.raises(SecretError, match="has no refresh_token yet"):
        await vault.renewals.obtain("crm", rotating(f"{upstream.url}/elsewhere", refresh_token=None), "")
    assert spent == ["first", "first+"]


async def test_a_rotated_refresh_token_is_written_until_redis_takes_it(replica, upstream, spent, monkeypatch):
    vault, faults = replica(OLD), [RedisConnectionError()] * 2
    swap = vault.keyring.replacements.put_if_unchanged

    async def failing(*arguments):
        if faults:
            raise faults.pop()
        return await swap(*arguments)

    monkeypatch.setattr(vault.keyring.replacements, "put_if_unchanged", failing)
    await vault.renewals.obtain("crm", rotating(upstream.url), "")
    await renew(replica(OLD), rotating(upstream.url))
    assert spent == ["first", "first+"] and not faults


async def test_a_rotated_refresh_token_outlives_a_failover_that_loses_it(redis, replica, upstream, spent):
    vault, spec = replica(OLD), rotating(upstream.url)
    await vault.renewals.obtain("crm", spec, "")
    lagging = {key: await redis.dump(key) for key in await redis.keys("reach:{vault}:*")}
    await renew(vault, spec)

    for key, dump in lagging.items():
        await redis.restore(key, 0, dump, replace=True)
    await renew(vault, spec)

    assert spent == ["first", "first+", "first++"]


def test_a_token_that_the_first_release_stored_is_still_taken_for_its_credentials():
    entry = {"oauth2": {"grant": "refresh_token", "token_url": "http://127.0.0.1/t", "client_id": ""}}
    assert renewal.hash_of(parse(CredentialSpec, entry)) == "e6d69c3fa67d219d2280f6856371fb27"
