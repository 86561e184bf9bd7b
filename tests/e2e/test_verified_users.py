"""With a real OIDC provider, an agent that names a user gets nothing of hers without her token, by any path."""

import asyncio
import itertools
import json
import threading
import time

import httpx
import jwt
import pytest
from aiohttp import web

from agent_reach import AsyncClient, Provider, ReachError
from agent_reach.runtime.tokens import Role
from agent_reach.sdk.sync import wait_for
from agent_reach.v1.peers_pb2 import Letter
from agent_reach.v1.peers_pb2_grpc import PeersStub
from agent_reach.v1.users_pb2 import VerifyUserRequest
from agent_reach.v1.users_pb2_grpc import UsersStub
from tests.support.authorization import AuthorizationServer
from tests.support.events import consume, receiving_stack
from tests.support.issuer import Issuer, Key
from tests.support.processes import PATIENCE, eventually
from tests.support.providers import reachable, served
from tests.support.shop import start_with_mcp

CATALOG = """
identity_providers:
  company: {issuer: "%(issuer)s", audience: reach}
credentials:
  held: {passed: {header: X-Token, prefix: "token "}}
connectors:
  api: {http: {base_url: "%(url)s"}}
  theirs: {http: {base_url: "%(url)s"}, credential: held}
  hooks: {webhook: {signature: {header: X-Hub-Signature-256, secret: {env: HOOK_SECRET}}}}
capabilities:
  read: &read {kind: query, connector: api, description: Read the mail., request: {path: "/data/{context.user}"}}
  long: {<<: *read, description: List., request: {path: /long}}
  cached: {<<: *read, description: Reuse., cache: {ttl: 1h}, loop_guard: false}
  state: {<<: *read, description: Poll., request: {path: /state}}
  echo: {<<: *read, description: Echo., connector: theirs, request: {path: /echo}, cache: {ttl: 1h}}
  write: &write {<<: *read, kind: action, description: Write., request: {method: POST, path: "/data/{context.user}"}}
  slow: {<<: *write, request: {method: POST, path: /slow}}
  undoable: {<<: *write, undo: {capability: write}}
  approved: {<<: *write, approval: true}
  export: {<<: *write, job: {poll: {capability: state, params: {}, every: 50ms}, done_when: {result.done: true}}}
  flow: {kind: action, description: Flow., steps: [{id: one, capability: write}], output: {all: "{steps.one}"}}
  mail:
    kind: subscription
    connector: hooks
    description: Follow.
    input: {type: object, properties: {to: {type: string}}}
  %(more)s
agents:
  support:
    identity_provider: company
    allow:
      - {capability: "*", actions: true}
      - {capability: reach.run}
      - {capability: mail, bind: {to: context.user}}
  plain: {writes_to: [helper]}
  helper: {identity_provider: company, provides: [helper.*], allow: [{capability: read}]}
"""
LATE_FLOW = """late_flow:
    kind: action
    description: Hand work on late.
    steps: [{id: one, capability: slow}, {id: two, capability: helper.read, needs: [one]}]
    output: {all: "{steps.two}"}"""
HERS = "what only Ada may see"

numbers = itertools.count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with AuthorizationServer(tmp_path_factory.mktemp("oidc"), 3600) as server:
        yield server


@pytest.fixture(scope="module")
def stack(tmp_path_factory, upstream, server):
    upstream.on("/data", lambda request: {"text": HERS if request.path.endswith("/ada") else "another's"})
    upstream.on("/long", [f"{HERS} {number}" for number in range(1000)])
    with receiving_stack(tmp_path_factory.mktemp("stack")) as stack:
        stack.catalog = lambda issuer=server.url, more="": (
            CATALOG % {"url": upstream.url, "issuer": issuer, "more": more}
        )
        stack.apply(stack.catalog())
        stack.sidecar = start_with_mcp(stack, "support")
        yield stack


@pytest.fixture(scope="module")
def client(stack):
    return stack.client(stack.sidecar)


@pytest.fixture(scope="module")
def impostors(server):
    """Every way to name Ada without her live token."""
    expired, hers = server.id_token("ada", lifetime=1), server.id_token("ada")
    claims, header = jwt.decode(hers, options={"verify_signature": False}), jwt.get_unverified_header(hers)
    outlive(expired)
    return {
        "no token": "",
        "expired": expired,
        "another audience": server.id_token("ada", client="another"),
        "unsigned": jwt.encode(claims, None, "none"),
        "signed with a guess": jwt.encode(claims, "k" * 32, "HS256", {"kid": header["kid"]}),
        "another user's": server.id_token("bob"),
        "a made-up delegation": "delegation:" + jwt.encode(claims, "k" * 32),
    }


def outlive(token):
    time.sleep(max(jwt.decode(token, options={"verify_signature": False})["exp"] - time.time(), 0))


@pytest.fixture
def as_ada(client, server):
    """Calls in one run that name Ada, by default with a newly issued token of hers."""
    run = client.run(f"run-{next(numbers)}", context={"user": "ada", "test": str(next(numbers))})
    return lambda *call, token=None, **options: run.call(
        *call, user_token=server.id_token("ada") if token is None else token, **options
    )


