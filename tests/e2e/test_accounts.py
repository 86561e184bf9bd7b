"""Connected accounts, through a real sidecar, control plane and portal."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest
from aiohttp import web

from agent_reach.common.exact_json import digest
from agent_reach.connectors.credentials import Delivery
from agent_reach.runtime.tokens import Role
from agent_reach.v1 import accounts_pb2 as pb
from agent_reach.v1.accounts_pb2_grpc import AccountsStub
from tests.support.accounts import Browser, PortalStack, Provider, catalog_of
from tests.support.processes import PATIENCE, eventually


@pytest.fixture(scope="module")
def provider(upstream):
    return Provider(upstream)


@pytest.fixture(scope="module")
def catalog(provider):
    accounts = {"git": "verified_user", "named": "unverified_user", "team": "shared"}
    catalog = catalog_of(provider, **{name: provider.credential(account=kind) for name, kind in accounts.items()})
    catalog["capabilities"]["git.cached"] = catalog["capabilities"]["git.me"] | {"cache": {"ttl": "1h"}}
    steps = [{"id": "first", "capability": "git.act"}]
    catalog["capabilities"]["git.flow"] = {"kind": "action", "description": "A workflow.", "steps": steps}
    catalog["connectors"]["gate"] = {"http": {"base_url": provider.url}}
    catalog["capabilities"]["gate"] = catalog["capabilities"]["git.me"] | {
        "connector": "gate",
        "request": {"path": "/gate"},
    }
    catalog["capabilities"]["git.undoable"] = catalog["capabilities"]["git.act"] | {"undo": {"capability": "git.act"}}
    steps = [{"id": "first", "capability": "git.undoable"}, {"id": "second", "capability": "gate", "needs": ["first"]}]
    catalog["capabilities"]["git.late"] = catalog["capabilities"]["git.flow"] | {"steps": steps}
    return catalog


@pytest.fixture(scope="module")
def stack(tmp_path_factory, catalog):
    with PortalStack(tmp_path_factory.mktemp("stack")) as stack:
        stack.apply(catalog)
        yield stack


@pytest.fixture(scope="module")
def run_of(stack, provider):
    client = stack.client("support")
    return lambda user: client.run(secrets.token_hex(4), user_token=provider.issuer.token(user))


def link_for(run, capability="git.me", **options):
    outcome = run.call(capability, **options)
    assert (outcome.status.name, outcome.error.code) == ("DENIED", "AUTHORIZATION_REQUIRED"), outcome
    assert "operator" not in outcome.error.message + outcome.error.suggestion
    return outcome.data["url"]


def connected(run_of, user):
    run, browser = run_of(user), Browser(user)
    assert "git is connected" in browser.connect(link_for(run)).text
    assert run.call("git.me").data == {"user": user, "echo": "[credential]"}
    return run, browser


def listed(stack, **wanted):
    return stack.rpc(AccountsStub, "List", pb.AccountFilter(**wanted))


def obtained(stack, catalog, connector, agent="support", **holder):
    """What a sidecar gets that asks for itself."""
    request = pb.ObtainAccountRequest(connector=digest(catalog["connectors"][connector]), holder=holder)
    reply = stack.rpc(AccountsStub, "Obtain", request, stack.token(Role.AGENT, agent))
    return msgspec.json.decode(reply.delivery_json, type=Delivery)


def test_a_user_consents_while_the_agent_waits_and_the_same_call_then_works(run_of, stack):
    ada = run_of("ada")
    asked = ada.call("git.act", idempotency_key="first")
    assert link_for(ada) == asked.data["url"]
    assert ada.call("reach.wait", {"job": asked.data["job"]}, timeout=0.5).data["state"] == "pending"
    assert run_of("eve").call("reach.wait", {"job": asked.data["job"]}).data == {"state": "expired"}

    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(ada.call, "reach.wait", {"job": asked.data["job"]}, timeout=PATIENCE)
        Browser("ada").connect(asked.data["url"] + ".")  # as at the end of a sentence
        assert waiting.result().data == {"state": "connected"}

    assert run_of("ada").call("git.act", idempotency_key="first").data["user"] == "ada"
    assert link_for(run_of("eve")) != asked.data["url"]
    assert Browser("ada").get(asked.data["url"]).status_code == 410
    assert stack.audit(capability="admin.Accounts.Connected")[0]["params"].items() >= {("name", "git"), ("user", "ada")}


def test_a_forwarded_link_attaches_nobody_and_still_serves_its_owner(run_of, stack):
    link, victim, sender = link_for(run_of("sender")), Browser("victim"), Browser("sender")
    assert victim.get(link).status_code == 403
    assert victim.submit(link, answer="continue").status_code == 403

    sender.get(link)
    assert sender.post(link, data={"answer": "continue"}, headers={"sec-fetch-site": "cross-site"}).status_code == 403
    at_the_server = sender.submit(link, follow_redirects=False, answer="continue").headers["location"]
    assert victim.get(at_the_server).status_code == 410
    assert Browser("sender").get(link).status_code == 410
    assert listed(stack, user="sender") == []

    assert sender.get(at_the_server).status_code == 200
    assert sender.get(at_the_server).status_code == 410
    assert run_of("sender").call("git.me").data["user"] == "sender"


def test_a_sign_in_that_another_browser_began_signs_nobody_in(run_of):
    link, sender = link_for(run_of("mallory")), Browser("mallory")
    at_the_provider = sender.get(link, follow_redirects=False).headers["location"]
    signed_in = sender.get(at_the_provider, follow_redirects=False).headers["location"]
    victim = Browser("victim")
    victim.get(link, follow_redirects=False)

    assert victim.get(signed_in).status_code == 400


@pytest.mark.parametrize(("error", "state"), [("access_denied", "declined"), ("invalid_scope", "failed")])
def test_the_agent_hears_of_a_consent_that_was_not_given(run_of, stack, error, state):
    run, browser = run_of(error), Browser(error)
    asked = run.call("git.me").data
    browser.get(asked["url"])
    browser.headers["x-error"] = error

    assert "Nothing was connected" in browser.submit(asked["url"], answer="continue").text
    assert run.call("reach.wait", {"job": asked["job"]}).data == {"state": state}
    assert any("invalid_scope" in notice.message for notice in stack.notices()) == (state == "failed")
    assert link_for(run) != asked["url"]


def test_the_control_plane_takes_no_sidecars_word_for_the_user(run_of, stack, provider, catalog):
    connected(run_of, "grace")
    token, named = provider.issuer.token, {"user": "grace"}
    assert obtained(stack, catalog, "git", proof=token("grace")).credential

    for proof in ("", token("grace", -1), token("grace", aud="another"), token("grace").rpartition(".")[0] + "."):
        for connector in ("git", "named"):
            assert obtained(stack, catalog, connector, proof=proof, context=named).user_refused
    assert obtained(stack, catalog, "git", proof=token("eve"), context=named).credential is None
    assert "identity_provider" in obtained(stack, catalog, "git", "plain", proof=token("grace"), context=named).problem


def test_the_agents_word_serves_where_the_catalog_says_so_and_for_one_context(stack, catalog):
    context = {"user": "1", "tenant": "acme"}
    link, browser = obtained(stack, catalog, "named", "plain", context=context).consent.url, Browser("joan")
    assert "Continue only if you are" in browser.get(link).text
    browser.connect(link)

    assert obtained(stack, catalog, "named", "plain", context=context).credential
    assert obtained(stack, catalog, "named", "plain", context=context | {"tenant": "other"}).consent


def test_a_token_is_renewed_once_and_a_revoked_account_asks_again(run_of, provider):
    run, browser = connected(run_of, "lin")
    provider.expire("lin")
    with ThreadPoolExecutor() as threads:
        assert set(threads.map(lambda _: run_of("lin").call("git.me").data["user"], range(6))) == {"lin"}
    assert provider.renewals.count("lin") == 1

    provider.revoke("lin")
    browser.connect(link_for(run, "git.act"))
    assert run.call("git.act").ok


def test_a_workflow_asks_for_the_account_and_then_runs_with_it(run_of, provider):
    run, browser = run_of("wren"), Browser("wren")
    browser.connect(link_for(run, "git.flow"))
    assert run.call("git.flow", idempotency_key="first").ok

    provider.revoke("wren")
    browser.connect(link_for(run, "git.flow", idempotency_key="second"))
    assert run.call("git.flow", idempotency_key="second").ok


def test_an_outage_of_the_authorization_server_loses_no_account(run_of, provider, monkeypatch):
    run, _ = connected(run_of, "mary")
    provider.expire("mary")
    with monkeypatch.context() as patch:
        patch.setattr(provider, "fault", lambda request: web.Response(status=503, text="Down."))
        assert run.call("git.act").error.code == "UNAVAILABLE"

    assert eventually(lambda: run_of("mary").call("git.me").ok, "a renewal")


def test_a_user_disconnects_their_own_account_and_its_token_is_used_no_more(run_of, stack, provider):
    (run, browser), (other, _) = connected(run_of, "noor"), connected(run_of, "omar")
    assert run.call("git.cached").ok
    assert "Disconnect git" in browser.get(stack.portal).text

    assert "no account connected" in browser.submit(stack.portal, disconnect="git").text
    eventually(lambda: not run_of("noor").call("git.cached").ok, "the push")
    link_for(run, "git.cached")
    eventually(lambda: not provider.has_grant("noor"), "the revocation")
    assert other.call("git.me").data["user"] == "omar"


def test_an_operator_connects_a_shared_account_and_disconnects_it(run_of, stack, provider):
    refusal = run_of("ada").call("team.me")
    assert "reach accounts connect team" in refusal.error.message and refusal.data is None

    Browser("robot").connect(stack.rpc(AccountsStub, "Connect", pb.ConnectAccountRequest(name="team")).url)
    eventually(lambda: run_of("ada").call("team.me").ok, "the push")
    provider.expire("robot")
    assert run_of("eve").call("team.act").data["user"] == "robot"

    assert stack.reach("accounts", "disconnect", "team").stdout == "Accounts disconnected: 1.\n"
    eventually(lambda: not run_of("ada").call("team.me").ok, "the push")


def test_a_workflow_that_is_taken_over_after_its_token_expired_undoes_with_her_account(
    run_of, stack, provider, upstream
):
    connected(run_of, "late")
    gate = upstream.hold("/gate")
    sidecar = stack.start_sidecar("support")
    expires = time.time() + 3
    run = stack.client(sidecar).run("late", user_token=provider.issuer.token("late", exp=expires))
    handle = {"job": run.call("git.late", timeout=1).data["job"]}
    eventually(lambda: upstream.requests("/gate"), "the second step")
    sidecar.kill()
    gate.set()
    upstream.on("/gate", lambda request: web.Response(status=400))
    provider.expire("late")  # so that the control plane must be asked for her account
    sent = len(upstream.requests("/api"))

    outcome = run_of("late").call("reach.wait", handle, run_id="late", timeout=PATIENCE)
    assert time.time() > expires
    assert [undone["step"] for undone in outcome.data["undone"]] == ["first"], outcome
    assert len(upstream.requests("/api")) > sent


def test_no_token_is_stored_or_logged_in_the_clear(run_of, stack, provider):
    connected(run_of, "pat")
    stored = b""
    for server in stack.redis.servers:
        with server.client() as redis:
            redis.config_set("rdbcompression", "no")
            redis.save()
            stored += (Path(redis.config_get("dir")["dir"]) / redis.config_get("dbfilename")["dbfilename"]).read_bytes()
    written = b"".join(path.read_bytes() for path in stack.folder.rglob("*") if path.is_file())

    assert b"reach:{accounts}:owner:" in stored
    assert [secret for secret in provider.secrets if secret.encode() in stored + written] == []
