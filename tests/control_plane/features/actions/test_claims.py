"""The Lua scripts, on a real Redis and on a real Redis Cluster."""

import asyncio

import msgspec
import pytest
import redis as blocking

from agent_reach.core.audit.record import Record
from agent_reach.v1.actions_pb2 import Verdict
from control_plane.features.actions import keyspace
from control_plane.features.actions.claims import ClaimMetadata, Claims, Sender, Write
from control_plane.features.actions.entries import Entry
from control_plane.features.actions.journal import Journal
from control_plane.features.actions.loss_detector import LossDetector
from control_plane.features.inbox.inbox import Inbox
from control_plane.state.connecting import connect
from control_plane.state.seal import Seal
from tests.support.processes import eventually, free_port
from tests.support.stack import RedisServer

SEAL = Seal(b"a key")
ENTRY = Entry("support", Record(1, "", "refund", "STATUS_OK", "", 5, 1, "trace", "{}", "", "")).encode(SEAL)


@pytest.fixture(scope="module", params=["redis", "redis+cluster"])
def redis_url(request, tmp_path_factory):
    cluster = ["--cluster-enabled", "yes", "--cluster-port", free_port(), "--cluster-announce-ip", "127.0.0.1"]
    is_cluster = request.param != "redis"
    server = RedisServer(tmp_path_factory.mktemp("redis"), *(cluster if is_cluster else ())).start()
    try:
        if is_cluster:
            with blocking.Redis.from_url(server.url) as node:
                node.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
                eventually(lambda: node.cluster("INFO")["cluster_state"] == "ok")
        yield f"{request.param}://{server.address}"
    finally:
        server.kill()


def claim(number, key="key", keyless=False, due_ms=60_000):
    metadata = msgspec.json.encode(ClaimMetadata(keyless, "support", key, [], b""))
    return Write("claim", number, key, "token", key, (), (due_ms, 0, ENTRY, metadata))


def settle(number, effect, key="key", token="token"):
    return Write("settle", number, key, token, key, (), (effect, "prompt", ENTRY, b"outcome"))


async def verdict(claims, write, sender=None):
    return (await claims.write([write], sender or Sender("sidecar"))).verdicts[0][0]


class Audit:
    """Keeps batches by id, as the audit database does, and fails once after storing if asked to."""

    def __init__(self, *, fail=False):
        self.batches, self._fail = {}, fail

    async def append(self, agent, batch_id, records):
        self.batches.setdefault(batch_id, records)
        if self._fail:
            self._fail = False
            raise OSError


async def test_a_batch_that_comes_twice_is_journalled_once(redis):
    for _ in range(2):
        await Claims(redis).write([claim(1), settle(2, "applied")], Sender("sidecar"))
    assert await redis.llen(keyspace.JOURNAL) == 1


async def test_a_claim_that_arrives_after_it_was_given_up_is_ignored(redis):
    claims = Claims(redis)
    await verdict(claims, settle(2, "none"))
    assert await verdict(claims, claim(1)) == Verdict.KIND_UNSPECIFIED
    assert await claims.read("key") == []


async def test_only_its_holder_frees_a_claim_and_an_open_one_never_expires(redis):
    claims = Claims(redis)
    await claims.write([claim(1), settle(2, "none", token="another")], Sender("sidecar"))
    assert [held.state for held in await claims.unsettled()] == ["running"]
    assert [await redis.ttl(keyspace.claim("key")), await redis.ttl(keyspace.duplicates("key"))] == [-1, -1]
    await verdict(claims, settle(3, "applied"))
    assert 86_000 < await redis.ttl(keyspace.claim("key")) <= 86_400
    assert 3_000 < await redis.ttl(keyspace.duplicates("key")) <= 3_600


async def test_an_action_with_no_key_leaves_nothing_once_its_caller_is_told(redis):
    told = Write("told", 3, "key", "token", "key")
    await Claims(redis).write([claim(1, keyless=True), settle(2, "applied"), told], Sender("sidecar"))
    assert not await redis.exists(keyspace.claim("key"), keyspace.duplicates("key"), keyspace.RUNNING)


