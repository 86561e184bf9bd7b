"""Under token exchange, naming an end user is not enough to get what is stored for her."""

import itertools
import json
from urllib.parse import parse_qsl

import jwt
import pytest
from aiohttp import web

from tests.support.processes import eventually
from tests.support.stack import Stack

CATALOG = """
credentials:
  personal: {oauth2: {grant: token_exchange, token_url: "%(url)s/token", client_id: reach}}
connectors:
  mine: {http: {base_url: "%(url)s"}, credential: personal}
  shared: {http: {base_url: "%(url)s"}, breaker: {failures: 1000}}
  down: {http: {base_url: "%(url)s"}, breaker: {failures: 1000}}
capabilities:
  read: &read {kind: query, connector: mine, description: Read., request: {path: /data}}
  long: {<<: *read, request: {path: /long}}
  cached: {<<: *read, request: {path: /data/cached}, cache: {ttl: 1h}, loop_guard: false}
  lasting: {<<: *read, fallback: [{last_good: 1h}], loop_guard: false}
  relayed: {<<: *read, connector: down, request: {path: /down}, retry: {attempts: 1}, fallback: [{capability: long}]}
  write: &write {kind: action, connector: mine, description: Write., request: {method: POST, path: /data}}
  undoable: {<<: *write, undo: {capability: write}}
  approved: {<<: *write, approval: true}
  state: {<<: *read, connector: shared, request: {path: /state}}
  export: {<<: *write, job: {poll: {capability: state, params: {}, every: 50ms}, done_when: {result.done: true}}}
  flow: {kind: action, description: Flow., steps: [{id: one, capability: write}], output: {all: "{steps.one}"}}
  undoable_flow: {kind: action, description: Flow., steps: [{id: one, capability: undoable}]}
  approved_flow: {kind: action, description: Flow., steps: [{id: one, capability: approved}]}
agents:
  support: {allow: [{capability: "*", actions: true}]}
"""
HERS = "what only Ada may see"

numbers = itertools.count()
revoked = set()


def token_of(user):
    return jwt.encode({"iss": "login", "sub": user, "jti": str(next(numbers))}, "k" * 32)


@pytest.fixture(scope="module")
def stack(tmp_path_factory, upstream):
    def exchange(request):
        token = dict(parse_qsl(upstream.requests("/token")[-1].body.decode()))["subject_token"]
        if token in revoked:
            return web.json_response({"error": "invalid_grant"}, status=400)
        return {"access_token": f"exchanged-{next(numbers)}", "expires_in": 0.01}

    upstream.on("/token", exchange)
    upstream.on("/data", {"text": HERS})
    upstream.on("/long", [f"{HERS} {number}" for number in range(1000)])
    upstream.on("/down", lambda request: web.Response(status=503))
    with Stack(tmp_path_factory.mktemp("stack")) as stack:
        stack.apply(CATALOG % {"url": upstream.url})
        yield stack


@pytest.fixture(scope="module")
def client(stack):
    return stack.client("support")


@pytest.fixture
def as_ada(client):
    """Calls in one run that name Ada, with whatever token."""
    run = client.run(f"run-{next(numbers)}", context={"user": "ada", "test": str(next(numbers))})
    return lambda token, *call, **options: run.call(*call, user_token=token, **options)


def impostors():
    revoked.add(forged := token_of("ada"))
    return ["", forged]


def only_ada_gets_it(ask):
    assert [getattr(ask(token).error, "code", "") for token in impostors()] == ["NOT_ALLOWED"] * 2
    assert HERS not in str(ask(token_of("bob")).message)
    assert HERS in ask(token_of("ada")).data_json  # a renewed token


@pytest.mark.parametrize("capability", ["write", "flow"])
def test_a_stored_outcome_is_only_hers(as_ada, upstream, capability):
    assert as_ada(token_of("ada"), capability, idempotency_key="key").ok
    sent = len(upstream.requests("/data"))
    only_ada_gets_it(lambda token: as_ada(token, capability, idempotency_key="key"))
    assert len(upstream.requests("/data")) == sent


@pytest.mark.parametrize("capability", ["write", "flow"])
def test_another_users_token_cannot_use_up_her_keys(as_ada, upstream, capability):
    sent = len(upstream.requests("/data"))
    # `context.user` need not be the subject, so Ada's is u-1.
    outcomes = [as_ada(token_of(user), capability, idempotency_key="key") for user in ("bob", "u-1", "u-1")]
    assert [(outcome.replayed, HERS in outcome.data_json) for outcome in outcomes[1:]] == [(False, True), (True, True)]
    assert len(upstream.requests("/data")) == sent + 2


@pytest.mark.parametrize("capability", ["write", "flow"])
def test_a_key_that_is_stored_under_the_context_alone_still_stops_a_repeat(as_ada, upstream, capability):
    """An opaque token's key is stored as an earlier release stored every key."""
    assert as_ada("opaque", capability, idempotency_key="key").ok
    sent = len(upstream.requests("/data"))
    assert as_ada(token_of("u-1"), capability, idempotency_key="key").replayed
    assert len(upstream.requests("/data")) == sent


