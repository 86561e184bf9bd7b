"""Who gets into the console, for how long, and from where. These speak HTTP, to send what no page would."""

import re
import ssl
import sys

import httpx
import pytest

from agent_reach.runtime.tokens import MasterKey, Role, Team
from agent_reach.v1.tokens_pb2 import RevokeRequest
from agent_reach.v1.tokens_pb2_grpc import TokensStub
from control_plane.features.console.app import PAGES
from tests.support.certificates import Authority
from tests.support.console import ConsoleStack
from tests.support.processes import PATIENCE, Process, eventually, free_port
from tests.support.stack import MASTER_KEY


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with ConsoleStack(tmp_path_factory.mktemp("console")) as stack:
        yield stack


@pytest.fixture
def web(stack):
    with httpx.Client(base_url=stack.console, headers={"origin": stack.console}, timeout=PATIENCE) as client:
        yield client


def signed_in(web, token):
    """The key that this session's forms carry."""
    assert web.post("/sign-in", data={"token": token}).status_code == 303
    return re.search(r'name="form_key" value="(\w+)"', web.get("/inbox").text)[1]


def test_every_page_needs_a_sign_in(web):
    for path in PAGES:
        page = web.get(path)
        assert page.status_code == 401 and "Your token" in page.text
        assert "default-src 'none'" in page.headers["content-security-policy"]
    assert web.post("/inbox/decide", data={"decision": "acknowledge-loss"}).status_code == 401


def test_only_an_operator_who_may_see_everything_signs_in(stack, web):
    team = MasterKey(MASTER_KEY).issue(Role.TEAM, "billing", 60, Team("billing", ("billing.",), ()))
    for token, reason in [
        (stack.token(Role.AGENT, "support"), "has the role agent"),
        (team, "has the role team"),
        (stack.token(lifetime=-1), "has expired"),
        ("密码", "malformed"),
    ]:
        refusal = web.post("/sign-in", data={"token": token})
        assert refusal.status_code == 401 and reason in refusal.text and not web.cookies


def test_a_sign_in_is_audited(stack, web):
    signed_in(web, stack.token(Role.READ_ONLY, "auditor"))
    (record,) = [each for each in stack.audit(capability="admin.Console.SignIn") if "auditor" in each["agent"]]
    assert (record["kind"], record["details"]["role"]) == ("change", "read-only")


def test_the_cookie_holds_no_token_and_is_void_after_signing_out(stack, web):
    token = stack.token()
    cookie = web.post("/sign-in", data={"token": f" {token}\n"}).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and token not in cookie
    key, kept = signed_in(web, token), dict(web.cookies)

    web.post("/sign-out", data={"form_key": key})

    assert httpx.get(stack.console, cookies=kept).status_code == 401


def test_a_sign_in_ends_when_its_token_expires(stack, web):
    eventually(lambda: web.post("/sign-in", data={"token": stack.token(lifetime=1)}).status_code == 303)
    eventually(lambda: "The token has expired" in web.get("/inbox").text, "the sign-in to end")


def test_the_console_serves_the_control_planes_certificate(stack, tmp_path):
    tls, port = Authority().issue(tmp_path / "tls"), free_port()
    options = ["--listen", free_port(), "--console-listen", port, "--redis", stack.redis.url, "--state-dir", tmp_path]
    options += ["--tls-cert", tls / "tls.crt", "--tls-key", tls / "tls.key"]
    secure = Process([sys.executable, "-m", "control_plane", *options], tmp_path / "log", port, stack.env)
    stack.callback(secure.kill)
    url, trust = f"https://{secure.start().address}", ssl.create_default_context(cafile=tls / "ca.crt")

    with httpx.Client(base_url=url, headers={"origin": url}, verify=trust, timeout=PATIENCE) as web:
        assert "Secure" in web.post("/sign-in", data={"token": stack.token()}).headers["set-cookie"]


def test_every_page_answers_with_no_catalog_and_bad_addresses_get_a_reason(stack, web):
    signed_in(web, stack.token(Role.READ_ONLY))
    for path in PAGES:
        names_one = path in ("/approval", "/call", "/run", "/capability", "/agent")
        assert web.get(path).status_code == (404 if names_one else 200), path
    for address, reason in {
        "/calls?since=yesterday": "neither an age",
        "/calls.csv?until=soon": "neither an age",
        "/calls?cursor=x": "cursor",
        f"/call?id={10**30}": "whole number",
        "/agents?page=-1": "whole number",
        "/resolve?agent=nobody&intent=help": "nobody",
    }.items():
        refusal = web.get(address)
        assert refusal.status_code in (400, 404) and reason in refusal.text, address


def test_a_sign_in_holds_on_another_replica_until_its_token_is_revoked(stack, web):
    token = stack.token(Role.APPROVER, "leaver")
    signed_in(web, token)
    replica = stack.start_control_plane()
    assert web.get(f"{replica.console}/inbox").status_code == 200

    stack.rpc(TokensStub, "Revoke", RevokeRequest(token=token))

    eventually(lambda: "has been revoked" in web.get(f"{replica.console}/inbox").text, "the sign-in to end")


def test_a_link_signs_in_once_and_opening_it_uses_nothing_up(stack, web):
    link = httpx.URL(stack.reach("console").stdout.strip())
    assert web.get(link).status_code == 200 and not web.cookies

    assert web.post("/sign-in", data=dict(link.params)).status_code == 303
    assert "Administrator" in web.get("/inbox").text
    assert "still signed in as admin" in web.post("/sign-in", data=dict(link.params), follow_redirects=True).text
    web.cookies.clear()
    assert "has been used" in web.post("/sign-in", data=dict(link.params)).text


@pytest.mark.parametrize("destination", ["//elsewhere.invalid/", "/\\elsewhere.invalid", "http://elsewhere.invalid"])
def test_a_sign_in_leads_to_no_other_site(stack, web, destination):
    location = web.post("/sign-in", data={"token": stack.token(), "next": destination}).headers["location"]
    assert re.match(r"/\w", location)


def test_a_change_needs_the_consoles_own_origin_and_its_sessions_key(stack, web):
    earlier_key = signed_in(web, stack.token())
    form = {"decision": "acknowledge-loss", "form_key": signed_in(web, stack.token())}
    for headers in ({"origin": "http://127.0.0.1:1"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}):
        assert web.post("/inbox/decide", data=form, headers=headers).status_code == 403
        assert web.post("/sign-in", data={"token": stack.token()}, headers=headers).status_code == 403
    for key in ("", "é", earlier_key):
        assert web.post("/inbox/decide", data=form | {"form_key": key}).status_code == 403
    assert web.get("/inbox/decide", params=form).status_code == 405
    assert web.post("/inbox/decide", data=form | {"note": "x" * 1_100_000}).status_code == 400
    assert not stack.audit(0, capability="admin.Actions.AcknowledgeLoss", agent="admin:admin")

    assert web.post("/inbox/decide", data=form).status_code == 303


@pytest.mark.parametrize(("role", "decision"), [(Role.READ_ONLY, "approve"), (Role.APPROVER, "acknowledge-loss")])
def test_a_change_beyond_the_role_is_refused_and_recorded(stack, web, role, decision):
    key = signed_in(web, stack.token(role, role))

    refusal = web.post("/inbox/decide", data={"form_key": key, "decision": decision, "id": "any"})

    assert refusal.status_code == 403 and "needs a token with the role admin" in refusal.text
    assert [record["code"] for record in stack.audit(agent=f"admin:{role}", status="STATUS_DENIED")] == [
        "PERMISSION_DENIED"
    ]
