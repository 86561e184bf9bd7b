import asyncio
import json
from types import SimpleNamespace

import grpc
import msgspec
import pytest

from agent_reach.common.background import Background
from agent_reach.common.failure import Failure, unavailable
from agent_reach.core.audit.record import Record, is_gap
from agent_reach.core.audit.secrets import NO_SECRETS
from agent_reach.runtime.tokens import MasterKey, Role
from sidecar.app.settings import Settings
from sidecar.features.audit import recorder, spool
from sidecar.pipeline.call import Call, Request, Result
from tests.support.connectors import until


class FaultyLink:
    name = "sidecar"

    def __init__(self, channel):
        self.channel, self.connected, self.received = channel, True, {}
        self.answering = asyncio.Event()
        self.answering.set()

    @property
    def within_reach(self):
        return self.connected

    @property
    def records(self):
        return [record for batch in self.received.values() for record in batch]

    async def call(self, method, batch):
        await self.answering.wait()
        try:
            self.received[batch.id] = msgspec.json.decode(batch.records, type=list[Record])
        except ValueError:
            raise unavailable("Refused.") from grpc.aio.AioRpcError(grpc.StatusCode.INVALID_ARGUMENT, (), ())


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "GAP_INTERVAL", 0.01)
    (tmp_path / "token").write_text(MasterKey("k" * 32).issue(Role.AGENT, "support", 60))
    settings = Settings(tmp_path / "token", state_dir=tmp_path / "state", audit_spool_mb=1)
    background, notices = Background(), []
    async with grpc.aio.insecure_channel(f"unix:{tmp_path}/unused") as channel:
        link = FaultyLink(channel)
        inbox = SimpleNamespace(post=lambda kind, subject, message: notices.append(message))
        subject = recorder.Recorder(settings, link, SimpleNamespace(secrets=NO_SECRETS), inbox, background)

        def record(count, **gathered):
            for _ in range(count):
                subject.record(Call(Request("read", {"text": "x" * 500}), **gathered), Result(None))

        yield SimpleNamespace(recorder=subject, link=link, notices=notices, record=record, state=settings.state_dir)
        await background.close()


def counted(rig):
    return [json.loads(record.details) for record in rig.link.records if is_gap(record)]


async def test_a_record_is_on_disk_at_once_and_leaves_it_once_it_is_stored(rig):
    rig.record(2500)
    assert sum(path.read_bytes().count(b"\n") for path in rig.state.rglob("*.jsonl")) == 2500
    await until(lambda: not list(rig.state.rglob("*.jsonl")))
    assert len(rig.link.records) == 2500


async def test_a_full_spool_holds_calls_back_until_there_is_room_and_drops_none_that_has_started(rig):
    rig.link.answering.clear()
    rig.record(5000)
    with pytest.raises(Failure, match="OVERLOADED"):
        await rig.recorder.wait_for_room(0.01)
    held = asyncio.create_task(rig.recorder.wait_for_room(60))
    rig.link.answering.set()
    await held
    await until(lambda: len(rig.link.records) == 5000)


async def test_calls_that_are_refused_for_lack_of_room_are_counted_exactly(rig):
    for total in (700, 1400):
        rig.link.connected = False
        rig.record(3000)
        with pytest.raises(Failure, match="UNAVAILABLE") as refused:
            await rig.recorder.wait_for_room(60)
        for _ in range(700):
            rig.recorder.record_refusal(Call(Request("read", {})), refused.value)
        rig.link.connected = True
        await until(lambda total=total: sum(gap["calls"] for gap in counted(rig)) == total)
    assert [gap["calls_in_all"] for gap in counted(rig)] == [700, 1400]


async def test_a_malformed_record_keeps_no_other_out_of_the_audit_and_is_counted(rig):
    rig.record(2)
    rig.record(1, cost=-1)
    await until(lambda: counted(rig))
    assert (len(rig.link.records), counted(rig)[0]["calls"]) == (3, 1)
    assert len(list(rig.state.rglob("*.damaged"))) == 1


async def test_records_wait_in_bounded_memory_if_the_disk_cannot_be_written_and_the_operator_is_told(rig, monkeypatch):
    monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 2**19)
    rig.state.write_text("a file, where the folder should be")
    rig.link.connected = False
    rig.record(1500)
    assert "The spool cannot be used" in rig.notices[0]
    with pytest.raises(Failure, match="no room"):
        await rig.recorder.wait_for_room(60)
    rig.link.connected = True
    await until(lambda: len(rig.link.records) == 1500)
