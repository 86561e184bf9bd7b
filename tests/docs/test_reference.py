"""The manual's lists hold exactly what the code has."""

import re

from agent_reach import Client
from agent_reach.common.failure import Failure
from agent_reach.sdk.arguments import CallOptions
from tests.docs.pages import PAGES, ROOT

CONCEPTS, SDK = PAGES["docs/reference/concepts.md"], PAGES["docs/reference/sdk.md"]


def listed(page, heading):
    return {name.partition("(")[0] for row in page.rows(heading) for name in row}


def found_in_the_source(pattern):
    files = [file for package in ("agent_reach", "sidecar", "control_plane") for file in (ROOT / package).rglob("*.py")]
    return {name for file in files for name in re.findall(pattern, file.read_text(), re.MULTILINE)}


def test_every_error_code_is_explained_with_its_status():
    codes = found_in_the_source(r'^ *([A-Z_]+) = "\1"')
    assert listed(CONCEPTS, "Error codes") == codes
    for code, status in re.findall(r"^\| `([A-Z_]+)` \| `([A-Z]+)` \|", CONCEPTS.path.read_text(), re.MULTILINE):
        assert Failure(code, "").status == f"STATUS_{status}"


def test_every_built_in_is_explained():
    names = found_in_the_source(r'(?:^[A-Z_]+ = |BuiltIn\()"(reach\.[a-z_.]*[a-z])"')
    assert listed(CONCEPTS, "Built-in capabilities") == names


def test_every_method_and_option_of_the_client_is_listed():
    def public(value, prefix=""):
        return {prefix + name for name in dir(value) if not name.startswith("_") and callable(getattr(value, name))}

    with Client() as client:
        methods = public(client) | public(client.peers, "peers.") | public(client.state, "state.")
    assert (methods | set(CallOptions.__annotations__)) - listed(SDK, "Python") == set()
