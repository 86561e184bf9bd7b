"""The official conformance suite, whole, against the MCP endpoint. `make mcp-conformance` runs it."""

import asyncio
import itertools
import json
import re
import subprocess
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.shop import start_with_mcp
from tests.support.tools import tool_folder

_BOTH = [
    "dns-rebinding-protection",
    "server-sse-multiple-streams",
    "tools-call-audio",
    "tools-call-error",
    "tools-call-image",
    "tools-call-simple-text",
    "tools-list",
]
_ROUNDS = [
    "missing-input-response",
    "multi-round",
    "request-state",
    "result-type",
    "tampered-state",
    "unsupported-methods",
    "validate-input",
]
SCENARIOS = {
    "2026-07-28": [
        *_BOTH,
        "caching",
        "http-custom-header-server-validation",
        "http-header-validation",
        "server-stateless",
        *(f"input-required-result-{name}" for name in _ROUNDS),
    ],
    "2025-11-25": [*_BOTH, "ping", "server-initialize", "server-session-lifecycle", "tools-call-elicitation"],
}
# docs/internals/testing.md gives the reason for each.
_NO_SUCH_FEATURE = re.compile(
    r"(prompts|resources|completion|logging|elicitation)-.*|sep-2164-resource-not-found"
    r"|input-required-result-(basic-.*|capability-check|ignore-extra-params|multiple-input-requests|non-tool-request)"
    r"|tools-call-(embedded-resource|mixed-content|sampling|with-logging|with-progress)"
    r"|server-sse-polling|json-schema-2020-12"
)
_NO_SUCH_CHECK = re.compile(r"-prompts-|-resources-|-undeclared-capability|-missing-capability-")

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def url(stack, upstream):
    numbers = itertools.count()

    async def change(request):
        entry = {
            "kind": "query",
            "connector": "fixture",
            "description": "New.",
            "request": {"method": "GET", "path": "/"},
        }
        await asyncio.to_thread(stack.apply, {"capabilities": {f"test_added_{next(numbers)}": entry}}, "added")
        return {}

    upstream.on("/text", "This is a simple text response for testing.")
    upstream.on("/error", lambda request: web.Response(status=400, text="This tool fails on purpose."))
    upstream.on("/image", lambda request: web.Response(body=b"\x89PNG\r\n\x1a\n" + bytes(99), content_type="image/png"))
    upstream.on("/audio", lambda request: web.Response(body=b"RIFF\xff\0\0\0WAVEfmt ", content_type="audio/wav"))
    upstream.on("/change", change)
    stack.apply(Path(__file__).with_name("mcp_conformance.yaml").read_text().replace("URL", upstream.url))
    return start_with_mcp(stack, "tested").mcp_url


@pytest.mark.parametrize("revision", SCENARIOS)
def test_every_check_that_applies_passes(url, revision, tmp_path):
    folder = tool_folder("mcp-clients")
    suite = [folder / "bin/node", folder / "node_modules/.bin/conformance", "server", "--suite", "all"]
    subprocess.run([*suite, "--url", url, "--spec-version", revision, "-o", tmp_path], capture_output=True, check=False)
    checks = {
        re.fullmatch(r"server-(.*)-\d{4}-.*", path.parent.name)[1]: json.loads(path.read_text())
        for path in sorted(tmp_path.glob("*/checks.json"))
    }
    applying = {name: found for name, found in checks.items() if not _NO_SUCH_FEATURE.fullmatch(name)}
    assert sorted(applying) == sorted(SCENARIOS[revision])
    failed = {}
    for name, found in applying.items():
        judged = [check for check in found if check["status"] != "INFO" and not _NO_SUCH_CHECK.search(check["id"])]
        assert judged, name
        if faults := [check["id"] for check in judged if check["status"] != "SUCCESS"]:
            failed[name] = faults
        print(f"{revision} {name}: {len(judged) - len(faults)} of {len(judged)} checks passed")
    assert failed == {}
