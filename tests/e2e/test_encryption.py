"""What a reader of Redis, or of its files, can see of calls and events."""

import json
from pathlib import Path

import pytest

from agent_reach.runtime.tokens import Role
from agent_reach.v1 import events_pb2, results_pb2
from agent_reach.v1.events_pb2_grpc import DeadLettersStub, EventsStub
from agent_reach.v1.results_pb2_grpc import ResultsStub
from tests.support.events import HOOKS, consume, receiving_stack
from tests.support.processes import eventually

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}


@pytest.fixture(scope="module")
def stack(tmp_path_factory, upstream):
    action = {"kind": "action", "connector": "api", "description": "Pay.", "input": TEXT}
    upstream.on("/drop", lambda request: request.transport.abort())
    with receiving_stack(tmp_path_factory.mktemp("stack")) as stack, stack.redis.client() as redis:
        redis.config_set("aof-use-rdb-preamble", "no")  # so that nothing is compressed out of sight
        redis.config_set("appendfsync", "always")
        redis.config_set("appendonly", "yes")
        stack.apply(
            {
                "connectors": {"api": {"http": {"base_url": upstream.url}}, "hook": HOOKS},
                "capabilities": {
                    "pay": action | {"request": {"method": "POST", "path": "/pay"}, "approval": True},
                    "drop": action | {"request": {"method": "POST", "path": "/drop"}},
                    "news": {"kind": "subscription", "connector": "hook", "description": "News.", "input": TEXT},
                },
                "agents": {"agent": {"allow": [{"capability": "*", "actions": True}]}},
            }
        )
        yield stack


@pytest.fixture(scope="module")
def client(stack):
    return stack.client("agent")


def ever_written(stack):
    """Every write, also those that have since been deleted."""
    with stack.redis.client() as redis:
        redis.set("last", "the last write")
    files = stack.folder / "appendonlydir"
    return eventually(lambda: b"the last write" in (log := b"".join(map(Path.read_bytes, files.glob("*.aof")))) and log)


def as_agent(stack, stub, method, request):
    return stack.rpc(stub, method, request, stack.token(Role.AGENT, "agent"))


def bury(stack, text):
    """Makes a dead letter of the oldest event, for a consumer of its own."""
    reader = events_pb2.Reader(capability="news", consumer=text, name="reader")
    about = json.dumps({"consumer": "reader", "context": {"user": text}, "params": {"text": text}})
    settle = events_pb2.SettleEventsRequest(reader=reader, about_json=about, start="oldest")
    as_agent(stack, EventsStub, "Settle", settle)
    [event] = as_agent(stack, EventsStub, "Take", events_pb2.TakeRequest(reader=reader, count=1)).events
    settle.failures.add(cursor=event.cursor, reason=f"{text} failed", final=True)
    as_agent(stack, EventsStub, "Settle", settle)


def test_an_approval_and_the_action_that_uses_it_are_never_in_the_clear(stack, client):
    run = client.run("run", context={"user": "private-user"})
    approval = run.call("pay", {"text": "private-parameter"}).data["approval_id"]
    assert [each["params"] for each in stack.records("approvals")] == [{"text": "private-parameter"}]
    stack.reach("approvals", "approve", approval, "--note", "private-note")
    assert run.call("pay", {"text": "private-parameter"}).ok
    assert stack.audit(status="STATUS_OK", capability="pay")[0]["context"] == {"user": "private-user"}
    assert b"private-" not in ever_written(stack)


def test_an_unknown_outcome_is_never_in_the_clear(stack, client):
    assert client.call("drop", {"text": "doubtful-parameter"}).error.code == "OUTCOME_UNKNOWN"
    assert "doubtful-parameter" in eventually(lambda: stack.records("actions"))[0]["params"]["text"]
    assert b"doubtful-" not in ever_written(stack)


@pytest.mark.parametrize("is_job", [False, True])
def test_a_kept_result_is_never_in_the_clear(stack, is_job):
    as_agent(stack, ResultsStub, "Keep", results_pb2.KeptResult(key="key", content=b"kept-result", is_job=is_job))
    loaded = as_agent(stack, ResultsStub, "Load", results_pb2.LoadResultRequest(key="key", is_job=is_job))
    assert loaded.content == b"kept-result"
    assert b"kept-result" not in ever_written(stack)


def test_events_and_dead_letters_are_never_in_the_clear_and_filters_still_choose(stack, client):
    stack.hooks.emit("hook", {"text": "personal-first"}, {"text": "personal-second"})
    assert [event.data for event in consume(client, "news", 1, {"text": "personal-second"})] == [
        {"text": "personal-second"}
    ]
    bury(stack, "personal-reader")
    [letter] = stack.rpc(DeadLettersStub, "List", events_pb2.ListDeadLettersRequest())
    assert (letter.reason, letter.data_json) == ("personal-reader failed", '{"text":"personal-first"}')
    assert b"personal-" not in ever_written(stack)
