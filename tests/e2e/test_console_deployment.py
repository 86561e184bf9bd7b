"""The console as it is deployed: two replicas behind a proxy that ends TLS, through a rotation of the master key."""

import itertools
import ssl
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from agent_reach.runtime.tokens import Role
from tests.support import helpdesk
from tests.support.certificates import Authority
from tests.support.console import ConsoleStack, chromium, follow, press, shows, sign_in
from tests.support.processes import PATIENCE, eventually
from tests.support.stack import MASTER_KEY
from tests.support.upstream import Upstream

pytestmark = pytest.mark.long

NEW_MASTER_KEY = "another master key for tests, and nothing else"


class InTurn(BaseHTTPRequestHandler):
    """Sends each request for a page to the next replica, so that a form and its result never meet the same one."""

    def forward(self):
        server = self.server
        replica = server.replicas[0] if self.path.startswith("/static/") else next(server.turns)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        with closing(HTTPConnection(replica.console.removeprefix("http://"), timeout=PATIENCE)) as connection:
            connection.request(self.command, self.path, body, dict(self.headers))
            reply = connection.getresponse()
            self.send_response_only(reply.status)
            for header in reply.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.read())

    do_GET = do_POST = forward


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    with (
        Upstream() as upstream,
        ConsoleStack(folder, env=helpdesk.ENV) as stack,
        ThreadingHTTPServer(("127.0.0.1", 0), InTurn) as proxy,
    ):
        stack.apply(helpdesk.catalog(upstream))
        stack.agent = stack.client("support")
        stack.replicas = proxy.replicas = [stack.control_plane, stack.start_control_plane()]
        proxy.turns = itertools.cycle(proxy.replicas)
        files, tls = Authority().issue(folder / "tls"), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(files / "tls.crt", files / "tls.key")
        proxy.socket = tls.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        stack.url = f"https://127.0.0.1:{proxy.server_port}"
        yield stack
        proxy.shutdown()


@pytest.fixture(scope="module")
def new_page(stack):
    with chromium() as browser:
        yield lambda: browser.new_page(base_url=stack.url, ignore_https_errors=True)


def refund(stack, order):
    return stack.agent.call("orders.refund", {"order": order, "amount": 200}, context=helpdesk.CUSTOMER)


def test_a_link_signs_in_through_the_proxy_and_every_replica_knows_what_the_last_one_did(stack, new_page):
    for order in ("A-1", "A-2"):
        refund(stack, order)
    page = new_page()
    page.goto(stack.reach("console", "--console-url", stack.url).stdout.strip())
    press(page, "Sign in")
    page.get_by_role("link", name="Inbox").first.click()
    [cookie] = page.context.cookies()
    assert cookie["secure"] and cookie["httpOnly"]

    page.get_by_role("textbox").last.fill("Not yet.")
    press(page.locator("article", has_text="A-1"), "Approve")
    shows(page, "Approved.")
    expect(page.get_by_role("textbox")).to_have_value("Not yet.")
    assert refund(stack, "A-1").ok

    follow(page, "Pause…")
    press(page, "Pause all actions")
    shows(page, "admin paused all actions")
    press(page, "Resume")
    shows(page, "Resumed all actions.")
    assert page.url.startswith(stack.url)

    press(page, "Sign out")
    expect(page.get_by_label("Your token")).to_be_visible()
    page.context.add_cookies([cookie])
    assert [page.request.get("/inbox").status for _ in stack.replicas] == [401, 401]


def test_a_sign_in_lasts_through_a_rotation_and_ends_with_the_key_of_its_token(stack, new_page):
    def restart(replica, primary, secondary):
        replica.stop()
        replica.env = stack.env = stack.env | {"REACH_MASTER_KEY": primary, "REACH_SECONDARY_MASTER_KEY": secondary}
        replica.start()

    def signed_in(token):
        sign_in(page := new_page(), token, "/inbox")
        return page

    def statuses(page):
        return {page.request.get("/inbox").status for _ in stack.replicas}

    for order in ("B-1", "B-2"):
        eventually(lambda order=order: refund(stack, order).error.code == "APPROVAL_REQUIRED", "the request")
    old_token, (first, second) = stack.token(Role.APPROVER), stack.replicas
    before = signed_in(old_token)

    restart(first, MASTER_KEY, NEW_MASTER_KEY)
    restart(second, NEW_MASTER_KEY, MASTER_KEY)
    press(before.locator("article", has_text="B-1"), "Approve")
    shows(before, "Approved.")

    restart(first, NEW_MASTER_KEY, MASTER_KEY)
    during, renewed = signed_in(old_token), signed_in(stack.token(Role.APPROVER))
    assert [statuses(page) for page in (before, during, renewed)] == [{200}] * 3

    stack.reach("credentials", "rekey")
    for replica in stack.replicas:
        restart(replica, NEW_MASTER_KEY, "")
    assert [statuses(page) for page in (before, during, renewed)] == [{401}, {401}, {200}]
    press(during.locator("article", has_text="B-2"), "Approve")
    shows(during, "Nothing was changed")
    press(renewed.locator("article", has_text="B-2"), "Deny")
    shows(renewed, "Denied.")
