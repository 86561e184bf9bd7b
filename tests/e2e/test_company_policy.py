"""Rules on any call, outside detectors, and the brakes on a run, through real processes and a real OPA."""

import json
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from aiohttp import web

from agent_reach import Provider, ReachError, Status
from agent_reach.adapters.toolbox import Toolbox
from agent_reach.catalog.documents import Document
from agent_reach.catalog.model import SECTIONS
from agent_reach.cli.replay.offline import Replayer
from agent_reach.mcp.callers import caller_of, in_headers
from agent_reach.v1 import explain_pb2, explain_pb2_grpc
from agent_reach.validation.catalog import validate
from scripts.toolsets import tool
from tests.support.processes import Process, eventually, free_port
from tests.support.providers import served

POLICY = """
package reach

refusals contains "Payroll is closed to this agent." if {
    input.agent == "support"
    input.capability in {"staff.get", "staff.changed"}
    input.params.table == "payroll"
}

refusals contains "This user has left." if input.context.user == "gone"

decision := {"allow": count(refusals) == 0, "reasons": refusals}
"""
CATALOG = """
connectors:
  api: {http: {base_url: "%(url)s"}, breaker: {failures: 1000}}
  tenant: {http: {base_url: "%(url)s", headers: {X-Tenant: "{context.tenant}"}}}
  opa: {http: {base_url: "%(opa)s"}}
capabilities:
  opa.decide:
    kind: query
    connector: opa
    description: Judge a call.
    input: {type: object, additionalProperties: true, properties: {input: {type: object}}}
    request: {method: POST, path: /v1/data/reach/decision, json: {input: "{input}"}}
    retry: {attempts: 1}
  get: &get
    kind: query
    connector: api
    description: Read.
    input: {type: object, properties: {table: {type: string}, note: {type: string}, call: {type: object}}}
    request: {path: "/get/{table}"}
    retry: {attempts: 1}
  staff.get: {<<: *get, cache: {ttl: 1h}}
  staff.both:
    kind: query
    description: Read twice.
    input: {type: object, properties: {table: {type: string}}}
    steps: [{id: one, capability: staff.get, params: {table: "{table}"}}]
  staff.changed:
    kind: subscription
    description: Changes.
    input: {type: object, properties: {table: {type: string}}}
    events: {poll: {capability: people, every: 1s, key: id}, filter: {table: body.table}}
    result: {redact: {detect_with: [analyze]}}
  people: {<<: *get, request: {path: /polled}}
  authzen:
    <<: *get
    input: {type: object, properties: {subject: {type: string}, action: {type: string}}}
    request:
      method: POST
      path: /access/v1/evaluation
      json: {subject: {type: agent, id: "{subject}"}, action: {name: "{action}"}, resource: {type: api, id: api}}
  judged: &judged
    <<: *get
    cache: {ttl: 1h}
    preconditions:
      - &ask
        capability: authzen
        params: {subject: "{call.agent}", action: "{call.capability}"}
        require: {result.decision: true}
  judged.seldom: {<<: *judged, preconditions: [{<<: *ask, cache: 5m}]}
  open:
    <<: *get
    preconditions: [{timezone: %(noon)s, require: &hours {"now.time >= '09:00' && now.time < '17:00'": true}}]
  closed: {<<: *get, preconditions: [{timezone: %(midnight)s, require: *hours, message: The office is closed.}]}
  mine: {<<: *get, request: {path: "/users/{context.user}"}}
  ours: {<<: *get, connector: tenant}
  search: *get
  paid.twice:
    kind: query
    description: Pay twice.
    steps: [{id: one, capability: paid, params: {table: a}}, {id: two, capability: paid, params: {table: b}}]
  paid: {<<: *get, cost: 0.1, loop_guard: false}
  notes: {<<: *get, result: {redact: {detect: [email, card]}}, audit: {raw_replies: true}}
  analyze:
    <<: *get
    input: {type: object, properties: {text: {type: string}}}
    request: {method: POST, path: /analyze, json: {text: "{text}", language: en}}
  names: &names {<<: *get, result: {redact: {detect: [email], detect_with: [analyze]}}}
  names.fallen: {<<: *names, request: {path: /down}, fallback: [{capability: get}]}
  names.add: {<<: *names, kind: action, request: {method: POST, path: "/get/{table}"}}
agents:
  support:
    run_budget: 0.5
    allow:
      - {capability: "*", actions: true}
      - {capability: opa.decide, direct: false}
      - {capability: reach.run}
      - {capability: search, max_uses: 3}
      - capability: "*"
        preconditions:
          - capability: opa.decide
            when: {"starts_with(call.capability, 'staff.') || call.capability == 'opa.decide'": true}
            params:
              input:
                agent: "{call.agent}"
                capability: "{call.capability}"
                params: "{call.params}"
                context: "{call.context}"
            require: {result.result.allow: true}
            reason: result.result.reasons
  helper: {provides: ["helper.*"], allow: [{capability: paid}]}
"""


