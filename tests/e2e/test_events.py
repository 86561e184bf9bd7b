"""Subscribe, from a signed webhook to the SDK. Each test has a webhook and a subscription of its own."""

import asyncio
import copy
import hmac
import json
import queue
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal

import pytest

from agent_reach import AsyncClient, ReachError
from agent_reach.runtime.tokens import Role
from agent_reach.v1 import sidecar_pb2 as pb
from agent_reach.v1.sidecar_pb2_grpc import SidecarStub
from control_plane.state import leader
from tests.support.events import HOOKS, SECRET, consume, receiving_stack
from tests.support.processes import eventually, frozen


def taking(**properties):
    return {"type": "object", "properties": {name: {"type": kind} for name, kind in properties.items()}}


PLAIN = ["once", "refused", "forms", "resumed", "shared", "raw", "poison", "revoked", "paused", "large", "command"]
SUBSCRIPTIONS = {name: {} for name in PLAIN} | {
    "confined": {
        "input": taking(project="string", owner="string", tag=["string", "array"]),
        "events": {"when": {"body.kind": "ticket"}, "extract": "body.ticket", "filter": {"owner": "body.by.name"}},
        "result": {"fields": ["n"]},
    },
    "slack": {},
    "ticks": {"connector": None, "events": {"schedule": {"every": "1s"}}},
    "short": {"events": {"keep": {"events": 2}}},
    "slow": {"events": {"ack_within": "200ms"}},
    "shaped": {"output": taking(n="integer")},
    "changed": {"events": {"invalidates": {"api": ["order:{body.id}"]}}},
    "reported": {"input": taking(job="integer")},
}
ORDER = {"kind": "query", "connector": "api", "description": "An order.", "input": taking(id="integer")}
EXPORT = {
    "kind": "action",
    "connector": "api",
    "description": "Export.",
    "input": taking(id="integer"),
    "request": {"method": "POST", "path": "/exports/{id}"},
    "job": {
        "callback": {"capability": "reported", "params": {"job": "{result.job}"}},
        "done_when": {"result.state": "done"},
        "failed_when": {"result.state": "failed"},
        "extract": "result.url",
    },
}
SLACK = {"webhook": {"signature": {"scheme": "slack", "secret": {"env": "HOOK_SECRET"}}}}
CONFINEMENT = {"capability": "confined", "params": {"project": {"enum": ["a", "b"]}}, "bind": {"owner": "context.user"}}


@pytest.fixture(scope="module")
def catalog(upstream):
    subscriptions = {
        name: {"kind": "subscription", "connector": name, "description": "Events.", **options}
        for name, options in SUBSCRIPTIONS.items()
    }
    order = ORDER | {"request": {"path": "/orders/{id}"}, "cache": {"ttl": "1h", "tags": ["order:{id}"]}}
    return {
        "connectors": dict.fromkeys(SUBSCRIPTIONS, HOOKS)
        | {"api": {"http": {"base_url": upstream.url}}, "slack": SLACK},
        "capabilities": subscriptions | {"order": order, "export": EXPORT},
        "agents": {
            "agent": {"allow": [*({"capability": n} for n in [*SUBSCRIPTIONS, "order", "export"]), CONFINEMENT]}
        },
    }


@pytest.fixture(scope="module")
def stack(tmp_path_factory, catalog):
    with receiving_stack(tmp_path_factory.mktemp("stack")) as stack:
        stack.apply(catalog)
        stack.start_sidecar("agent")
        yield stack


@pytest.fixture(scope="module")
def client(stack):
    return stack.client(stack.sidecars[0])


def data(events):
    return [event.data for event in events]


def refusal(client, *arguments, **options):
    with pytest.raises(ReachError) as raised:
        next(client.subscribe(*arguments, **options))
    return raised.value.error


def test_a_redelivered_webhook_is_stored_once_and_numbers_stay_exact(stack, client):
    exact = b'{"id": 9007199254740993, "total": 0.10}'
    replies = [stack.hooks.deliver("once", body, delivery) for body, delivery in [(exact, "a"), (exact, "a"), (2, "b")]]
    assert [(each.status_code, each.json()["stored"]) for each in replies] == [(200, 1), (200, 0), (200, 1)]
    assert data(consume(client, "once", 2)) == [{"id": 9007199254740993, "total": Decimal("0.10")}, 2]
    assert stack.audit(2, capability="once")[0]["status"] == "STATUS_OK"


