"""The console as a support lead uses it, in Chromium."""

import csv
import re
import time
from pathlib import Path

import pytest
from aiohttp import web
from playwright.sync_api import expect

from agent_reach.core.audit.record import Record
from agent_reach.runtime.tokens import Role
from agent_reach.v1.actions_pb2 import Conclusion
from agent_reach.v1.actions_pb2_grpc import ActionsStub
from agent_reach.v1.approvals_pb2 import Decision
from agent_reach.v1.approvals_pb2_grpc import ApprovalsStub
from agent_reach.v1.registry_pb2 import Stop
from agent_reach.v1.registry_pb2_grpc import PausesStub
from control_plane.features.audit.search import READ_FOR_TEXT
from tests.support import helpdesk
from tests.support.console import ConsoleStack, chromium, fits, follow, press, shows, sign_in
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


@pytest.fixture(scope="module")
def lab(stack, upstream):
    """A run of an agent whose catalog has one of each kind of trouble."""
    upstream.on("/lab/down", lambda request: web.Response(status=502))
    upstream.on("/lab/missing", lambda request: web.Response(status=404))
    catalog = Path(__file__).with_name("console_lab.yaml").read_text()
    stack.apply(catalog.replace("${UPSTREAM}", upstream.url), part="lab")
    return stack.client("lab.bot").run("lab-run", context={"user": "Émile"})


def row(scope, name):
    return scope.locator(f"tr:has(a:text-is('{name}'))")


def test_health_and_a_trial_of_resolve_say_how_a_capability_is_now_and_why(stack, upstream, lab, page):
    for name in ("lab.weather", "lab.covered", "lab.missing"):
        lab.call(name)
    upstream.on("/lab/weather", lambda request: web.Response(status=503))

    def is_down():
        lab.call("lab.weather")
        return any("lab.brittle" in sidecar.down for sidecar in stack.status().sidecars)

    eventually(is_down, "the breaker to open")
    stack.audit(capability="lab.missing")
    sign_in(page, stack.token(), "/capabilities?find=lab.")
    for name, told in {
        "lab.weather": "breaker is open.*(System down|Failing)",
        "lab.covered": "answered 502.*On its backup",
        "lab.missing": "Healthy",
        "lab.payslips": "A_VARIABLE_THAT_IS_NOT_SET.*System down",
    }.items():
        expect(row(page, name)).to_contain_text(re.compile(told, re.DOTALL))
    assert "lab.covered is on fallback" in stack.reach("status").stdout

    stack.rpc(PausesStub, "Pause", Stop(scope="capability", name="lab.pay"))
    for intent, name in {"pay an invoice": "lab.pay", "list an employee's payslips": "lab.payslips"}.items():
        page.goto(f"/resolve?agent=lab.bot&intent={intent}")
        shows(page, f"The best match, {name}, is down")
        expect(row(page, name)).to_have_count(0)
    stack.rpc(PausesStub, "Resume", Stop(scope="capability", name="lab.pay"))
    page.goto("/resolve")
    shows(page, "What support asked for in vain", "change a password")


def test_a_run_tells_who_approved_and_who_settled_and_what_was_sent(stack, lab, page):
    approval = eventually(lambda: lab.call("lab.pay", {"amount": 12.5}).data, "the pause to end")["approval_id"]
    lab.call("lab.pay", {"amount": 12.5})
    stack.rpc(ApprovalsStub, "Decide", Decision(id=approval, approve=True), stack.token(Role.APPROVER, "lead"))
    assert lab.call("lab.pay", {"amount": 12.5}).ok
    lab.call("lab.lose", {"amount": 1})
    lab.call("lab.lose", {"amount": 1})
    lost, _ = stack.audit(2, capability="lab.lose")
    settled = Conclusion(id=lost["details"]["action"], applied=True, note="Seen at the bank.")
    stack.rpc(ActionsStub, "Conclude", settled, stack.token(Role.APPROVER, "clerk"))
    assert lab.call("lab.flow").ok
    stack.audit(3, capability="lab.lose")
    stack.audit(2, capability="lab.pay", code="APPROVAL_REQUIRED")
    (flow,), (paid,) = (stack.audit(capability=name, outcome="worked") for name in ("lab.flow", "lab.pay"))

    sign_in(page, stack.token(), f"/call?id={paid['id']}")
    shows(page, "Approved by lead.", "As it was sent", "1250", "Changed something")
    follow(page, "See the whole run")
    badges = row(page, "lab.pay").locator(".badge").all_inner_texts()
    assert badges[-3:] == ["Held, then approved", "Held, then approved", "Worked"]
    expect(row(page, "lab.lose").locator(".badge")).to_have_text(["Worked", "Not sent again"])
    follow(page, "lab.lose")
    shows(page, "Settled by clerk", "Seen at the bank.")
    assert "may or may not" not in page.locator("main").inner_text()
    page.goto(f"/call?id={flow['id']}")
    expect(page.locator("main .bad")).to_have_count(0)
    assert re.search(r"lab\.pay +later: approved by lead", stack.reach("audit", "--capability", "lab.pay").stdout)


