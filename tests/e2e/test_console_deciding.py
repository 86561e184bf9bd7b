"""Deciding and pausing in an incident, in Chromium at a phone's width."""

import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import pytest
from aiohttp import web
from playwright.sync_api import expect

from agent_reach.runtime.tokens import Role
from agent_reach.v1.actions_pb2 import Conclusion, ListActionsRequest
from agent_reach.v1.actions_pb2_grpc import ActionsStub
from agent_reach.v1.console_pb2 import CreateLinkRequest
from agent_reach.v1.console_pb2_grpc import ConsoleStub
from agent_reach.v1.registry_pb2 import Stop
from agent_reach.v1.registry_pb2_grpc import PausesStub
from agent_reach.v1.tokens_pb2 import RevokeRequest
from agent_reach.v1.tokens_pb2_grpc import TokensStub
from agent_reach.v1.workflows_pb2 import ListWorkflowsRequest, WorkflowDecision
from agent_reach.v1.workflows_pb2_grpc import WorkflowsStub
from tests.support import helpdesk
from tests.support.console import ConsoleStack, chromium, fits, follow, press, shows
from tests.support.helpdesk import CUSTOMER
from tests.support.processes import PATIENCE, eventually
from tests.support.upstream import Upstream

PHONE = {"width": 390, "height": 780}


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def stack(tmp_path_factory, upstream):
    catalog = helpdesk.catalog(upstream)
    capabilities = catalog["capabilities"]
    capabilities["orders.credit"] = capabilities["orders.refund"] | {
        "idempotency_key": "credit-{order}",
        "approval": False,
    }
    capabilities["orders.refund"]["input"]["properties"]["items"] = {"type": "array"}
    capabilities["orders.replace"]["input"] = {"type": "object", "properties": {"order": {}, "password": {}}}
    catalog["agents"]["support"]["allow"].append({"capability": "orders.credit"})
    catalog["agents"]["reader"] = {"allow": [{"capability": "orders.get"}]}
    with ConsoleStack(tmp_path_factory.mktemp("deciding"), env=helpdesk.ENV) as stack:
        stack.apply(catalog)
        stack.agent = stack.client("support")
        yield stack


@pytest.fixture(scope="module")
def phone(stack):
    with chromium() as browser:
        context = browser.new_context(base_url=stack.console, viewport=PHONE)
        context.set_default_timeout(PATIENCE * 1000)
        yield context.new_page()


@pytest.fixture
def page(phone, stack):
    """Signed in as the admin `on-call`."""
    phone.context.clear_cookies()
    phone.token = stack.token(name="on-call")
    phone.request.post("/sign-in", form={"token": phone.token}, headers={"origin": stack.console}, max_redirects=0)
    yield phone
    assert fits(phone)


def failing(status):
    return lambda request: web.json_response({"error": "Not just now."}, status=status)


def refund(stack, order, **params):
    return stack.agent.call("orders.refund", {"order": order, "amount": 200, **params}, context=CUSTOMER)


def card(page, kind, text):
    return page.locator(f"#{kind} article", has_text=text)


def workflows(stack, order):
    return [
        each for each in stack.rpc(WorkflowsStub, "List", ListWorkflowsRequest()).workflows if order in each.params_json
    ]


def half_done(stack, upstream, order, *, reserve, release):
    """`orders.replace` reserves, fails to book, and releases."""
    for path, status in {"/reservations": reserve, "/bookings": 422, "/releases": release}.items():
        upstream.on(path, {} if status == 200 else failing(status))
    outcome = stack.agent.call("orders.replace", {"order": order, "password": "hunter22"}, context=CUSTOMER)
    assert "A person has been told" in outcome.error.message


def releases(upstream, order):
    return sum(seen.json["order"] == order for seen in upstream.requests("/releases"))


def tap_twice(page, button):
    """Sends what the button would, twice at once, and then taps it. A browser takes only the last answer."""
    address, fields = button.evaluate(
        "b => [b.getAttribute('formaction') || b.form.getAttribute('action'), [...new FormData(b.form, b)]]"
    )
    origin, cookies = page.evaluate("origin"), {each["name"]: each["value"] for each in page.context.cookies()}
    with ThreadPoolExecutor() as pool, httpx.Client(timeout=PATIENCE) as client:
        headers = {"origin": origin, "cookie": "; ".join(map("=".join, cookies.items()))}
        taps = pool.map(lambda _: client.post(origin + address, data=dict(fields), headers=headers), range(2))
        assert [tap.status_code for tap in taps] == [303, 303]
    button.click()


