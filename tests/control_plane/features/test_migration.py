"""Format 1, spelled out as it was stored."""

import asyncio
import struct
import time
from types import SimpleNamespace

import msgspec
import pytest

from agent_reach.common.background import Background
from agent_reach.core.audit.record import Record
from agent_reach.runtime.tokens import MasterKey
from control_plane.features import migration
from control_plane.features.actions import keyspace
from control_plane.features.actions.entries import Entry
from control_plane.features.approvals.store import ApprovalStore
from control_plane.features.fleet.fleet import Fleet
from control_plane.features.fleet.roster import ROSTERS, Roster
from control_plane.features.inbox.inbox import Inbox
from control_plane.features.memory.memory import Memory
from control_plane.features.queues.messages import Member
from control_plane.features.queues.queues import Queues
from control_plane.features.vault.cipher import Cipher
from control_plane.state.bus import Bus
from control_plane.state.connecting import FORMAT, FORMAT_KEY
from control_plane.state.seal import Seal

SEAL, SLOT = Seal(b"a key"), "s" * 24
CALL = Entry("agent", Record(1, "", "pay", "STATUS_DENIED", "", 0, 1, "trace", '{"to":"private"}', "", ""))
LETTER = b'1000\n{"context":{"user":"private"}}\nA private reason.\n{"text":\n"private"}'


async def seal(purpose=""):
    return SEAL


@pytest.fixture
async def replica(redis):
    vault = SimpleNamespace(seal=seal, cipher=Cipher(MasterKey("k" * 32), redis))
    background, migrating = Background(), migration.Migration(redis, vault, Roster(redis, Fleet()).presence)
    yield SimpleNamespace(vault=vault, background=background, start=lambda: migrating.start(background))
    await background.close()


@pytest.fixture
async def migrated(redis, replica):
    request = msgspec.json.encode({"call": CALL, "scope": "", "reason": "Large.", "lifetime_ms": 1000})
    approval = {"id": SLOT + "1", "state": "denied", "request": request, "expires": 1, "note": "private note"}
    await redis.hset(keyspace.approval(SLOT), mapping=approval)
    await redis.expire(keyspace.approval(SLOT), 1000)
    await redis.hset(keyspace.claim("id"), "entry", msgspec.json.encode(CALL))
    await redis.hset("reach:{queue:q}:dead", "g 1-1", LETTER)
    await redis.hset("reach:{queue:q}:group:g", mapping={"after": "1-1", "about": '{"user":"private"}'})
    await redis.hset("reach:{queue:q}:meta", mapping={"dead": len(LETTER), "position": '["private"]'})
    await redis.xadd("reach:{queue:q}:stream", {"m": b"\n2"}, "1-2")
    for _ in range(2):  # as after a crash just before its end
        await redis.set(FORMAT_KEY, 1)
        await replica.start()


async def test_what_waits_for_a_person_is_encrypted_and_keeps_its_expiry(redis, migrated):
    hashes = [await redis.hgetall(key) async for key in redis.scan_iter(_type="hash")]
    assert len(hashes) == 5
    assert "private" not in repr(hashes)
    assert 0 < await redis.ttl(keyspace.approval(SLOT)) <= 1000
    assert int(await redis.get(FORMAT_KEY)) == FORMAT


async def test_an_approval_and_an_unknown_action_open_whole(redis, migrated):
    approval = await ApprovalStore(redis, SEAL, Inbox(redis)).find(SLOT + "1")
    assert (approval.request.call, approval.note) == (CALL, "private note")
    assert Entry.decode(await redis.hget(keyspace.claim("id"), "entry"), SEAL) == CALL


async def test_a_queue_opens_whole(redis, migrated):
    queues, member = Queues(redis, 0, Bus(redis), seal, Memory(redis)), Member("g", "reader", {})
    [letter] = [letter async for letter in queues.dead_letters("q")]
    assert letter[2:] == ({"context": {"user": "private"}}, "A private reason.", b'{"text":\n"private"}')
    assert await queues.position("q") == b'["private"]'
    assert await queues.decide("q", letter.key, retry=True)
    assert await redis.hget("reach:{queue:q}:meta", "dead") == b"0"
    await queues.settle("q", member)
    assert [each.data for each in await queues.take("q", member, 0, 10)] == [letter.data, b"2"]


async def test_a_live_older_replica_holds_the_migration_back_and_a_killed_one_does_not(redis, replica, monkeypatch):
    monkeypatch.setattr(migration, "INTERVAL", 0.001)
    monkeypatch.setattr(migration, "LANDED_AFTER", 0)
    await redis.set(FORMAT_KEY, 1)
    alive = struct.pack("!d", time.time() + 60)
    await redis.hset(ROSTERS, mapping={"older": alive, f"newer:{FORMAT}": alive})
    await replica.start()
    await replica.background.wait(0.2)
    assert (replica.vault.format, await redis.get(FORMAT_KEY)) == (1, b"1")
    await redis.hset(ROSTERS, "older", struct.pack("!d", time.time() - 60))
    await asyncio.wait_for(replica.background.wait(), 30)
    assert replica.vault.format == int(await redis.get(FORMAT_KEY)) == FORMAT


async def test_what_a_replica_wrote_before_it_learned_of_the_switch_is_encrypted_too(redis, replica, monkeypatch):
    monkeypatch.setattr(migration, "LANDED_AFTER", 0.3)
    await redis.set(FORMAT_KEY, 1)
    await replica.start()
    await replica.background.close()  # it is killed, and its successor finds the format raised
    await replica.start()
    await redis.hset(keyspace.approval(SLOT), "note", "private")
    await asyncio.wait_for(replica.background.wait(), 30)
    assert b"private" not in await redis.hget(keyspace.approval(SLOT), "note")
    assert not await redis.exists(migration.UNFINISHED)
