"""A stack that serves the console, and a real Chromium to look at it."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.processes import PATIENCE, free_port
from tests.support.stack import Stack
from tests.support.tools import tool

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class ConsoleStack(Stack):
    def start_control_plane(self, *options):
        console, hooks = (f"127.0.0.1:{free_port()}" for _ in range(2))
        replica = super().start_control_plane("--console-listen", console, "--webhook-listen", hooks, *options)
        replica.console, replica.hooks = f"http://{console}", f"http://{hooks}/hooks"
        return replica

    @property
    def console(self):
        return self.control_plane.console


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=tool("chromium-headless-shell"), args=OFFLINE)


def sign_in(page, token, path="/"):
    page.goto(path)
    page.get_by_label("Your token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def follow(scope, name):
    scope.get_by_role("link", name=name, exact=True).first.click()


def shows(page, *texts):
    for text in texts:
        expect(page.locator("main")).to_contain_text(text, use_inner_text=True)


def fits(page):
    """Whether the page needs no sideways scroll."""
    return page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