def test_all_actions_are_paused_from_any_page_and_every_page_says_so(stack, page):
    refund(stack, "P-1")
    page.goto("/inbox")
    follow(page, "Pause…")
    expect(page.get_by_role("button", name="Pause all actions")).to_be_in_viewport()
    page.get_by_label("Why").first.fill("Double refunds.")
    press(page, "Pause all actions")
    shows(page, "Paused.")
    eventually(lambda: refund(stack, "P-1").error.code == "NOT_ALLOWED", "the pause")

    for path in ("/agent?name=support", "/agents", "/inbox"):
        page.goto(path)
        expect(page.get_by_text("on-call paused all actions: Double refunds.").first).to_be_in_viewport()
        if path == "/agents":
            expect(page.locator("tr", has_text="support")).to_contain_text("Partly paused")
            expect(page.locator("tr", has_text="reader")).not_to_contain_text("paused")
    expect(card(page, "approvals", "P-1")).to_contain_text("will be refused until this is resumed")
    press(card(page, "approvals", "P-1"), "Approve")
    expect(page.get_by_role("status")).to_contain_text("It will be refused until this is resumed: on-call paused")

    press(page, "Resume")
    shows(page, "Resumed all actions.")
    for _ in range(2):
        page.go_back()
        expect(page.locator("main")).not_to_contain_text(re.compile("paused", re.IGNORECASE))
    eventually(lambda: refund(stack, "P-1").ok, "the approved call")


def test_a_connector_or_an_agent_is_paused_without_scrolling_far(stack, page):
    page.goto("/pauses")
    page.get_by_label("Connector").select_option("carrier")
    press(page, "Pause the connector")
    eventually(lambda: not stack.agent.call("parcels.track", {"order": "P-2"}).ok, "the pause")

    page.goto("/agent?name=support")
    expect(page.get_by_text("Pause this agent")).to_be_in_viewport()
    stack.rpc(PausesStub, "Resume", Stop(scope="connector", name="carrier"))
    press(page, "Resume")
    shows(page, "It was resumed by admin")
    eventually(lambda: stack.agent.call("parcels.track", {"order": "P-2"}).ok, "calls to go on")


def test_a_stale_card_or_id_cannot_settle_a_later_attempt(stack, upstream, page):
    def credit(amount):
        assert stack.agent.call("orders.credit", {"order": "C-1", "amount": amount}).error.code == "OUTCOME_UNKNOWN"
        [held] = stack.rpc(ActionsStub, "List", ListActionsRequest()).actions
        return held.id

    upstream.on("/refunds", failing(502))
    first = credit(50)
    page.goto("/inbox")
    stack.rpc(ActionsStub, "Conclude", Conclusion(id=first), stack.token(Role.APPROVER, "colleague"))
    second = credit(80)
    upstream.on("/refunds", {})

    press(card(page, "unknown", "C-1"), "It did not happen")
    shows(page, "nothing was changed. It was recorded as not done by colleague")
    expect(card(page, "unknown", "C-1")).to_contain_text(re.compile("80.*An earlier attempt was", re.DOTALL))
    with pytest.raises(grpc.RpcError, match="by colleague"):
        stack.rpc(ActionsStub, "Conclude", Conclusion(id=first))
    assert credit(80) == second
    assert [seen.json["amount"] for seen in upstream.requests("/refunds") if seen.json["order"] == "C-1"] == [50, 80]

    assert "further identical call can run" in stack.reach("actions", "settle", second, "--applied").stdout


def test_a_lost_step_that_happened_is_undone_on_request(stack, upstream, page):
    half_done(stack, upstream, "W-1", reserve=502, release=200)
    page.goto("/inbox")
    left = card(page, "undos", "W-1")
    expect(left.get_by_role("button", name="Try undoing again")).to_have_count(0)
    with pytest.raises(grpc.RpcError, match="No undo can be sent"):
        stack.rpc(WorkflowsStub, "Retry", WorkflowDecision(id=workflows(stack, "W-1")[0].id))

    press(card(page, "unknown", "W-1"), "It happened")
    expect(left).to_contain_text(re.compile("Not undone.*recorded as done by on-call", re.DOTALL))
    assert not releases(upstream, "W-1")
    press(left, "Try undoing again")

    eventually(lambda: releases(upstream, "W-1") == 1 and not workflows(stack, "W-1"), "the undo")


def test_a_lost_step_that_did_not_happen_leaves_nothing_to_decide(stack, upstream, page):
    half_done(stack, upstream, "W-2", reserve=502, release=200)
    page.goto("/inbox")

    press(card(page, "unknown", "W-2"), "It did not happen")

    eventually(lambda: not workflows(stack, "W-2"), "the workflow to end")
    assert not releases(upstream, "W-2")
    for path in ("/reservations", "/bookings"):
        upstream.on(path, {})
    assert stack.agent.call("orders.replace", {"order": "W-2", "password": "hunter22"}, context=CUSTOMER).ok


def test_half_done_cards_say_what_they_are_keep_their_places_and_close_only_when_confirmed(stack, upstream, page):
    for order in ("H-1", "H-2"):
        half_done(stack, upstream, order, reserve=200, release=409)
    pause = Stop(scope="capability", name="stock.release")
    stack.rpc(PausesStub, "Pause", pause)
    page.goto("/inbox")
    first = card(page, "undos", "H-1")
    expect(first).to_contain_text(re.compile(r"customer-88.*\[masked\].*An undo will be refused", re.DOTALL))
    [shown] = workflows(stack, "H-1")

    press(first, "Try undoing again")
    eventually(lambda: "has paused" in workflows(stack, "H-1")[0].report_json, "the refused undo")
    stack.rpc(PausesStub, "Resume", pause)
    page.goto("/inbox")
    expect(page.locator("#undos dd", has_text="H-")).to_have_text(["H-1", "H-2"])
    expect(first.locator(".badge")).to_have_text(["Not undone"])
    with pytest.raises(grpc.RpcError, match="It was retried by on-call"):
        stack.rpc(WorkflowsStub, "Close", WorkflowDecision(id=shown.id, revision=shown.revision))

    first.get_by_text("I have dealt with it").click()
    expect(first).to_contain_text("Close orders.replace for order: H-1")
    assert workflows(stack, "H-1")
    press(first, "Close it for good")
    expect(page.locator("#undos dd", has_text="H-")).to_have_text(["H-2"])


