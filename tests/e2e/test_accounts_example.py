"""examples/accounts under `reach dev`, with a real identity provider and a real Gitea, in Chromium as on a phone."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from control_plane.features.vault.oauth import authorization_request
from tests.support.console import chromium
from tests.support.dev import Dev, environment
from tests.support.gitea import running_gitea
from tests.support.processes import PATIENCE, Process, free_port
from tests.support.tools import tool, tool_folder

pytestmark = pytest.mark.long

EXAMPLE = Path(__file__).parents[2] / "examples/accounts"
LOGIN_SECRET, PASSWORD = "the login client's secret", "a password for these tests"
PHONE = {"width": 360, "height": 640}


@pytest.fixture
def site(tmp_path, upstream):
    portal_port, port = free_port(), free_port()
    portal, app = f"http://127.0.0.1:{portal_port}", f"{upstream.url}/app"
    script = Path(__file__).parents[1] / "support/identity_provider.mjs"
    command = [tool("node"), script, tool_folder("oidc"), port, LOGIN_SECRET, app, f"{portal}/sign-in/company"]
    with ExitStack() as stack:
        provider = Process(command, tmp_path / "oidc.log", port)
        stack.callback(provider.kill)
        issuer, gitea = f"http://{provider.start().address}", stack.enter_context(running_gitea())
        registration = {"name": "Assistant", "redirect_uris": [f"{portal}/callback/gitea"], "confidential_client": True}
        client = gitea.api.post("/user/applications/oauth2", json=registration).json()
        variables = {"ISSUER": issuer, "GITEA_URL": gitea.url, "GITEA_CLIENT_ID": client["client_id"]}
        (tmp_path / "vars.json").write_text(json.dumps(variables))
        secrets = {"LOGIN_SECRET": LOGIN_SECRET, "GITEA_SECRET": client["client_secret"]}
        options = ["--vars", "vars.json", "--portal-port", str(portal_port)]
        dev = stack.enter_context(Dev(tmp_path, EXAMPLE / "catalog.yaml", *options, **secrets))
        browser = stack.enter_context(chromium())
        yield SimpleNamespace(portal=portal, app=app, issuer=issuer, gitea=gitea, dev=dev, browser=browser)


class User:
    """Has an account at Gitea and a browser, in which they have signed in to the company's application."""

    def __init__(self, site, name):
        self.site, self.name, gitea = site, name, site.gitea
        account = {"username": name, "email": f"{name}@example.com", "password": PASSWORD}
        gitea.api.post("/admin/users", json=account | {"must_change_password": False}).raise_for_status()
        gitea.api.put(f"/repos/{gitea.owner}/{gitea.repo}/collaborators/{name}", json={}).raise_for_status()
        page = self.page = site.browser.new_context(viewport=PHONE).new_page()
        page.route(re.compile(r"^(?!http://127\.0\.0\.1:)"), lambda route: route.abort())  # the provider's web font

        page.goto(f"{gitea.url}/user/login")
        page.locator("#user_name").fill(name)
        page.locator("#password").fill(PASSWORD)
        page.get_by_role("button", name="Sign In").click()
        page.wait_for_url(f"{gitea.url}/")

        client = {"client_id": "support-app", "redirect_uri": site.app}
        request = authorization_request(f"{site.issuer}/auth", scope="openid", **client)
        page.goto(request.url)
        page.get_by_placeholder("Enter any login").fill(name)
        page.get_by_placeholder("and password").fill(PASSWORD)
        page.get_by_role("button", name="Sign-in").click()
        page.get_by_role("button", name="Continue").click()
        page.wait_for_url(f"{site.app}?*")
        form = {"grant_type": "authorization_code", "code": httpx.URL(page.url).params["code"], **client}
        form |= {"code_verifier": request.verifier, "client_secret": LOGIN_SECRET}
        self.token = httpx.post(f"{site.issuer}/token", data=form).json()["id_token"]

    @contextmanager
    def asking(self, title):
        """Runs the agent, and gives the link that it prints, or None. Afterwards it has opened the issue."""
        gitea, sidecar = self.site.gitea, self.site.dev.wait_for(r"Sidecar of support: (\S+)")[1]
        command = [sys.executable, EXAMPLE / "agent.py", gitea.owner, gitea.repo, title]
        env = environment(USER_TOKEN=self.token, REACH_SIDECAR=sidecar)
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as agent:
            try:
                first = agent.stdout.readline()
                yield first.split()[-1] if first.startswith("Connect") else None
                assert agent.wait(PATIENCE) == 0
            finally:
                agent.kill()

    def consent(self, link):
        self.page.goto(link)
        self.sees("Connect your gitea account")
        self.page.get_by_role("button", name="Continue").click()
        self.page.get_by_role("button", name="Authorize Application").click()
        self.sees("gitea is connected")

    def sees(self, heading):
        expect(self.page.get_by_role("heading", name=heading)).to_be_visible()
        assert self.page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        if folder := os.environ.get("PICTURES"):
            self.page.screenshot(path=Path(folder) / f"{heading}.png")


def test_two_users_each_open_an_issue_as_themselves_and_one_who_revokes_is_asked_again(site):
    ada, bob, gitea = User(site, "ada"), User(site, "bob"), site.gitea
    with ada.asking("Ada's first") as link:
        bob.page.goto(link)
        bob.sees("This link is not yours")
        ada.consent(link)
    ada.page.goto(link)
    ada.sees("This link has expired")
    with bob.asking("Bob's first") as link:
        bob.consent(link)

    ada.page.goto(f"{gitea.url}/user/settings/applications")
    ada.page.get_by_role("button", name="Revoke").click()
    ada.page.get_by_role("button", name=re.compile("Yes|Confirm")).click()
    expect(ada.page.get_by_text("revoked")).to_be_visible()
    with ada.asking("Ada's second") as link:
        ada.consent(link)
    with bob.asking("Bob's second") as link:
        assert link is None

    issues = gitea.api.get(f"/repos/{gitea.owner}/{gitea.repo}/issues").json()
    authors = {issue["title"]: issue["user"]["login"] for issue in issues}
    assert authors == {"Ada's first": "ada", "Bob's first": "bob", "Ada's second": "ada", "Bob's second": "bob"}

    bob.page.goto(site.portal)
    bob.sees("Your accounts")
    bob.page.get_by_role("button", name="Disconnect gitea").click()
    expect(bob.page.get_by_text("no account connected")).to_be_visible()
    assert [json.loads(line)["user"] for line in site.dev.reach("accounts", "list", "--json").stdout.splitlines()] == [
        "ada"
    ]
    assert len((EXAMPLE / "catalog.yaml").read_text().splitlines()) < 40