@pytest.mark.parametrize("capability", ["long", "relayed"])
def test_a_ref_is_only_hers_also_if_a_fallback_fetched_it(as_ada, capability):
    ref = as_ada(token_of("ada"), capability).ref
    only_ada_gets_it(lambda token: as_ada(token, "reach.fetch", {"ref": ref}))


def test_a_jobs_handle_is_only_hers(as_ada, upstream):
    upstream.on("/state", {"done": False})
    handle = eventually(lambda: as_ada(token_of("ada"), "export", timeout=1, repeat=True).data)
    upstream.on("/state", {"done": True, "text": HERS})
    only_ada_gets_it(lambda token: as_ada(token, "reach.wait", handle))


def test_a_workflows_handle_is_only_hers(stack, as_ada):
    outcome = as_ada(token_of("ada"), "flow")
    handle = {"job": stack.audit(trace_id=outcome.trace_id, capability="flow")[0]["details"]["workflow"]}
    only_ada_gets_it(lambda token: as_ada(token, "reach.wait", handle))


def test_an_opaque_token_stands_only_for_itself(as_ada):
    ref = as_ada("opaque-1", "long").ref
    assert as_ada("opaque-2", "reach.fetch", {"ref": ref}).error.code == "NOT_ALLOWED"
    assert as_ada("opaque-1", "reach.fetch", {"ref": ref}).ok


def test_a_token_that_is_revoked_loses_its_cached_results(as_ada):
    token = token_of("ada")
    eventually(lambda: "cache" in as_ada(token, "cached").summary.lower(), "a cached result")
    revoked.add(token)
    assert eventually(lambda: as_ada(token, "cached").error, "a refusal").code == "NOT_ALLOWED"


def test_nobody_is_asked_to_approve_an_impostors_call_and_no_impostor_reads_the_decision(stack, as_ada):
    assert [as_ada(token, "approved").error.code for token in impostors()] == ["NOT_ALLOWED"] * 2
    approval = {"id": as_ada(token_of("ada"), "approved").data["approval_id"]}
    stack.reach("approvals", "approve", approval["id"], "--note", HERS)
    assert not any(as_ada(token, "reach.approval", approval).ok for token in impostors())
    assert as_ada(token_of("ada"), "reach.approval", approval).data["note"] == HERS


def test_another_users_token_neither_uses_nor_reads_her_approval(stack, as_ada):
    approval = {"id": as_ada(token_of("ada"), "approved").data["approval_id"]}
    stack.reach("approvals", "approve", approval["id"], "--note", HERS)
    assert as_ada(token_of("bob"), "reach.approval", approval).error.code == "NOT_ALLOWED"
    assert as_ada(token_of("bob"), "approved").data["approval_id"] != approval["id"]
    assert as_ada(token_of("ada"), "approved").ok
    assert as_ada(token_of("ada"), "reach.approval", approval).data["state"] == "used"


def test_a_workflows_step_uses_the_approval_of_its_end_user(stack, as_ada):
    def pending():
        return {json.loads(line)["id"] for line in stack.reach("approvals", "--json").stdout.splitlines()}

    others, handle = pending(), as_ada(token_of("ada"), "approved_flow").data
    stack.reach("approvals", "approve", *eventually(lambda: pending() - others))
    assert as_ada(token_of("ada"), "reach.wait", {"job": handle["job"]}).ok


def test_an_approval_that_names_no_end_user_is_used_once(stack, client, upstream):
    """As one that an earlier release asked for."""
    catalog, run = CATALOG % {"url": upstream.url}, client.run("earlier", context={"user": "ada"})
    stack.apply(catalog.replace("approval: true}", "approval: true, connector: shared}"))
    approval = eventually(lambda: run.call("approved").data)["approval_id"]
    stack.apply(catalog)
    eventually(lambda: run.call("approved").error.code == "NOT_ALLOWED", "the catalog")
    assert run.call("approved", user_token=token_of("ada")).data["approval_id"] == approval
    stack.reach("approvals", "approve", approval)
    assert run.call("approved", user_token=token_of("ada")).ok
    assert run.call("approved", user_token=token_of("ada")).data["approval_id"] != approval


@pytest.mark.parametrize("capability", ["undoable", "undoable_flow"])
def test_an_impostors_rollback_leaves_her_own_all_to_undo(as_ada, upstream, capability):
    assert as_ada(token_of("ada"), capability).ok
    assert [getattr(as_ada(token, "reach.rollback").error, "code", "") for token in impostors()] == ["NOT_ALLOWED"] * 2
    sent = len(upstream.requests("/data"))
    assert "different user token" in as_ada(token_of("bob"), "reach.rollback").summary
    assert len(upstream.requests("/data")) == sent
    assert as_ada(token_of("ada"), "reach.rollback").ok
    assert len(upstream.requests("/data")) == sent + 1


def test_while_no_token_can_be_exchanged_a_last_good_result_serves_only_the_token_that_got_it(as_ada, upstream):
    token = token_of("ada")
    assert as_ada(token, "lasting").ok
    upstream.on("/token", lambda request: web.Response(status=503))
    eventually(lambda: "last good" in as_ada(token, "lasting").summary, "the last good result")
    assert as_ada(token_of("ada"), "lasting").error.code == "UNAVAILABLE"
