"""The console as a support lead uses it, in Chromium."""

import csv
import re

import pytest
from aiohttp import web
from playwright.sync_api import expect

from agent_reach.core.audit.record import Record
from agent_reach.runtime.tokens import Role
from control_plane.features.audit.search import READ_FOR_TEXT
from tests.support import helpdesk
from tests.support.console import ConsoleStack, chromium, follow, press, shows, sign_in
from tests.support.dev import Dev
from tests.support.processes import PATIENCE, eventually
from tests.support.upstream import Upstream


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def stack(tmp_path_factory, upstream):
    with ConsoleStack(tmp_path_factory.mktemp("console"), env=helpdesk.ENV) as stack:
        stack.agent = helpdesk.bad_day(stack, upstream)
        yield stack


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, stack):
    """Fails its test if the content security policy had to stop anything."""
    with browser.new_context(base_url=stack.console) as context:
        context.set_default_timeout(PATIENCE * 1000)
        page, complaints = context.new_page(), []
        page.on("console", lambda message: complaints.append(message.text))
        yield page
    assert not [text for text in complaints if "Content Security Policy" in text]


def test_a_lead_finds_a_failed_call_opens_its_run_and_approves_the_refund(stack, upstream, page):
    sign_in(page, stack.token(Role.APPROVER, "lead"))
    expect(page.get_by_role("img", name="Calls, as a bar chart", exact=True).locator("rect.bad").first).to_be_visible()

    follow(page, "History")
    page.get_by_label("Mentions").fill("a-1042")
    page.get_by_label("Result").select_option(label="Failed")
    press(page, "Search")
    expect(page.get_by_role("link", name="orders.get")).to_have_count(0)
    follow(page, "parcels.track")
    shows(page, "System error", "find out where the parcel is", "Tracking is down.", "Try 3", "customer-88")

    follow(page, "See the whole run")
    expect(page.locator("tr:target")).to_contain_text("parcels.track")
    steps = page.locator("tr:has(.fork, .last) a")
    expect(steps).to_have_text(["orders.get", "stock.reserve", "parcels.book", "stock.release"])

    page.get_by_role("link", name="Inbox").click()
    request = page.locator("#approvals article", has_text="A-1042")
    expect(request.locator("dd")).to_have_text(["A-1042", "240", "The parcel was lost."])
    request.get_by_role("textbox").press_sequentially("Checked.\n")  # Enter must not approve
    assert not upstream.requests("/refunds")
    press(request, "Approve")
    shows(page, "Approved.")
    expect(request).to_have_count(0)

    assert stack.agent.call("orders.refund", helpdesk.REFUND, context=helpdesk.CUSTOMER).ok
    assert [seen.json for seen in upstream.requests("/refunds")] == [helpdesk.REFUND]
    assert stack.audit(agent="admin:lead", capability="admin.Approvals.Decide")[0]["params"]["note"] == "Checked."


def test_a_reader_sees_what_waits_and_no_button_that_changes_anything(stack, page):
    stack.agent.call("orders.refund", {"order": "A-7", "amount": 101}, context=helpdesk.CUSTOMER)
    sign_in(page, stack.token(Role.READ_ONLY), "/inbox")
    shows(page, "A-7", "look, but not decide")
    for path in ("/inbox", "/agent?name=support", "/capability?name=orders.get"):
        page.goto(path)
        expect(page.locator("main button")).to_have_count(0)


def test_the_inbox_settles_an_unknown_outcome_a_failed_undo_and_a_dead_letter(stack, upstream, page):
    sign_in(page, stack.token(Role.APPROVER), "/inbox")
    shows(page, "customers.email", "Not undone", "The warehouse is being counted.", "damaged")
    for path in ("/emails", "/releases"):
        upstream.on(path, {})

    press(page, "It did not happen")
    shows(page, "Recorded as not done.")
    assert stack.agent.call("customers.email", {"order": "A-1042"}, context=helpdesk.CUSTOMER).ok

    press(page, "Try undoing again")
    eventually(lambda: len(upstream.requests("/releases")) == 2, "the undo")

    press(page, "Deliver again")
    shows(page, "will be delivered again")
    events = stack.agent.subscribe("orders.returned")
    event = next(events)
    event.ack()
    events.close()
    assert event.data["order"] == "A-0977"
    eventually(lambda: page.reload() and not page.locator("#unknown, #undos, #letters").count(), "an empty inbox")


def test_capabilities_agents_and_resolve_are_told_in_plain_words(stack, page):
    sign_in(page, stack.token(), "/capabilities")
    track = page.locator("tr", has_text="parcels.track")
    expect(track).to_contain_text(re.compile("Tracking is down.*Some failures.*System error", re.DOTALL))

    follow(page, "Agents")
    expect(page.locator("tr", has_text="support")).to_contain_text(
        re.compile(r"Connected.*2\.00 per day.* left", re.DOTALL)
    )
    follow(page, "support")
    shows(page, "“amount” must be at most 500.", "5 per hour for each user", "2.00 per day")

    follow(page, "Try a request")
    page.get_by_label("What it wants to do").fill("refund an order")
    for agent, offered in (("support", 1), ("returns", 0)):
        page.get_by_label("As the agent").select_option(agent)
        press(page, "Try it")
        page.wait_for_url(f"**agent={agent}**")
        expect(page.get_by_role("link", name="orders.refund")).to_have_count(offered)


