"""A run's history when its agent's share of Redis is short, on a real Redis."""

from types import SimpleNamespace

from agent_reach.core.untrusted.calls import Sent
from agent_reach.core.untrusted.marks import Kind, Mark
from agent_reach.core.untrusted.notes import Run, add_sent, add_trusted
from agent_reach.v1.untrusted_pb2 import HistoryNotes
from control_plane.features.memory.memory import Memory
from control_plane.features.memory.shares import Account, Demand
from control_plane.features.registry.store import Manifest
from control_plane.features.registry.version import Version
from control_plane.features.untrusted.service import RunHistoryService
from control_plane.state.redis import RedisReplicas
from control_plane.state.seal import Seal


async def test_a_word_that_there_was_no_room_to_note_is_not_trusted_when_it_comes_back(redis):
    memory, account = Memory(redis, 2**24), Account("records", "a")
    await memory.update(Demand(2))
    registry = SimpleNamespace(current=Version(Manifest(), {}))
    service = RunHistoryService(redis, RedisReplicas(redis), Seal(b"a key"), memory, registry)
    memory.expect(account, memory.shares.left(account) - 10_000)

    run = Run.of("chat", {})
    reading, sending, echo = run.note([Mark(Kind.UNTRUSTED, "mail.read")]), run.note(), run.note()
    add_sent(sending, Sent({"text"}, {"trudy", *map(str, range(500))}), is_action=True)
    add_trusted(echo, run, "trudy")
    echo.asked.append(run.digest_of("trudy"))
    answer = await service.note(HistoryNotes(notes=[reading, sending, echo]), SimpleNamespace(name="a"))

    assert not any(each.refusal for each in answer.standings)
    assert answer.standings[-1].is_trusted == [False]