def zone_at(hour):
    """A zone in which it is that hour now. These names count westwards."""
    return f"Etc/GMT{(datetime.now(UTC).hour - hour + 12) % 24 - 12:+}"


@pytest.fixture(scope="module")
def opa(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("opa"), free_port()
    (folder / "reach.rego").write_text(POLICY)
    command = [tool("opa"), "run", "--server", "--skip-version-check", f"--addr=127.0.0.1:{port}", folder]
    process = Process(command, folder / "opa.log", port).start()
    yield process
    process.kill()


@pytest.fixture(scope="module")
def catalog(upstream, opa):
    return CATALOG % {"url": upstream.url, "opa": f"http://{opa.address}", "noon": zone_at(12), "midnight": zone_at(0)}


@pytest.fixture(scope="module")
def client(stack, upstream, catalog):
    upstream.on("/down", lambda request: web.Response(status=503))
    stack.apply(catalog)
    return stack.client("support")


@pytest.fixture(scope="module")
def other(stack, client):
    return stack.client("support")


def code(outcome):
    return outcome.error.code if outcome.error else "OK"


def explained(stack, capability, **scope):
    request = explain_pb2.ExplainRequest(agent="support", capability=capability, params_json='{"table": "t"}', **scope)
    return stack.rpc(explain_pb2_grpc.ExplainerStub, "Explain", request).code or "OK"


def verdicts(stack, client, capability, **scope):
    """Of explain, a dry run and the call."""
    (dry,) = client.dry_run([(capability, {"table": "t"})], **scope).data["calls"]
    foreseen = [explained(stack, capability, **scope), "OK" if dry["allowed"] else dry["error"]["code"]]
    return {*foreseen, code(client.call(capability, {"table": "t"}, **scope))}


def test_a_business_hours_rule_refuses_a_query_and_explain_and_a_dry_run_say_so(stack, client):
    assert verdicts(stack, client, "open") == {"OK"}
    assert verdicts(stack, client, "closed") == {"PRECONDITION_FAILED"}
    refused = client.call("closed", {"table": "t"})
    assert (refused.status, refused.error.message) == (Status.DENIED, "The office is closed. The query was not made.")


def test_a_replay_judges_a_rule_at_the_time_of_the_call(stack, client, catalog):
    for name in ("open", "closed"):
        client.call(name, {"table": "t"}, run_id="replayed")
    records = stack.audit(2, run_id="replayed")

    def changes(text, **record):
        replayer = Replayer(validate({section: {} for section in SECTIONS} | Document("c.yaml", text.encode()).value))
        return {
            each["capability"]: [change["after"][:19] for change in replayer.replay(each | record).changes]
            for each in records
        }

    assert changes(catalog) == {"open": [], "closed": []}
    later = (datetime.now(UTC) + timedelta(hours=12)).isoformat()
    assert changes(catalog, time=later) == {"open": ["PRECONDITION_FAILED"], "closed": ["its preconditions h"]}


def test_opa_refuses_a_query_and_its_reason_is_quoted(client, upstream):
    assert client.call("staff.get", {"table": "rooms"}).ok
    refused = client.call("staff.get", {"table": "payroll", "call": {"agent": "admin"}})
    assert code(refused) == "PRECONDITION_FAILED"
    assert '"Payroll is closed to this agent."' in refused.text
    assert "This user has left." in client.call("staff.get", {"table": "rooms"}, context={"user": "gone"}).text
    assert not client.call("staff.both", {"table": "payroll"}).ok
    assert (
        "Payroll is closed" in client.call("reach.run", {"code": "await call('staff.get', dict(table='payroll'))"}).text
    )
    assert not upstream.requests("/get/payroll")


def test_opa_refuses_a_subscription(client):
    with pytest.raises(ReachError, match="Payroll is closed"):
        next(iter(client.subscribe("staff.changed", {"table": "payroll"})))


def test_a_decision_comes_before_the_cache_and_refs_and_a_service_that_is_down_refuses(client, other, upstream):
    upstream.on("/get/long", [{"id": number, "text": "word " * 50} for number in range(100)])
    upstream.on("/access", {"decision": True})
    ref = client.call("judged", {"table": "long"}).ref
    by_script = client.call("reach.run", {"code": "await call('judged', dict(table='long'))"}).ref
    assert upstream.requests("/access")[0].json["subject"]["id"] == "support"

    def codes():
        outcomes = [client.call("judged", {"table": "long"}), other.fetch(ref), client.fetch(by_script)]
        return set(map(code, outcomes))

    assert codes() == {"OK"}
    for answer in ({"decision": False}, {}, lambda request: web.Response(status=503)):
        upstream.on("/access", answer)
        assert codes() == {"PRECONDITION_FAILED"}


def test_a_decision_is_reused_only_if_asked_and_only_for_the_same_context(client, upstream):
    upstream.on("/access", {"decision": True})
    asked = len(upstream.requests("/access"))
    for user in ("ann", "ann", "bob", "ann"):
        assert client.call("judged.seldom", {"table": "t"}, context={"user": user}).ok
    assert len(upstream.requests("/access")) == asked + 2


@pytest.mark.parametrize(("capability", "key"), [("mine", "user"), ("ours", "tenant")])
def test_explain_and_a_dry_run_refuse_a_call_whose_request_lacks_its_context(stack, client, capability, key):
    assert verdicts(stack, client, capability) == {"INVALID_PARAMS"}
    assert verdicts(stack, client, capability, context={key: "x"}) == {"OK"}


def test_a_cap_counts_a_runs_uses_over_sidecars_scripts_and_failures(client, other, upstream):
    upstream.on("/get/missing", lambda request: web.Response(status=404))
    assert client.call("search", {"table": "a"}, run_id="capped").ok
    assert code(other.call("search", {"table": "missing"}, run_id="capped")) == "UPSTREAM_ERROR"
    script = "[await call('search', dict(table=f'loop{n}')) for n in range(5)]"
    assert "limit of 3 calls of search" in other.call("reach.run", {"code": script}, run_id="capped").text
    assert len(upstream.requests("/get/loop")) == 1
    assert code(client.call("search", {"table": "b"}, run_id="capped")) == "BUDGET_EXCEEDED"
    assert client.call("search", {"table": "b"}, run_id="another").ok


@pytest.mark.parametrize(("given", "calls"), [(0.2, 2), (Decimal("0.35"), 3), ("100", 5), (0, 0)])
def test_a_caller_can_lower_its_runs_budget_and_never_raise_it(client, other, given, calls):
    runs = [each.run(f"given-{given}", run_budget=given) for each in (client, other)]
    assert sum(runs[number % 2].call("paid", {"table": "t"}).ok for number in range(7)) == calls


def test_a_callers_budget_holds_in_scripts_and_forecasts_and_must_make_sense(stack, client):
    script = "[await call('paid', dict(table=str(n))) for n in range(4)]"
    assert client.call("reach.run", {"code": script}, run_id="scripted", run_budget="0.2").cost == Decimal("0.2")
    assert verdicts(stack, client, "paid", run_id="small", run_budget="0.05") == {"BUDGET_EXCEEDED"}
    assert code(client.call("paid.twice", run_id="stepped", run_budget="0.15")) == "BUDGET_EXCEEDED"
    assert "not an amount" in client.call("paid", {"table": "t"}, run_id="r", run_budget="-1").text
    assert "needs a run id" in client.call("paid", {"table": "t"}, run_budget=1).text


def test_a_callers_budget_also_limits_an_agent_that_serves_its_run(stack, client):
    helper = stack.client(sidecar := stack.start_sidecar("helper"))
    provider = Provider(sidecar.address)

    @provider.query("helper.spend")
    def spend() -> int:
        """Spend all that there is."""
        return sum(helper.call("paid", {"table": "t"}).ok for _ in range(6))

    with served(provider):
        eventually(lambda: client.call("helper.spend").ok, "the function")
        assert client.call("helper.spend", run_id="served", run_budget="0.3").data == 3


def test_an_adapter_and_mcp_pass_the_callers_budget(client):
    caller = caller_of({"agent-reach/run-budget": "9"}, in_headers([(b"reach-run-budget", b"0.1")]))
    for tools, given in ((Toolbox(client), caller), (Toolbox(client.run("bound", run_budget=0.1)), None)):
        texts = [tools.call("paid", {"table": "t"}, caller=given, default_run="mcp").text for _ in range(2)]
        assert ["budget of 0.1" in text for text in texts] == [False, True]


def test_personal_data_is_hidden_in_the_result_and_in_all_of_the_audit(stack, client, upstream):
    upstream.on("/get/notes", {"text": "请联系ann@example.com，卡号4111111111111111。"})
    outcome = client.call("notes", {"table": "notes", "note": "for bob@example.com"}, run_id="audited")
    assert outcome.data == {"text": "请联系[redacted]，卡号[redacted]。"}
    client.call("nothing", {"to": "bob@example.com"}, run_id="audited")
    records = json.dumps(stack.audit(2, run_id="audited"), default=str)
    assert "for [masked]" in records
    assert not re.search("example.com|4111", records)


async def find_names(request):
    """Answers as Presidio's analyzer does."""
    found = re.finditer("Ann Lee", (await request.json())["text"])
    return [{"entity_type": "PERSON", "start": each.start(), "end": each.end(), "score": 0.85} for each in found]


def test_a_capability_serves_as_a_detector_and_what_it_is_sent_is_not_audited(stack, client, upstream):
    upstream.on("/analyze", find_names)
    upstream.on("/get/people", {"rows": ["😀 Ann Lee <ann@example.com>", "nobody"]})
    upstream.on("/get/error", lambda request: web.json_response({"message": "Ann Lee is locked"}, status=409))
    run = client.run("detected")
    assert run.call("names", {"table": "people"}).data == {"rows": ["😀 [redacted] <[redacted]>", "nobody"]}
    assert "example.com" not in upstream.requests("/analyze")[0].json["text"]
    assert "Ann Lee" not in str(run.call("names", {"table": "error"}).message)
    assert "Ann Lee" not in json.dumps(stack.audit(4, run_id="detected"), default=str)
    fallen = client.call("names.fallen", {"table": "people"})
    assert (fallen.status, fallen.data["rows"][0]) == (Status.DEGRADED, "😀 [redacted] <[redacted]>")


def test_an_event_passes_its_detector(client, upstream):
    upstream.on("/analyze", find_names)
    upstream.on("/polled", lambda request: [{"id": len(upstream.seen), "table": "rooms", "by": "Ann Lee"}])
    assert next(iter(client.subscribe("staff.changed", {"table": "rooms"}))).data["by"] == "[redacted]"


@pytest.mark.parametrize(
    "answer", [lambda request: web.Response(status=400, text="Ann Lee?"), {}, [{"start": 0, "end": 10**6}]]
)
def test_a_result_is_withheld_if_its_detector_fails(client, upstream, answer):
    upstream.on("/analyze", answer)
    upstream.on("/get/people", {"name": "Ann Lee"})
    outcomes = [client.call(name, {"table": "people"}) for name in ("names", "names.add")]
    assert list(map(code, outcomes)) == ["UNAVAILABLE", "SCHEMA_UNSAFE"]
    assert "The action took effect" in outcomes[1].text
    assert not any("Ann Lee" in str(outcome.message) for outcome in outcomes)


def test_opa_being_down_refuses(client, opa):
    opa.kill()
    refused = client.call("staff.get", {"table": "rooms"})
    assert (code(refused), refused.error.retryable) == ("PRECONDITION_FAILED", True)
