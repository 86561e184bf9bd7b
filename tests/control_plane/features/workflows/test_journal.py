import pytest

from agent_reach.v1 import workflows_pb2 as pb
from control_plane.features.inbox.inbox import Inbox
from control_plane.features.workflows import service
from control_plane.features.workflows import store as module
from control_plane.features.workflows.store import Store
from control_plane.state.seal import Seal


@pytest.fixture
def store(redis):
    return Store(redis, 0, Seal(b"a key"))


async def begin(store):
    request = pb.BeginWorkflowRequest(key="key", fingerprint="print", holder="first", nonce="nonce", head=b"head")
    begun = await store.begin("agent", request)
    assert begun.kind == pb.WorkflowBegun.KIND_BEGUN
    return await store.find(begun.id)


async def test_a_request_that_is_sent_twice_counts_once(store):
    entry = await begin(store)
    for _ in range(2):
        assert await store.write(entry, pb.WorkflowWrite(holder="first", event=b"one"))
    assert (await begin(store)).about == entry.about
    for _ in range(2):
        assert await store.write(entry, pb.WorkflowWrite(holder="first", position=1, state="finished"))
    assert (await store.read(entry, whole=True)).events == [b"one"]


async def test_a_holder_that_was_replaced_can_write_no_more(store, monkeypatch):
    monkeypatch.setattr(module, "LEASE_MS", -1)
    entry = await begin(store)
    monkeypatch.setattr(module, "LEASE_MS", 600_000)

    assert await store.tend("another agent", "second", []) == {}
    assert await store.tend("agent", "second", []) == {entry.id: "first"}
    assert await store.tend("agent", "first", [entry.id]) == {}
    assert not await store.write(entry, pb.WorkflowWrite(holder="first", event=b"one"))
    assert not await store.close(entry)


async def test_what_nobody_takes_over_goes_to_a_person_who_can_close_it(store, redis, monkeypatch):
    monkeypatch.setattr(module, "LEASE_MS", -2 * module.STALLED_AFTER_MS)
    monkeypatch.setattr(service, "WATCH_INTERVAL", 0)
    entry, inbox = await begin(store), Inbox(redis)
    await service.report_stalls(store, inbox)

    assert [(notice.kind, notice.subject) for notice in await inbox.notices()] == [("workflow_stalled", entry.id)]
    assert await store.close(entry)
    assert await store.tend("agent", "second", []) == {}


async def test_a_long_run_is_read_from_its_end_and_says_that_there_is_more(store, monkeypatch):
    monkeypatch.setattr(module, "NOTES_AT_A_TIME", 2)
    for name in "abca":
        await store.note("agent", pb.RunNote(run="run", id=name, content=b"note"))
    read = await store.notes("agent", "run")
    assert ([note.id for note in read.notes], read.more) == (["a", "c"], True)
