"""The record of a call, and `reach trace`, `replay` and `report`."""

import copy
import csv
import io
import json
import re
from decimal import Decimal

import grpc
import pytest
from aiohttp import web

from agent_reach.runtime.tokens import Role
from agent_reach.v1 import audit_pb2 as pb
from agent_reach.v1.audit_pb2_grpc import AuditStub, ReportsStub
from tests.support.processes import eventually

ORDER = {"id": 7, "state": "open", "phone": "555-0100", "session": {"access_token": "tok-live-1"}}


def capability(kind, path, properties=(), **options):
    schema = {"properties": {"id": {"type": "integer"}, **dict(properties)}}
    request = {"method": "POST", "path": path, "json": {name: f"{{{name}}}" for name in schema["properties"]}}
    return {"kind": kind, "connector": "shop", "description": path, "input": schema, "request": request, **options}


@pytest.fixture(scope="module")
def catalog(stack, upstream):
    upstream.on("/order", ORDER)
    upstream.on("/long", {"text": "工" * 300})
    steps = [
        {"id": "read", "capability": "orders.get", "params": {"id": 7}},
        {"id": "close", "capability": "orders.close", "params": {"id": 7}},
    ]
    result = {"fields": ["id", "state", "session"], "redact": {"fields": ["phone"]}}
    catalog = {
        "connectors": {"shop": {"http": {"base_url": upstream.url}}},
        "capabilities": {
            "orders.get": capability("query", "/order", cost="0.01", result=result, audit={"raw_replies": True}),
            "orders.long": capability("query", "/long"),
            "orders.flaky": capability("query", "/flaky"),
            "orders.unlock": capability("query", "/echo", {"pin": {"type": "string", "writeOnly": True}}),
            "orders.close": capability("action", "/close", cost="0.10"),
            "orders.finish": {"kind": "action", "description": "Finish.", "steps": steps},
            "stock.count": capability("query", "/stock"),
        },
        "agents": {
            "support": {"allow": [{"capability": "orders.*", "actions": True}, {"capability": "stock.count"}]},
            "billing": {"allow": [{"capability": "orders.get"}]},
        },
    }
    stack.apply(catalog)
    return catalog


@pytest.fixture(scope="module")
def client(stack, catalog):
    return stack.client("support")


@pytest.fixture(scope="module")
def recorded(stack, client):
    """A run with a query, an action and a refusal."""
    client.call("orders.get", {"id": "7"}, run_id="recorded")
    client.call("orders.close", {"id": 7}, run_id="recorded")
    client.call("orders.get", {"id": "seven"}, run_id="recorded")
    return stack.audit(3, run_id="recorded")


def replay(stack, tmp_path, catalog, *options):
    (tmp_path / "edited.json").write_text(json.dumps(catalog))
    done = stack.reach("replay", "recorded", "--catalog", tmp_path / "edited.json", "--json", *options, check=False)
    verdicts = [json.loads(line) for line in done.stdout.splitlines()]
    assert verdicts, done.stderr
    assert done.returncode == any(verdict["changes"] for verdict in verdicts)
    return [{change["what"]: change.get("after") for change in verdict["changes"]} for verdict in verdicts]


def test_a_record_tells_what_was_given_sent_allowed_and_shown(stack, recorded):
    query, action, refused = recorded
    assert (query["given"], query["params"]) == ({"id": "7"}, {"id": 7})
    assert query["policy"] == {"verdict": "allowed", "grants": ["orders.*"], "catalog_version": stack.status().version}
    assert json.loads(query["shown"]) == {"id": 7, "state": "open", "session": {"access_token": "[masked]"}}
    masked = ORDER | {"phone": "[redacted]", "session": {"access_token": "[masked]"}}
    assert query["replies"] == [{"status": 200, "body": masked}]
    assert (json.loads(action["shown"])["path"], action["replies"]) == ("/close", [])
    assert (refused["policy"]["verdict"], refused["attempts"]) == ("not reached", [])
    assert "id: expected" in refused["details"]["message"]


def test_what_a_model_was_shown_in_a_run_is_kept_whole(stack, client):
    outcome = client.call("orders.long", run_id="long")
    assert [record["shown"] for record in stack.audit(run_id="long")] == [outcome.message.data_json]


def test_outside_a_run_only_the_start_of_a_querys_result_is_kept(stack, client):
    outcome = client.call("orders.long")
    (record,) = stack.audit(trace_id=outcome.trace_id)
    assert outcome.message.data_json.startswith(record["shown"])
    assert (len(record["shown"].encode()), record["shown_bytes"]) == (255, len(outcome.message.data_json.encode()))


def test_each_attempt_has_its_time_and_result(stack, client, upstream):
    answers = iter([web.Response(status=503), {"fine": True}])
    upstream.on("/flaky", lambda request: next(answers))
    assert client.call("orders.flaky", run_id="flaky").ok
    (record,) = stack.audit(run_id="flaky")
    first, second = record["attempts"]
    assert (first["result"], second["result"]) == ("shop answered 503.", "ok")
    assert first["start_ms"] + first["latency_ms"] <= second["start_ms"] < record["latency_ms"]


def test_a_secret_that_the_upstream_repeats_is_not_kept(stack, client, upstream):
    assert "pin-8642" in client.call("orders.unlock", {"pin": "pin-8642", "id": "1"}, run_id="echo").message.data_json
    upstream.on("/echo", lambda request: web.json_response({"message": "Wrong: pin-8642"}, status=400))
    assert "pin-8642" in client.call("orders.unlock", {"pin": "pin-8642"}, run_id="echo").error.message
    assert "pin-8642" not in repr(stack.audit(2, run_id="echo"))