def test_a_webhook_that_is_refused_is_not_stored(stack, client):
    hooks = stack.hooks
    assert hooks.deliver("refused", 1, secret="another").status_code == 401
    assert hooks.post("refused", content=b"1").status_code == 401
    assert hooks.deliver("refused", b"{").status_code == 400
    assert hooks.deliver("refused", "x" * 2**20).status_code == 413
    assert [hooks.deliver(name, 1).status_code for name in ("nothing", "api")] == [404, 404]
    hooks.emit("refused/", "kept")
    assert data(consume(client, "refused", 1)) == ["kept"]


def test_forms_and_text_are_events_too(stack, client):
    for body in (b"payload=%7B%22a%22%3A1%7D", b"a=1&b=x+y&b=z", b'{"a": "1=2"}'):
        stack.hooks.deliver("forms", body, headers={"Content-Type": "application/x-www-form-urlencoded"})
    stack.hooks.deliver("forms", "工单".encode(), headers={"Content-Type": "text/plain"})
    assert data(consume(client, "forms", 4)) == [{"a": 1}, {"a": "1", "b": ["x y", "z"]}, {"a": "1=2"}, "工单"]


async def test_an_event_is_acknowledged_only_after_the_body_succeeds(stack):
    stack.hooks.emit("resumed", *range(30))
    seen = []
    for failing in (20, 29):
        with pytest.raises(ZeroDivisionError):
            async with AsyncClient(stack.sidecars[0].address) as client:
                async for event in client.subscribe("resumed", consumer="worker"):
                    seen.append((event.data, event.failures))
                    assert 1 / (event.data - failing)
    assert seen == [*((n, 0) for n in range(21)), (20, 1), *((n, 0) for n in range(21, 30))]


async def test_a_busy_replica_leaves_the_events_to_the_other(stack):
    stack.hooks.emit("shared", *range(20))
    async with AsyncClient(stack.sidecars[0].address) as client:
        busy, idle = client.subscribe("shared"), client.subscribe("shared")
        assert (await anext(busy)).data == 0
        assert [(await anext(idle)).data for _ in range(19)] == list(range(1, 20))
        waiting = asyncio.ensure_future(anext(idle, "ended"))
        await asyncio.sleep(0)
    assert await waiting == "ended"


def test_a_plain_grpc_client_gets_no_more_than_its_window(stack, client):
    stack.hooks.emit("raw", *range(5))
    requests = queue.Queue()
    with stack.sidecars[0].channel() as channel:
        requests.put(pb.SubscribeRequest(capability="raw", window=2))
        stream = SidecarStub(channel).Subscribe(iter(requests.get, None))
        first, _ = next(stream), next(stream)
        requests.put(pb.SubscribeRequest(ack=first.cursor))
        requests.put(None)
        assert next(stream).data_json == "2"
        assert data(consume(client, "raw", 2)) == [3, 4]
        stream.cancel()
    assert [(event.data, event.failures) for event in consume(client, "raw", 2)] == [(1, 1), (2, 0)]


def test_grants_confine_which_events_an_agent_and_its_users_see(stack, client):
    rows = [("a", "ann", ["x"]), ("a", "bob", []), ("c", "ann", []), ("a", None, []), ("a", "ann", ["y", "z"])]
    for n, (project, owner, tags) in enumerate(rows):
        ticket = {"n": n, "project": project, "tag": tags, "owner": "ann"}
        stack.hooks.emit("confined", {"kind": "other"}, {"kind": "ticket", "by": {"name": owner}, "ticket": ticket})
    ann, bob = client.run("1", context={"user": "ann"}), client.run("2", context={"user": "bob"})
    assert data(consume(ann, "confined", 2, {"project": "a"})) == [{"n": 0}, {"n": 4}]
    assert data(consume(bob, "confined", 1, {"project": "a"})) == [{"n": 1}]
    assert data(consume(ann, "confined", 1, {"project": "a", "tag": ["w", "z"]})) == [{"n": 4}]
    for who, params in [(ann, {"project": "c"}), (ann, {}), (ann, {"project": "a", "owner": "bob"})]:
        assert refusal(who, "confined", params).code == "NOT_ALLOWED"
    assert refusal(client, "confined", {"project": "a"}).code == "NOT_ALLOWED"
    assert refusal(ann, "confined", {"project": "a", "projcet": 1}).code == "INVALID_PARAMS"
    assert [refusal(client, name).code for name in ("order", "nothing")] == ["INVALID_PARAMS", "NOT_ALLOWED"]
    assert stack.hooks.deliver("confined", {"kind": "ticket"}).status_code == 422


