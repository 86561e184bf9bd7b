import asyncio
from types import SimpleNamespace

import grpc
import msgspec
import pytest

from agent_reach.failure import unavailable
from agent_reach.hosting.background import Background
from agent_reach.tokens import MasterKey, Role
from sidecar.audit import recorder
from sidecar.pipeline.call import Call, Request, Result
from sidecar.settings import Settings
from tests.support.connectors import until


class FaultyLink:
    name = "sidecar"

    def __init__(self, channel):
        self.channel, self.connected, self.received = channel, True, {}

    async def call(self, method, batch):
        if not self.connected:
            raise unavailable("Away.")
        self.received[batch.id] = len(msgspec.json.decode(batch.records))


@pytest.fixture
async def rig(tmp_path):
    (tmp_path / "token").write_text(MasterKey("k" * 32).issue(Role.AGENT, "support", 60))
    settings = Settings(tmp_path / "token", state_dir=tmp_path / "state", audit_spool_mb=1)
    background, notices = Background(), []
    async with grpc.aio.insecure_channel(f"unix:{tmp_path}/unused") as channel:
        link = FaultyLink(channel)
        inbox = SimpleNamespace(post=lambda kind, subject, message: notices.append(message))
        subject = recorder.Recorder(settings, link, inbox, background)

        def record(count):
            for _ in range(count):
                subject.record(Call(Request("read", {"text": "x" * 500})), Result(None))

        yield SimpleNamespace(link=link, notices=notices, record=record, state=settings.state_dir)
        await background.close()


async def test_the_disk_is_not_touched_while_the_control_plane_is_there(rig):
    rig.record(2500)
    await until(lambda: sum(rig.link.received.values()) == 2500)
    assert not rig.state.exists()


async def test_past_its_bounds_the_operator_is_told_exactly_how_many_records_were_lost(rig, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_UNSENT_BYTES", 2**20)
    rig.link.connected = False
    rig.record(5000)
    await until(lambda: list(rig.state.rglob("*.batch")))
    await asyncio.sleep(2 * recorder.BATCH_INTERVAL)
    assert sum(path.stat().st_size for path in rig.state.rglob("*.batch")) <= 2**20
    rig.link.connected = True
    await until(lambda: rig.notices)
    assert rig.notices == [f"{5000 - sum(rig.link.received.values()):,} audit records were lost for lack of room."]


async def test_records_wait_in_memory_if_the_disk_cannot_be_written(rig, caplog):
    rig.state.write_text("a file, where the folder should be")
    rig.link.connected = False
    rig.record(3)
    await until(lambda: "the spool cannot be used" in caplog.text)
    rig.link.connected = True
    await until(lambda: sum(rig.link.received.values()) == 3)
