"""Audit records outlast an absent control plane, a flood, and the sidecar that made them."""

import asyncio
import re
import signal

import pytest

from agent_reach import AsyncClient
from tests.support.processes import eventually


@pytest.fixture(scope="module", autouse=True)
def catalog(stack, upstream):
    query = {
        "kind": "query",
        "description": "Read.",
        "connector": "api",
        "input": {"type": "object", "properties": {"mark": {"type": "string"}}},
        "request": {"method": "GET", "path": "/", "query": {"mark": "{mark}"}},
    }
    stack.apply(
        {
            "connectors": {"api": {"http": {"base_url": upstream.url}}},
            "capabilities": {"read": query},
            "agents": {name: {"allow": [{"capability": "read"}]} for name in ("support", "killed", "flooded")},
        }
    )


@pytest.fixture(autouse=True)
def thawed(stack):
    yield
    stack.control_plane.signal(signal.SIGCONT)


def marks_of(records):
    return sorted(record["params"]["mark"] for record in records)


def test_records_wait_on_disk_survive_a_kill_and_arrive_once(stack):
    sidecar = stack.start_sidecar("support")
    client, state = stack.client(sidecar), stack.folder / f"sidecar-{sidecar.port}"
    marks = []

    def call(phase):
        marks.extend(f"{phase}-{number:02}" for number in range(20))
        assert all(client.call("read", {"mark": mark}).ok for mark in marks[-20:])

    # A frozen control plane still receives the first batch, and stores it when it wakes, so that one is sent twice.
    stack.control_plane.signal(signal.SIGSTOP)
    call("frozen")
    eventually(lambda: call("frozen for longer" + str(len(marks))) or len(list(state.rglob("*.jsonl"))) > 1, "a batch")
    sidecar.kill()
    stack.control_plane.signal(signal.SIGCONT)
    sidecar.start()
    stack.audit(at_least=len(marks), agent="support")

    stack.control_plane.kill()
    call("dead")
    assert sidecar.stop() == 0
    sidecar.start(wait=False)
    stack.control_plane.start()

    eventually(lambda: not list(state.rglob("*.jsonl")), "an empty spool")
    assert marks_of(stack.audit(agent="support")) == sorted(marks)


def test_a_sidecar_that_is_killed_as_it_answers_loses_no_record(stack):
    sidecar = stack.start_sidecar("killed")
    client, marks = stack.client(sidecar), ["1", "2", "3"]
    assert all(client.call("read", {"mark": mark}).ok for mark in marks)
    sidecar.kill()
    sidecar.start()
    assert client.call("read", {"mark": "4"}).ok
    eventually(lambda: "4" in marks_of(stack.audit(agent="killed")), "the last record")
    assert marks_of(stack.audit(agent="killed")) == [*marks, "4"]


async def test_a_flood_keeps_no_call_that_was_sent_out_of_the_audit_and_the_rest_is_counted(stack, upstream):
    sidecar = stack.start_sidecar("flooded", "--audit-spool-mb", "1")
    calls = 0

    async def flood(client, rounds):
        nonlocal calls
        for _ in range(rounds):
            refused = [client.call("forbidden", {"text": "x" * 16_000}, timeout=0.2) for _ in range(200)]
            real = [client.call("read", {"mark": f"flood-{calls}-{number}"}, timeout=0.2) for number in range(10)]
            calls += len(await asyncio.gather(*refused, *real))

    async with AsyncClient(sidecar.address) as client:
        assert (await client.call("read", {"mark": "flood-first"})).ok
        stack.control_plane.signal(signal.SIGSTOP)
        await flood(client, 12)  # more than both the spool and the memory take
        stack.control_plane.signal(signal.SIGCONT)
        assert (await client.call("read", {"mark": "flood-last"}, timeout=60)).ok
        calls += 2

    eventually(lambda: stack.audit(0, agent="flooded", text="flood-last"), "the last record")
    sent = {seen.path.partition("=")[2] for seen in upstream.requests("/?mark=flood")}
    assert sent <= set(marks_of(stack.audit(agent="flooded", capability="read")))

    def every_call_is_recorded_or_counted():
        recorded = [record for record in stack.audit(agent="flooded") if record["kind"] != "sequel"]
        counts = [int(re.search(r"\d+", notice.message)[0]) for notice in stack.notices("audit")]
        return counts and len(recorded) + sum(counts) == calls

    eventually(every_call_is_recorded_or_counted, "the count in the inbox")