def test_retention_leaves_a_gap(stack, client):
    stack.hooks.emit("short", 0)
    consume(client, "short", 1)
    stack.hooks.emit("short", 1, 2, 3)
    assert [(event.data, event.gap) for event in consume(client, "short", 2)] == [(2, True), (3, False)]


def test_a_person_decides_about_an_event_that_failed_five_times(stack, client, monkeypatch):
    monkeypatch.setattr("agent_reach.sdk.events.FIRST_FAILURE_PAUSE", 0)
    stack.hooks.emit("poison", "first", "bad", "last")
    events, seen = client.subscribe("poison", consumer="picky"), []
    while seen[-1:] != ["last"]:
        seen.append((event := next(events)).data)
        if event.data == "bad":
            event.fail(ValueError("cannot read it"))
    assert seen == ["first", *["bad"] * 5, "last"]
    [letter] = stack.records("dead-letters", "--capability", "poison")
    assert {"agent": "agent", "consumer": "picky", "data": "bad", "reason": "cannot read it"}.items() <= letter.items()
    assert "poison" in [notice["subject"] for notice in stack.records("inbox", "--kind", "dead-letter")]
    reader = {"REACH_TOKEN": stack.token(Role.READ_ONLY)}
    assert "needs a token" in stack.reach("dead-letters", "retry", letter["id"], env=reader, check=False).stderr
    stack.reach("dead-letters", "retry", letter["id"], env={"REACH_TOKEN": stack.token(Role.APPROVER)})
    assert next(events).data == "bad"
    events.close()
    assert "poison" not in [notice["subject"] for notice in stack.records("inbox")]


def test_an_event_of_the_wrong_shape_is_set_aside_at_once(stack, client):
    stack.hooks.emit("shaped", {"n": {"secret": 1}}, {"n": 2, "secret": 1})
    assert data(consume(client, "shaped", 1)) == [{"n": 2}]
    [letter] = stack.records("dead-letters", "--capability", "shaped")
    assert letter["data"] is None
    assert "discarded" in stack.reach("dead-letters", "discard", letter["id"]).stdout


def test_a_removed_subscriptions_dead_letters_are_listed_without_their_data(stack, client, catalog):
    stack.hooks.emit("shaped", {"n": "bad"}, {"n": 3})
    consume(client, "shaped", 1)
    eventually(lambda: "shaped" in [notice["subject"] for notice in stack.records("inbox")], "the notice")
    without = copy.deepcopy(catalog)
    del without["capabilities"]["shaped"]
    without["agents"]["agent"]["allow"].remove({"capability": "shaped"})
    stack.apply(without)
    [letter] = stack.records("dead-letters", "--capability", "shaped")
    assert letter["data"] is None
    assert "discarded" in stack.reach("dead-letters", "discard", letter["id"]).stdout
    stack.apply(catalog)


def test_a_consumer_that_hangs_loses_its_event(stack, client):
    stack.hooks.emit("slow", 1)
    hung = client.subscribe("slow")
    next(hung)
    assert [(event.data, event.failures) for event in consume(client, "slow", 1)] == [(1, 1)]
    hung.close()


def test_revoking_the_grant_ends_the_stream_and_other_changes_do_not(stack, client, catalog):
    stack.hooks.emit("revoked", {"a": 1, "b": 2})
    events, changed = client.subscribe("revoked"), copy.deepcopy(catalog)
    assert next(events).data == {"a": 1, "b": 2}
    changed["capabilities"]["revoked"]["result"] = {"fields": ["a"]}
    stack.apply(changed)
    stack.hooks.emit("revoked", {"a": 3, "b": 4})
    assert next(events).data == {"a": 3}
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(next, events)
        changed["agents"]["agent"]["allow"].remove({"capability": "revoked"})
        stack.apply(changed)
        assert waiting.exception().error.code == "NOT_ALLOWED"
    stack.apply(catalog)


