"""The control plane's own verification: issuers' keys as they rotate, and delegations."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from agent_reach.common.background import Background
from agent_reach.common.clock import Clock
from agent_reach.common.failure import Failure
from agent_reach.v1.provide_pb2 import Invocation
from agent_reach.validation.entries import parse_entries
from control_plane.features.users.issuers import KEYS_INTERVAL, SHORTEST_KEYS_INTERVAL, Issuers
from control_plane.features.users.service import Users
from control_plane.features.vault.sources import SecretError
from tests.support.issuer import Issuer, Key

DAY = 86400


class Rig:
    """It is the clock, and the network between the control plane and the issuer."""

    def __init__(self):
        self.issuer, self.now, self.reads, self.is_down = Issuer(), 0.0, [], False
        self.discovery = {"issuer": self.issuer.url, "jwks_uri": "https://keys.example.com/"}
        self.background, self.registry = Background(), SimpleNamespace()
        self.issuers = Issuers(self, self.background, Clock(lambda: self.now, self._sleep))
        self.users = Users(self.registry, self.issuers, lambda: asyncio.sleep(0, b"k" * 32))
        self.apply()

    def apply(self, **settings):
        own = self.issuer.provider | settings
        providers = {"company": own, "app": own | {"audience": "app"}, "mail": own | {"context": {"user": "email"}}}
        agents = {name: {"identity_provider": name} for name in providers} | {"plain": {}}
        self.registry.current = SimpleNamespace(
            catalog=parse_entries({"identity_providers": providers, "agents": agents})[0]
        )
        self.issuers.follow(self.registry.current.catalog.identity_providers)

    async def request(self, server, method, url):
        if self.is_down:
            raise SecretError("the issuer did not answer")
        if "well-known" in url:
            return 200, self.discovery
        self.reads.append(self.now)
        return 200, {"keys": self.issuer.published}

    async def _sleep(self, seconds):
        self.now += seconds

    async def name_in(self, proof, agent="company"):
        self.now += 0.001
        try:
            return (await self.users.verify(agent, proof)).context["user"]
        except Failure as failure:
            return f"{failure.code}: {failure.message}"

    async def hand_on(self, sender, receiver, proof, **context):
        invocation = Invocation(capability="task", context=context, lineage={"delegation": proof})
        await self.users.hand_on(sender, receiver, invocation, 100)
        return invocation.lineage.delegation


@pytest.fixture
async def rig():
    rig = Rig()
    await rig.background.wait(5)
    yield rig
    await rig.background.close()


async def test_a_new_key_works_at_once_and_a_withdrawn_one_soon_stops(rig):
    old = rig.issuer.token("ada")
    rig.issuer.keys.append(Key())
    assert [await rig.name_in(rig.issuer.token("ada")), await rig.name_in(old)] == ["ada", "ada"]
    del rig.issuer.keys[0]
    rig.now += KEYS_INTERVAL
    await rig.issuers.keep_fresh()
    await rig.background.wait(5)
    assert "no key of https://login.example.com signed it" in await rig.name_in(old)


async def test_unknown_keys_have_the_issuer_asked_at_most_once_a_second(rig):
    forged, rig.reads = [Issuer().token("ada") for _ in range(20)], []
    for _ in range(2):
        assert {answer[:11] for answer in await asyncio.gather(*map(rig.name_in, forged))} == {"NOT_ALLOWED"}
    assert len(rig.reads) == 2
    assert rig.reads[1] - rig.reads[0] >= SHORTEST_KEYS_INTERVAL


async def test_while_the_issuer_is_away_known_keys_stand_and_a_new_one_is_worth_a_retry(rig):
    old, rig.is_down = rig.issuer.token("ada"), True
    rig.issuer.keys.append(Key())
    assert (await rig.name_in(new := rig.issuer.token("ada"))).startswith("UNAVAILABLE")
    assert "company cannot be read: the issuer did not answer" in rig.issuers.problems()[0]
    rig.apply(audience=["support-app", "another"])
    assert await rig.name_in(old) == "ada"
    rig.is_down = False
    assert await rig.name_in(new) == "ada"


@pytest.mark.parametrize(
    ("discovery", "says"),
    [({"issuer": "https://login.example.com/"}, "letter for letter"), ({"jwks_uri": "http://keys.test"}, "https://")],
)
async def test_keys_are_not_taken_from_another_issuer_or_over_plain_http(rig, discovery, says):
    rig.discovery |= discovery
    rig.issuer.keys.append(Key())
    assert says in await rig.name_in(rig.issuer.token("ada"))


async def test_a_delegation_needs_a_live_token_and_serves_one_agent(rig):
    with pytest.raises(Failure, match="has expired"):
        await rig.users.delegate("company", rig.issuer.token("ada", -1), DAY)
    proof = (await rig.users.delegate("company", rig.issuer.token("ada"), DAY)).proof
    assert await rig.name_in(proof) == "ada"
    assert "no delegation to this agent" in await rig.name_in(proof, "app")
    assert "no delegation to this agent" in await rig.name_in(proof[:-4] + "AAAA")
    assert "no identity provider" in await rig.name_in(proof, "plain")
    rig.apply(context={"user": "email"})
    assert "no delegation to this agent" in await rig.name_in(proof)


async def test_no_chain_of_delegations_outlasts_max_delegation(rig, monkeypatch):
    user = first = await rig.users.verify("company", rig.issuer.token("ada"))
    for _ in range(3):
        user = await rig.users.delegate("company", user.proof, 3 * DAY)
    assert (user.id, user.expires) == (first.id, first.expires + 7 * DAY)
    monkeypatch.setattr(time, "time", lambda: first.expires + 2 * DAY)
    assert await rig.name_in(user.proof) == "ada"
    rig.apply(max_delegation="1d")
    assert "has expired" in await rig.name_in(user.proof)


async def test_a_receiver_gets_a_delegation_only_from_an_agent_that_has_verified_the_same_users(rig):
    token = rig.issuer.token("ada")
    handed = await rig.users.verify("app", await rig.hand_on("company", "app", token, user="ada"))
    assert handed.context == {"user": "ada"}
    assert handed.expires < time.time() + 200
    assert await rig.hand_on("company", "plain", token, user="ada") == await rig.hand_on("plain", "app", token) == ""
    for sender, receiver, proof, user in [
        ("company", "app", token, "bob"),
        ("company", "app", "", "ada"),
        ("company", "mail", token, "ada"),
        ("plain", "app", token, "ada"),
    ]:
        with pytest.raises(Failure):
            await rig.hand_on(sender, receiver, proof, user=user)