def test_a_double_tap_is_one_decision_and_a_second_operator_is_told_of_it(stack, page):
    refund(stack, "D-1")
    other = page.context.new_page()
    for each in (page, other):
        each.goto("/inbox")

    tap_twice(page, card(page, "approvals", "D-1").get_by_role("button", name="Approve"))
    expect(page.get_by_role("status")).to_contain_text("Approved.")
    assert not stack.audit(0, capability="admin.Approvals.Decide", status="STATUS_DENIED")

    press(card(other, "approvals", "D-1"), "Deny")
    expect(other.get_by_role("status")).to_contain_text("It was approved by on-call at")
    other.close()


def test_a_double_tap_on_a_link_signs_in_and_signing_out_ends_every_cookie(stack, page):
    earlier = page.context.cookies()
    page.goto(stack.rpc(ConsoleStub, "CreateLink", CreateLinkRequest()).url)
    tap_twice(page, page.get_by_role("button", name="Sign in"))
    expect(page.locator(".who")).to_contain_text("admin")
    later = page.context.cookies()

    tap_twice(page, page.get_by_role("button", name="Sign out"))
    expect(page.get_by_label("Your token")).to_be_visible()
    for cookies in (earlier, later):
        page.context.add_cookies(cookies)
        assert page.request.get("/inbox").status == 401


def test_a_decision_after_the_sign_in_ended_is_said_to_be_dropped_and_keeps_its_note(stack, page):
    refund(stack, "E-1")
    page.goto("/inbox")
    request = card(page, "approvals", "E-1")
    request.get_by_role("textbox").fill("No receipt.")
    stack.rpc(TokensStub, "Revoke", RevokeRequest(token=page.token))

    press(request, "Deny")
    shows(page, "Nothing was changed")
    page.get_by_label("Your token").fill(stack.token())
    press(page, "Sign in")

    shows(page, "was not carried out")
    expect(request.get_by_role("textbox")).to_have_value("No receipt.")


def test_a_repeat_is_marked_and_characters_that_cannot_be_seen_are_spelled_out(stack, page):
    reason = "a\u200bb\u200fc\U000e0041"
    refund(stack, "R-1", reason=reason)
    page.goto("/inbox")
    request = card(page, "approvals", "R-1")
    expect(request).to_contain_text(r"a\u200bb\u200fc\udb40\udc41")
    expect(request).not_to_contain_text("A repeat")
    press(request, "Approve")
    shows(page, "Approved.")

    assert [refund(stack, "R-1", reason=reason).ok for _ in range(2)] == [True, False]

    page.goto("/inbox")
    expect(request).to_contain_text("A repeat. An identical call was already sent after approval by on-call")


def test_a_long_call_is_approved_only_where_all_of_it_is_shown(stack, page):
    items = [f"item-{number}-{'x' * 42}" for number in range(400)]
    asked = refund(stack, "L-1", items=items).data["approval_id"]
    assert [each["params"]["items"] for each in stack.records("approvals") if each["id"] == asked] == [items]
    page.goto("/inbox")
    request = card(page, "approvals", "too long to show here")
    expect(request.get_by_role("button")).to_have_count(0)

    follow(request, "Read all of it")
    assert re.findall(r"item-\d+-x+", page.locator("main").inner_text()) == items and fits(page)
    press(page, "Approve")

    shows(page, "Approved.")
    assert refund(stack, "L-1", items=items).ok


def test_a_long_inbox_points_to_each_kind_and_a_decision_keeps_the_place_and_other_notes(stack, upstream, page):
    for number in range(25):
        refund(stack, f"N-{number:02}")
    upstream.on("/emails", failing(502))
    stack.agent.call("customers.email", {"order": "N-99"}, context=CUSTOMER)
    page.goto("/inbox")
    jump = page.get_by_role("link", name="Did it happen? 1")
    expect(jump).to_be_in_viewport()
    jump.click()
    expect(card(page, "unknown", "N-99")).to_be_in_viewport()

    note = card(page, "approvals", "N-03").get_by_role("textbox")
    note.fill("Ask Émile\nfirst.")
    press(card(page, "approvals", "N-15"), "Deny")

    expect(page.get_by_role("status")).to_contain_text("orders.refund (order: N-15, amount: 200): Denied.")
    expect(page.get_by_role("status")).to_be_in_viewport()
    expect(card(page, "approvals", "N-16")).to_be_in_viewport()
    expect(note).to_have_value("Ask Émile\nfirst.")