def test_an_agents_page_tells_its_rights_as_the_policy_judges_them(stack, lab, page):
    assert lab.call("lab.read").ok
    stack.audit(capability="lab.read")
    sign_in(page, stack.token(), "/agent?name=lab.bot")
    for name, told in {
        "lab.purge": "Refused.*read_only",
        "lab.pay": "Needs approval.*every call",
        "lab.ship": "Allowed.*checked with lab.read",
    }.items():
        expect(row(page.locator("#rights"), name).first).to_contain_text(re.compile(told, re.DOTALL))
    shows(page, "lab.offered.*", "May write to lab.peer")
    used = r"50 per day.* left.*5 per day for each user\s*Émile\s*0\.\d+ of 5\.00 used, 4\.\d+ left"
    expect(page.locator("#budgets")).to_contain_text(re.compile(used, re.DOTALL))


def test_history_finds_refusals_results_and_bare_names_and_exports_what_is_chosen(stack, upstream, lab, page):
    upstream.on("/lab/read", {"method": "GET", "order": "Z-4711"})
    lab.call("lab.read")
    lab.call("lab.purge", {"amount": 1})
    stack.audit(capability="lab.purge")
    sign_in(page, stack.token(), "/calls?text=z-4711")
    expect(row(page, "lab.read").first).to_be_visible()

    page.get_by_label("Mentions").fill("émile")
    page.get_by_label("Capability").fill("purge")
    page.get_by_label("Result").select_option(label="Refused")
    for start, names in (("2020-01-01T00:00", ["lab.purge"]), ("2999-01-01T00:00", [])):
        page.get_by_label("From (UTC)").fill(start)
        with page.expect_download() as download:
            press(page, "Download as a spreadsheet")
        with download.value.path().open(encoding="utf-8-sig", newline="") as file:
            assert [line["capability"] for line in csv.DictReader(file)] == names


def test_a_removed_capability_keeps_a_page_whose_counts_lead_to_just_those_calls_and_their_place_in_the_run(
    stack, page
):
    now, ends = time.time_ns() // 1000, [("STATUS_OK", "")] * 130 + [("STATUS_DENIED", "NOT_ALLOWED")] * 2
    ages = [24.5 * 3600, *range(131, 0, -1)]
    calls = [
        Record(now - int(age * 1e6), "long", "gone.get", *end, 0, 1, "t", "{}", "", "", grants="*", kind="query")
        for age, end in zip(ages, ends, strict=True)
    ]
    helpdesk.remember(stack, calls)

    sign_in(page, stack.token(), "/capability?name=gone.get")
    shows(page, "Removed", "131", "129 worked")
    follow(page.locator(".tiles"), "2")
    expect(page.locator("tbody tr")).to_have_count(2)
    follow(page, "gone.get")
    follow(page, "See the whole run")
    expect(page.locator("tr:target")).to_contain_text("Not allowed")


def test_every_page_fits_a_phone_with_what_was_called_and_how_it_ended_in_view(stack, lab, page):
    lab.call("lab." + "long" * 60, {"note": "unbroken" * 40})
    (call,) = stack.audit(capability="lab.long*")
    page.set_viewport_size({"width": 390, "height": 800})
    sign_in(page, stack.token())
    paths = ["/", "/calls", "/capabilities", "/agents", "/agent?name=lab.bot", "/capability?name=lab.weather"]
    paths += [f"/call?id={call['id']}", "/run?id=lab-run", "/resolve?agent=lab.bot&intent=read a sample"]
    outside = "all => all.filter(each => each.getBoundingClientRect().right > 390).map(each => each.outerHTML)"
    for path in paths:
        page.goto(path)
        assert fits(page), path
        assert page.locator("a, button, .badge, td").evaluate_all(outside) == [], path