def test_a_pause_holds_events_until_it_is_lifted(stack, client):
    stack.hooks.emit("paused", 1)
    events = client.subscribe("paused")
    next(events)
    stack.reach("pause", "--capability", "paused")
    eventually(lambda: any(record["code"] == "NOT_ALLOWED" for record in stack.audit(capability="paused")))
    stack.hooks.emit("paused", 2)
    assert "paused" in refusal(client, "paused").message
    stack.reach("resume", "--capability", "paused")
    assert [(event := next(events)).data, event.failures] == [2, 0]
    events.close()


def test_the_gate_applies_only_when_asked_for(stack, client):
    rows = [{"id": n, "text": "word " * 50} for n in range(100)]
    stack.hooks.emit("large", rows)
    assert data(consume(client, "large", 1)) == [rows]
    [gated] = consume(client, "large", 1, consumer="model", max_tokens=200)
    assert gated.truncated and gated.summary and len(gated.data_json) < 1000
    assert client.fetch(gated.ref, "[99].id").data == 99


def test_the_command_prints_and_acknowledges(stack):
    stack.hooks.emit("command", {"n": 1}, {"n": 2})
    command = ["subscribe", "command", "--consumer", "me", "--count", "1", "--sidecar", stack.sidecars[0].address]
    assert json.loads(stack.reach(*command).stdout) == {"n": 1}
    assert stack.records(*command)[0]["data"] == {"n": 2}


def test_an_agent_that_an_event_wakes_reads_no_result_that_it_made_stale(stack, client, upstream):
    def is_cached(number):
        before = len(upstream.requests(f"/orders/{number}"))
        client.call("order", {"id": number}).unwrap()
        return len(upstream.requests(f"/orders/{number}")) == before

    events = client.subscribe("changed")
    for _ in range(10):
        eventually(lambda: is_cached(1) and is_cached(2))
        stack.hooks.emit("changed", {"id": 2}, {"id": 1})
        assert data([next(events), next(events)]) == [{"id": 2}, {"id": 1}]
        assert not is_cached(1)
    eventually(lambda: is_cached(1) and is_cached(2))
    stack.hooks.emit("changed", {"id": 1})
    next(events)
    assert is_cached(2)
    events.close()


def test_a_callback_completes_its_own_job_whenever_it_comes(stack, client, upstream):
    upstream.on("/exports/", lambda request: {"job": int(request.path.rpartition("/")[2])})
    stack.hooks.emit("reported", {"job": 1, "state": "done", "url": "early"}, {"job": 2, "state": "running"})
    assert client.call("export", {"id": 1}).unwrap() == "early"
    handle = eventually(lambda: client.call("export", {"id": 2}, timeout=1, idempotency_key="k").data)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(client.call, "reach.wait", handle, timeout=50)
        stack.hooks.emit("reported", {"job": 3, "state": "failed"}, {"job": 2, "state": "done", "url": "late"})
        assert waiting.result().unwrap() == "late"
    assert "and then failed" in client.call("export", {"id": 3}).error.message
    assert len(upstream.requests("/exports/2")) == 1


def test_slacks_challenge_is_answered_and_its_retries_are_stored_once(stack, client):
    def post(value, secret=SECRET):
        body, now = json.dumps(value).encode(), int(time.time())
        signature = hmac.digest(secret.encode(), b"v0:%d:%s" % (now, body), "sha256").hex()
        headers = {"X-Slack-Signature": f"v0={signature}", "X-Slack-Request-Timestamp": str(now)}
        return stack.hooks.deliver("slack", body, headers=headers)

    challenge = {"type": "url_verification", "challenge": "3eZbrw1aB"}
    assert post(challenge).json() == {"challenge": "3eZbrw1aB"}
    assert post(challenge, "another secret").status_code == 401
    for event_id in ("Ev1", "Ev1", "Ev2"):
        post({"event_id": event_id, "token": "an older secret"}).raise_for_status()
    assert data(consume(client, "slack", 2)) == [{"event_id": "Ev1"}, {"event_id": "Ev2"}]


def test_a_schedule_fires_each_time_once_across_replicas(stack, client):
    second = stack.start_control_plane()
    with frozen(stack.control_plane):
        took_over = time.time() + leader.HOLD + 1
        eventually(lambda: time.time() > took_over)
    second.stop()
    times = []
    for event in client.subscribe("ticks"):
        at = datetime.fromisoformat(event.data["time"]).timestamp()
        assert not times or at == times[-1] + 1 or (at > times[-1] and event.gap)
        times.append(at)
        if at > took_over + 1:
            break