@pytest.fixture
def only_ada_gets(as_ada, impostors, upstream):
    def check(*call, **options):
        sent = len(upstream.seen)
        for name, token in impostors.items():
            outcome = as_ada(*call, token=token, **options)
            assert (name, outcome.error.code, outcome.data) == (name, "NOT_ALLOWED", None)
        assert len(upstream.seen) == sent
        outcome = as_ada(*call, **options)
        assert HERS in outcome.data_json
        return outcome

    return check


def test_the_context_comes_from_the_token_which_is_in_no_record(stack, client, server):
    outcome = client.call("read", user_token=(token := server.id_token("ada")))
    assert outcome.data == {"text": HERS}
    [record] = stack.audit(trace_id=outcome.trace_id)
    assert record["context"] == {"user": "ada"}
    assert token.rpartition(".")[2] not in f"{record}{stack.sidecar.log}{stack.control_plane.log}"


def test_a_cached_result_is_only_hers_and_outlasts_her_token(as_ada, only_ada_gets):
    eventually(lambda: "cache" in as_ada("cached").summary.lower(), "a cached result")
    assert not only_ada_gets("cached").attempts


@pytest.mark.parametrize("capability", ["write", "flow"])
def test_a_stored_outcome_is_only_hers(as_ada, only_ada_gets, capability):
    assert as_ada(capability, idempotency_key="key").ok
    assert only_ada_gets(capability, idempotency_key="key").replayed


def test_a_ref_is_only_hers(as_ada, only_ada_gets, client, server):
    ref = as_ada("long").ref
    only_ada_gets("reach.fetch", {"ref": ref})
    assert not client.fetch(ref, user_token=server.id_token("bob")).ok


def test_a_jobs_handle_is_only_hers(as_ada, only_ada_gets, upstream):
    upstream.on("/state", {"done": False})
    handle = eventually(lambda: as_ada("export", timeout=0.5, repeat=True).data)
    upstream.on("/state", {"done": True, "text": HERS})
    only_ada_gets("reach.wait", handle)


def test_a_workflows_handle_is_only_hers(stack, as_ada, only_ada_gets):
    [record] = stack.audit(trace_id=as_ada("flow").trace_id, capability="flow")
    only_ada_gets("reach.wait", {"job": record["details"]["workflow"]})


def test_an_approval_is_only_hers_and_outlasts_her_token(stack, as_ada, only_ada_gets):
    approval = as_ada("approved").data["approval_id"]
    stack.reach("approvals", "approve", approval, "--note", HERS)
    only_ada_gets("reach.approval", {"id": approval})
    only_ada_gets("approved")


def test_only_she_rolls_her_run_back(as_ada, impostors, upstream):
    assert as_ada("undoable").ok
    assert {as_ada("reach.rollback", token=token).error.code for token in impostors.values()} == {"NOT_ALLOWED"}
    sent = len(upstream.requests("/data/ada"))
    assert as_ada("reach.rollback").ok
    assert len(upstream.requests("/data/ada")) == sent + 1


def test_shared_state_a_script_and_an_intent_are_only_hers(as_ada, only_ada_gets):
    assert as_ada("reach.state.put", {"key": "note", "value": HERS, "version": 0}).ok
    only_ada_gets("reach.state.get", {"key": "note"})
    only_ada_gets("reach.run", {"code": f"await fetch({as_ada('long').ref!r})"})
    only_ada_gets("", intent="read the mail")


def test_resolve_and_her_events_need_her_token(stack, client, server, impostors):
    stack.hooks.emit("hooks", {"to": "bob"}, {"to": "ada", "text": HERS})
    for token in impostors.values():
        run = client.run("impostor", context={"user": "ada"}, user_token=token)
        with pytest.raises(ReachError, match="NOT_ALLOWED"):
            run.resolve("read the mail")
        with pytest.raises(ReachError, match="NOT_ALLOWED"):
            next(run.subscribe("mail"))
    run = client.run("hers", user_token=server.id_token("ada"))
    assert "read" in run.resolve("read the mail").names
    assert consume(run, "mail", 1)[0].data["text"] == HERS


def test_a_subscription_ends_with_its_token_unless_that_is_renewed(stack, client, server):
    tokens = [server.id_token("eve", lifetime=3)]
    stack.hooks.emit("hooks", {"to": "eve", "n": 1})
    fixed = client.subscribe("mail", consumer="fixed", user_token=tokens[0])
    renewed = client.subscribe("mail", consumer="renewed", user_token=lambda: tokens[-1])
    assert [next(fixed).data["n"], next(renewed).data["n"]] == [1, 1]
    tokens.append(server.id_token("eve"))
    outlive(tokens[0])
    stack.hooks.emit("hooks", {"to": "eve", "n": 2})
    with pytest.raises(ReachError, match="token has expired"):
        next(fixed)
    assert next(renewed).data["n"] == 2
    renewed.close()