def test_an_admin_pauses_and_resumes_a_capability(stack, page):
    sign_in(page, stack.token(name="on-call"), "/capability?name=orders.get")
    page.get_by_text("Pause this capability").click()
    page.get_by_label("Why").fill("Stocktaking.")
    press(page, "Pause until resumed")
    shows(page, "on-call paused the capability orders.get: Stocktaking.")
    eventually(lambda: not stack.agent.call("orders.get", {"order": "A-1"}).ok, "the pause")

    press(page, "Resume")
    eventually(lambda: stack.agent.call("orders.get", {"order": "A-1"}).ok, "calls to go on")


def test_markup_in_a_parameter_description_or_result_appears_as_text(stack, upstream, page):
    def markup(place):
        return f"\"'><img src=x class=planted><script>alert(1)</script><b class=planted>{place}</b>"

    catalog = helpdesk.catalog(upstream)
    catalog["capabilities"]["orders.get"]["description"] = markup("description")
    catalog["agents"]["support"]["description"] = markup("agent")
    stack.apply(catalog)
    upstream.on("/orders/marked", {markup("field"): markup("result")})
    chat = stack.agent.run(markup("run"), context={"user": markup("user")})
    chat.call("orders.get", {"order": "marked"})
    chat.call(markup("name"))
    chat.call("orders.refund", {"order": markup("parameter"), "amount": 200, "reason": "pay \u202e001"})
    read, _, refund = stack.audit(3, run_id=markup("run"))

    sign_in(page, stack.token(name=markup("operator")))
    for path, places in {
        "/inbox": ["parameter", "user"],
        "/calls": ["parameter", "name"],
        f"/call?id={read['id']}": ["description", "field", "result", "user"],
        f"/call?id={refund['id']}": ["parameter"],
        "/capabilities": ["description"],
        "/capability?name=orders.get": ["description"],
        "/agent?name=support": ["agent"],
        f"/resolve?agent=support&intent=get orders {markup('description')}": ["description"],
        f"/run?id={markup('run')}": ["run", "name"],
        f"/agent?name={markup('address')}": ["address"],
    }.items():
        page.goto(path)
        shows(page, *map(markup, places))
        expect(page.locator(".planted, script")).to_have_count(0)
    page.goto("/inbox")
    shows(page, "pay \\u202e001")  # or it would read "pay 100"


def test_an_export_has_every_match_and_a_cell_that_starts_with_an_equals_sign_stays_text(stack, page):
    for number in range(201):  # over one page of the search
        stack.agent.call("=1+1", {"number": number}, run_id=f"=SUM(A1,{number})")
    stack.audit(201, capability="=1+1")
    sign_in(page, stack.token(Role.READ_ONLY), "/calls?capability=%3D1%2B1")
    follow(page, "Older")
    shows(page, "number: 150")

    with page.expect_download() as download:
        press(page, "Download as a spreadsheet")

    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        cells = [(row["capability"], row["run_id"]) for row in csv.DictReader(file)]
    assert cells == [("'=1+1", f"'=SUM(A1,{number})") for number in range(201)]


def test_a_search_for_a_value_goes_on_by_itself_until_it_reaches_an_old_call(stack, page):
    def call(time_us, order):
        return Record(time_us, "", "orders.old", "STATUS_OK", "", 0, 0, "", f'{{"order":"{order}"}}', "", "")

    helpdesk.remember(stack, [call(1, "Z-1"), *(call(2, "Y-2") for _ in range(READ_FOR_TEXT + 1))])

    sign_in(page, stack.token(), "/calls?text=z-1&capability=orders.old")

    shows(page, "order: Z-1")
    assert "cursor=" in page.url


def test_a_form_on_another_site_changes_nothing_even_with_the_sessions_key(stack, upstream, page):
    sign_in(page, stack.token(name="visitor"))
    fields = {"form_key": page.locator("[name=form_key]").first.input_value(), "scope": "actions"}
    inputs = "".join(f'<input name="{name}" value="{value}">' for name, value in fields.items())
    form = f'<form method="post" action="{stack.console}/pause">{inputs}<button>Go</button></form>'
    upstream.on("/elsewhere", lambda request: web.Response(text=form, content_type="text/html"))

    page.goto(f"{upstream.url}/elsewhere")  # only its port differs, so the cookie is sent
    press(page, "Go")

    shows(page, "did not come from the console's own pages")
    assert [record["capability"] for record in stack.audit(agent="admin:visitor")] == ["admin.Console.SignIn"]


def test_the_link_that_reach_dev_prints_signs_in(page, tmp_path):
    with Dev(tmp_path) as dev:
        page.goto(dev.wait_for(r"Console: (\S+)")[1])
        press(page, "Sign in")
        shows(page, "There is no catalog yet")
        press(page, "Sign out")
        expect(page.get_by_label("Your token")).to_be_visible()
