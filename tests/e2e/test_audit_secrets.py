"""Secrets that callers pass stay out of the audit, also where the call's own schema cannot say which they are."""

import json
import signal

import pytest

CATALOG = """
connectors:
  api: {http: {base_url: "%s"}}
capabilities:
  cards.unlock:
    kind: action
    connector: api
    description: Unlock a payment card with its PIN.
    input: {type: object, properties: {card: {type: string}, pin: {type: string, writeOnly: true}}}
    request: {method: POST, path: /unlock}
  safes.open:
    kind: action
    connector: api
    description: Open a safe.
    input: {type: object, properties: {card: {type: string}, combination: {type: string, writeOnly: true}}}
    request: {method: POST, path: /open}
  profile.get:
    kind: query
    connector: api
    description: Read the profile.
    input: {type: object, properties: {code: {type: string}}}
    request: {path: /echo, headers: {Authorization: "Bearer {context.session}", X-Api-Key: "{code}"}}
    audit: {raw_replies: true}
  weather.get: {kind: query, connector: api, description: Tell the weather., request: {path: /weather}}
  weather.order: {kind: action, connector: api, description: Order., request: {path: /order}, approval: true}
agents:
  support: {allow: [{capability: cards.unlock}, {capability: "*.get"}]}
  other: {allow: [{capability: weather.get}, {capability: weather.order}]}
"""


@pytest.fixture(scope="module")
def client(stack, upstream):
    upstream.on("/echo", lambda request: {"seen": [request.headers["authorization"], request.headers["x-api-key"]]})
    stack.apply(CATALOG % upstream.url)
    return stack.client("support")


def record_of(stack, outcome):
    [record] = stack.audit(trace_id=outcome.trace_id)
    assert "planted" not in json.dumps(record, default=str)
    return record


@pytest.mark.parametrize(
    ("capability", "name"),
    [("cards.unlok", "pin"), ("safes.open", "combination"), ("safes.opn", "combination"), ("cards.unlock", "pni")],
)
def test_a_secret_parameter_is_masked_although_a_name_is_mistyped_or_forbidden(stack, client, capability, name):
    outcome = client.call(capability, {"card": "7", name: "planted-1234"})
    assert record_of(stack, outcome)["params"] == {"card": "7", name: "[masked]"}


@pytest.mark.parametrize("intent", ["unlock a payment card", "zzz qqq"])
def test_a_secret_parameter_is_masked_when_an_intent_is_unresolved(stack, client, intent):
    outcome = client.call("", {"card": "7", "pin": "planted-1234", "guessed": "planted-5678"}, intent=intent)
    assert outcome.error.code == "UNRESOLVED"
    assert record_of(stack, outcome)["params"] == {"card": "7", "pin": "[masked]", "guessed": "[masked]"}


def test_what_fills_a_credential_is_masked_in_every_call_of_any_agent_and_where_it_is_echoed(stack, client):
    context, other = {"user": "ada", "session": "planted-token"}, stack.client("other")
    outcomes = [
        client.call("profile.get", {"code": "planted-key"}, context=context, run_id="run"),
        client.call("weather.get", context=context),
        other.call("weather.get", context=context),
        other.call("weather.order", context=context),
    ]
    assert outcomes[0].data == {"seen": ["Bearer planted-token", "planted-key"]}
    records = [record_of(stack, outcome) for outcome in outcomes] + stack.records("approvals")
    assert [record["context"] for record in records] == [{"user": "ada", "session": "[masked]"}] * 5


def test_the_spool_holds_no_secret_that_its_agents_catalog_names(stack, client):
    stack.control_plane.signal(signal.SIGSTOP)
    try:
        client.call("cards.unlok", {"card": "spooled", "pin": "planted-1234"}, context={"session": "planted-token"})
        spooled = b"".join(path.read_bytes() for path in stack.folder.rglob("*.jsonl"))
    finally:
        stack.control_plane.signal(signal.SIGCONT)
    assert b"spooled" in spooled
    assert b"planted" not in spooled
