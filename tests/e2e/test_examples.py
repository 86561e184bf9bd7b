"""The examples, and the page on testing, each run as its reader would run it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from agent_reach.testing.stack import running
from scripts.toolsets import toolsets
from tests.support.dev import Dev, environment
from tests.support.processes import PATIENCE, Process, free_port
from tests.support.scripted_model import ScriptedModel
from tests.support.tools import tool_folder

ROOT = Path(__file__).parents[2]
TICKETS = ROOT / "examples/tickets"


@pytest.fixture(scope="module")
def reach(tmp_path_factory):
    port, secret = free_port(), {"TICKETS_TOKEN": "a token for these tests"}
    command = [sys.executable, TICKETS / "service.py", "--port", port]
    service = Process(command, tmp_path_factory.mktemp("tickets") / "log", port, secret).start()
    try:
        with running(TICKETS / "catalog.yaml", variables={"TICKETS_URL": f"http://{service.address}"}, env=secret) as r:
            yield r
    finally:
        service.kill()


def output_of(*command, cwd=None, **variables):
    env = environment(**variables)
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_support_agent_searches_is_refused_and_corrects_itself(reach, upstream):
    script = [
        ("tickets_search", {"text": "password"}),
        ("tickets_create", {"project": "HR-001", "subject": "Locked out"}),
        ("tickets_create", {"project": "CS-001", "subject": "Locked out"}),
    ]
    model = ScriptedModel(upstream, "support", script)
    settings = {"REACH_SIDECAR": reach.address("support"), "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "none"}

    said = output_of(sys.executable, TICKETS / "agent.py", "--model", "scripted", "I am locked out.", **settings)

    found, refused, created = [each["content"] for each in model.requests[-1]["messages"] if each["role"] == "tool"]
    assert said == "Done.\n"
    assert "Cannot reset my password" in found and "internal_note" not in found
    assert refused.startswith("NOT_ALLOWED")
    assert '"subject":"Locked out"' in created


def test_the_node_client_needs_only_the_proto_file(reach, tmp_path):
    shutil.copytree(ROOT / "examples/node", tmp_path / "examples/node", ignore=shutil.ignore_patterns("node_modules"))
    (tmp_path / "proto/agent_reach/v1").mkdir(parents=True)
    shutil.copy(ROOT / "proto/agent_reach/v1/sidecar.proto", tmp_path / "proto/agent_reach/v1")
    folder, installed = tmp_path / "examples/node", tool_folder("node-example")
    (folder / "node_modules").symlink_to(installed / "node_modules")

    printed = output_of(installed / "bin/node", "client.js", cwd=folder, REACH_SIDECAR=reach.address("support"))

    lines = dict(line.split(": ", 1) for line in printed.splitlines())
    declared = json.loads((folder / "package.json").read_text())["dependencies"]
    assert [f"{name}@{version}" for name, version in declared.items()] == toolsets()["node-example"].npm
    assert lines["capabilities"] == "tickets.create, tickets.get, tickets.search"
    assert json.loads(lines["created"])["subject"] == "Sent from Node.js"
    assert lines["sent again"] == lines["created"]
    assert lines["deleted"].startswith("NOT_ALLOWED")
    assert [json.loads(lines[f"call {number}"])["id"] for number in (1, 2, 3)] == [1, 2, 3]


def test_the_tests_in_the_manual_pass_in_a_new_project(tmp_path):
    Dev(tmp_path).reach("init")
    for name, code in re.findall(
        r"```python\n# (\S+)\n(.*?)```", (ROOT / "docs/reference/testing.md").read_text(), re.DOTALL
    ):
        (tmp_path / name).write_text(code)
    # A setting of the developer's own, which would stop a sidecar that took it.
    settings = {"REACH_MAX_IN_FLIGHT": "many", "PYTEST_ADDOPTS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    assert "3 passed" in output_of(sys.executable, "-m", "pytest", cwd=tmp_path, **settings)