def test_mcp_and_the_command_line_verify_too(stack, server, impostors):
    def over_mcp(tool, arguments, token):
        headers = {"reach-context": '{"user": "ada"}', "reach-user-token": token}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        return mcp.post(url, json=request, headers=headers).text

    url = stack.sidecar.mcp_url
    with httpx.Client(timeout=PATIENCE, trust_env=False) as mcp:
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        opening = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}
        mcp.headers["accept"] = "application/json, text/event-stream"
        mcp.headers["mcp-session-id"] = mcp.post(url, json=opening).headers["mcp-session-id"]
        for token in impostors.values():
            assert "NOT_ALLOWED" in over_mcp("read", {}, token)
            assert "NOT_ALLOWED" in over_mcp("reach_find", {"intent": "read the mail"}, token)
        assert HERS in over_mcp("read", {}, server.id_token("ada"))
        assert "Read the mail" in over_mcp("reach_find", {"intent": "read the mail"}, server.id_token("ada"))
    as_ada = {"REACH_USER_TOKEN": server.id_token("ada")}
    assert HERS in stack.reach("call", "read", "--sidecar", stack.sidecar.address, env=as_ada).stdout


def test_a_passed_token_goes_upstream_and_is_masked_in_what_comes_back(stack, as_ada, upstream):
    outcome = as_ada("echo", credentials={"held": "her-upstream-token"})
    assert upstream.requests("/echo")[-1].headers["x-token"] == "token her-upstream-token"
    assert outcome.ok
    assert "her-upstream-token" not in f"{outcome.data_json}{stack.audit(trace_id=outcome.trace_id)}"
    for unusable in ({}, {"other": "token"}, {"held": "a\r\nX-Other: b"}):
        assert as_ada("echo", credentials=unusable).error.code == "NOT_ALLOWED"
    upstream.on("/echo", lambda request: web.Response(status=401))
    assert "must pass a valid one" in as_ada("echo", credentials={"held": "a-revoked-token"}).error.suggestion


def test_work_that_outlives_her_token_goes_on_as_her(stack, client, server, upstream):
    address, expired = stack.start_sidecar("helper").address, threading.Event()
    provider, inner, sender = Provider(address), AsyncClient(address), AsyncClient(stack.sidecar.address)

    @provider.task("helper.read", idempotent=True)
    async def read(why: str = ""):
        """Read for the sender's user."""
        await asyncio.to_thread(expired.wait, PATIENCE)
        own, others = await inner.call("read"), await inner.call("read", context={"user": "bob"})
        return [own.data, others.error.code, (await inner.resolve("read the mail")).names[0]]

    slow, expected = upstream.hold("/slow"), [{"text": HERS}, "NOT_ALLOWED", "read"]
    with served(provider):
        stack.apply(stack.catalog(more=LATE_FLOW))
        reachable(client.run("setup", user_token=server.id_token("ada")), "helper.read")
        token, code = (
            server.id_token("ada", lifetime=3),
            "await call('slow', {})\nawait call('helper.read', {'why': 's'})",
        )

        async def begin():
            calls = [("helper.read", {"why": "task"}), ("late_flow", {}), ("reach.run", {"code": code})]
            run = sender.run("late", user_token=token, timeout=PATIENCE)
            work = asyncio.gather(*(run.call(*call, context={"n": str(n)}) for n, call in enumerate(calls)))
            await asyncio.to_thread(outlive, token)
            slow.set()
            expired.set()
            return [outcome.data or outcome.error for outcome in await work]

        assert wait_for(begin()) == [expected, {"all": expected}, expected]
    wait_for(inner.close())
    wait_for(sender.close())


def test_an_agent_that_verifies_nobody_cannot_write_in_her_name(stack):
    def send(**context):
        envelope = json.dumps({"kind": "notify", "to": "helper", "context": context})
        return stack.rpc(
            PeersStub, "Send", Letter(id="1" * 32, envelope_json=envelope), stack.token(Role.AGENT, "plain")
        )

    assert send(user="ada").code == "NOT_ALLOWED"
    assert not send().code


def test_the_control_plane_takes_no_sidecars_word(stack, server, impostors):
    def delegate(proof):
        request = VerifyUserRequest(proof=proof, delegate_seconds=60)
        return stack.rpc(UsersStub, "Verify", request, stack.token(Role.AGENT, "support")).user_json

    assert [name for name, token in impostors.items() if b'"ada"' in delegate(token)] == []
    assert b'"ada"' in delegate(server.id_token("ada"))


def test_keys_rotate_and_are_verified_without_the_control_plane(stack, client, upstream):
    issuer = Issuer(upstream)
    stack.apply(stack.catalog(issuer.url))
    old = issuer.token("ada", aud="reach")
    assert client.call("read", user_token=old).ok
    issuer.keys = [Key()]
    assert client.call("read", user_token=issuer.token("ada", aud="reach")).ok
    assert "no key of" in eventually(lambda: client.call("read", user_token=old).error).message
    stack.control_plane.kill()
    assert client.call("read", user_token=issuer.token("bob", aud="reach")).data == {"text": "another's"}