async def test_a_silent_claim_becomes_one_record_and_one_notice_although_the_drain_crashes(redis, monkeypatch):
    monkeypatch.setattr("control_plane.features.actions.claims.LAPSE_GRACE", 0)
    claims, audit, inbox = Claims(redis), Audit(fail=True), Inbox(redis)
    await verdict(claims, claim(1, due_ms=-1000))
    for _ in range(2):
        await claims.lapse_overdue()
    with pytest.raises(OSError):
        await Journal(redis, audit, inbox, SEAL).drain()
    await claims.write([claim(2, "next"), settle(3, "applied", "next")], Sender("sidecar"))
    for _ in range(2):
        await Journal(redis, audit, inbox, SEAL).drain()
    assert [len(records) for records in audit.batches.values()] == [1, 1]
    assert [(notice.kind, notice.subject) for notice in await inbox.notices()] == [("unknown_outcome", "key")]


async def test_an_effect_that_was_ruled_out_and_then_shows_is_reported(redis):
    claims, inbox = Claims(redis), Inbox(redis)
    await verdict(claims, claim(1, due_ms=-1000))
    await claims.write([held.settlement("none") for held in await claims.read("key")])
    await verdict(claims, settle(2, "applied"))
    await Journal(redis, Audit(), inbox, SEAL).drain()
    assert [notice.kind for notice in await inbox.notices()] == ["late_effect"]


async def test_a_loss_that_only_a_sidecar_reports_stops_its_own_agent_and_no_other(redis, tmp_path):
    written = await Claims(redis).write([claim(1)], Sender("sidecar"))
    await redis.flushall()
    sender, restarted = Sender("sidecar", 1, written.position, "support"), Claims(redis)
    inbox = Inbox(redis)
    detector = LossDetector(restarted, inbox, tmp_path / "position")
    assert await verdict(restarted, claim(2), sender) == Verdict.KIND_WRITES_LOST
    assert await verdict(restarted, claim(1), Sender("another", agent="support")) == Verdict.KIND_WRITES_LOST
    assert await verdict(restarted, claim(1, "other"), Sender("theirs", agent="billing")) == Verdict.KIND_GRANTED
    await detector.check()
    assert [(notice.kind, notice.agent) for notice in await inbox.notices()] == [("writes_lost", "support")]

    assert await restarted.acknowledge_loss()
    await detector.check()
    assert await inbox.notices() == []
    assert await verdict(restarted, claim(1), Sender("idle", 9, written.position, "support")) == Verdict.KIND_GRANTED


async def test_a_restarted_replica_reveals_a_loss_from_its_disk(redis, tmp_path):
    claims, inbox = Claims(redis), Inbox(redis)
    detector = LossDetector(claims, inbox, tmp_path / "position")
    await verdict(claims, claim(1))
    await detector.check()
    await redis.flushall()
    claims = Claims(redis)
    detector = LossDetector(claims, inbox, tmp_path / "position")
    await detector.check()
    assert [notice.kind for notice in await inbox.notices()] == ["writes_lost"]
    await claims.acknowledge_loss()
    await detector.check()
    assert await inbox.notices() == []
    assert await verdict(claims, claim(2)) == Verdict.KIND_GRANTED


async def test_after_a_crash_of_redis_no_replica_grants_a_claim_until_the_others_have_checked(tmp_path):
    server = RedisServer(tmp_path).start()
    try:
        async with await connect(server.url) as redis:
            knowing, unaware = Claims(redis), Claims(redis)
            for number, claims in enumerate((knowing, unaware)):
                await LossDetector(claims, Inbox(redis), tmp_path / f"position-{number}").check()
            await redis.save()
            assert await verdict(knowing, claim(1)) == Verdict.KIND_GRANTED
            server.kill()
            server.start()
            await redis.connection_pool.disconnect()

            repeat = asyncio.create_task(verdict(unaware, claim(1), Sender("another sidecar")))
            while not (repeat.done() or (await redis.info("commandstats")).get("cmdstat_time", {}).get("calls", 0) > 1):
                await asyncio.sleep(0.01)  # until it has been tried twice
            await knowing.write([])

            assert await repeat == Verdict.KIND_WRITES_LOST
    finally:
        server.kill()