def test_a_run_is_drawn_across_steps_and_agents(stack, client):
    assert client.call("orders.finish", run_id="drawn").ok
    root, read, _ = stack.audit(3, run_id="drawn")
    parent = f"00-{root['trace_id']}-{read['call_id']}-01"
    stack.client("billing").call("orders.get", {"id": 8}, run_id="theirs", traceparent=parent)
    stack.audit(run_id="theirs")
    heading, *lines = stack.reach("trace", "drawn").stdout.splitlines()
    assert heading.startswith("drawn: 4 calls") and "cost 0.12" in heading
    assert [line.partition(" {")[0] for line in lines] == [
        "└─ orders.finish",
        "   ├─ step read: orders.get",
        "   │  └─ orders.get",
        "   └─ step close: orders.close",
    ]
    assert "[billing]" in lines[2]
    assert "allowed by orders.*" in stack.reach("trace", root["trace_id"], "-v").stdout


def test_a_replay_shows_what_an_edit_changes_and_sends_nothing(stack, catalog, recorded, upstream, tmp_path):
    edited, sent = copy.deepcopy(catalog), len(upstream.seen)
    edited["capabilities"]["orders.get"] |= {"cost": "0.02", "result": {"fields": ["id", "session"]}}
    edited["agents"]["support"]["allow"].append({"capability": "orders.close", "params": {"id": {"minimum": 10}}})
    query, action, refused = replay(stack, tmp_path, edited)
    assert (query, refused) == ({"cost": 0.02, "result.state": None}, {})
    assert action["verdict"].startswith("NOT_ALLOWED")
    assert len(upstream.seen) == sent


def test_a_live_replay_repeats_no_action_even_if_it_is_now_a_query(stack, catalog, recorded, upstream, tmp_path):
    edited, sent = copy.deepcopy(catalog), len(upstream.seen)
    upstream.on("/v2", ORDER | {"state": "shipped"})
    edited["capabilities"]["orders.get"]["request"]["path"] = "/v2"
    edited["capabilities"]["orders.close"]["kind"] = "query"
    del edited["capabilities"]["orders.finish"]
    query, action, _ = replay(stack, tmp_path, edited, "--live")
    assert (query["result.state"], action) == ("shipped", {"kind": "query"})
    assert [seen.path for seen in upstream.seen[sent:]] == ["/v2"]


def test_a_report_sums_up_and_advises(stack, client, recorded):
    for run in range(3):
        for name in ("orders.long", "orders.get", "orders.flaky"):
            client.call(name, {"id": "x"} if name == "orders.flaky" else {"id": 1}, run_id=f"habit-{run}")
    stack.audit(run_id="habit-2", code="INVALID_PARAMS")
    (report,) = stack.records("report", "--agent", "support")
    records = stack.audit(agent="support")
    assert report["total"]["calls"] == sum(not record["nested"] for record in records)
    assert Decimal(report["total"]["cost_micros"]) / 10**6 == sum(r["cost"] for r in records if not r["nested"])
    repeats = [(q["capability"], q["params"], q["calls"]) for q in report["repeated_queries"]]
    assert ("orders.get", {"id": 1}, 3) in repeats
    assert [(p["capability"], p["parameter"], p["calls"]) for p in report["failing_parameters"]] == [
        ("orders.flaky", "id", 3)
    ]
    assert report["unused_grants"] == [{"agent": "support", "grant": "stock.count", "never": True}]
    assert [each["capabilities"] for each in report["next_steps"]] == [["orders.long", "orders.get"]]
    assert "orders.long -> orders.get" in stack.reach("report").stdout


def test_a_report_says_how_many_intents_were_answered(stack, client):
    assert client.resolve("orders.get").candidates and not client.resolve("bake sourdough").candidates

    def coverage():
        return [(each["asked"], each["answered"]) for each in stack.records("report")[0]["coverage"]]

    eventually(lambda: coverage() == [(2, 1)])
    printed = stack.reach("report", "--agent", "support", env={"COLUMNS": "200"}).stdout
    assert re.search(r"support .* 50(\.0)?%\W*$", printed, re.MULTILINE) and "bake sourdough" in printed


def test_an_export_keeps_a_formula_text(stack, client):
    client.call("orders.long", run_id="=1+1")
    stack.audit(run_id="=1+1")
    (row,) = csv.DictReader(io.StringIO(stack.reach("audit", "--csv", "--run-id", "=1+1").stdout))
    assert (row["run_id"], row["capability"]) == ("'=1+1", "orders.long")


def test_a_record_is_found_by_its_id_but_not_by_an_agent(stack, recorded):
    request = pb.AuditRecordId(id=recorded[0]["id"])
    found = stack.rpc(AuditStub, "GetRecord", request, stack.token(Role.READ_ONLY))
    assert json.loads(found.record_json)["call_id"] == recorded[0]["call_id"]
    for stub, method, message in [(AuditStub, "GetRecord", request), (ReportsStub, "Report", pb.ReportRequest())]:
        with pytest.raises(grpc.RpcError) as refusal:
            stack.rpc(stub, method, message, stack.token(Role.AGENT, "support"))
        assert refusal.value.code() is grpc.StatusCode.PERMISSION_DENIED
