"""Under `reach dev`, an address means one agent for good, and the terminal shows only what the user must know."""

import json
import os
import re
import signal
import socket
from pathlib import Path

from agent_reach import Client
from tests.support.dev import Dev
from tests.support.processes import PATIENCE, free_port

CATALOG = """
credentials:
  key: {bearer: {env: NEVER_SET}}
connectors:
  api: {http: {base_url: "URL"}}
  locked: {http: {base_url: "URL"}, credential: key}
capabilities:
  locked.get: {kind: query, connector: locked, description: Locked., request: {path: /}}
  whoami: {kind: query, connector: api, description: Who., request: {path: "/{name}"}, input: {properties: {name: {}}}}
agents:
"""
AGENT = "  NAME: {allow: [{capability: whoami, params: {name: {const: NAME}}}]}\n"
NAMES = ("support", "intern", "trainee", "newcomer")


def save(folder, upstream, *agents):
    entries = "".join(AGENT.replace("NAME", agent) for agent in agents)
    (folder / "catalog.yaml").write_text(CATALOG.replace("URL", upstream.url) + entries)


def addresses(dev):
    """By agent: that of gRPC and that of MCP."""
    found = re.findall(r"Sidecar of (\w+): (\S+)\nMCP endpoint of \1: http://(\S+)/mcp", dev.output)
    return {agent: (grpc, mcp) for agent, grpc, mcp in found}


def acts_as(address):
    with Client(address) as client:
        return [name for name in NAMES if client.call("whoami", {"name": name}).ok]


def test_agents_keep_their_ports_through_edits_and_a_restart_and_none_inherits_one(tmp_path, upstream):
    port = free_port()
    options = ["--port", str(port), "--mcp", "--mcp-port", str(free_port())]
    save(tmp_path, upstream, "support", "intern")
    with Dev(tmp_path, *options, redis=False) as dev:
        save(tmp_path, upstream, "trainee", "support")
        dev.wait_for("Serving catalog version 2")
        before = addresses(dev)
        assert before["support"][0] == f"127.0.0.1:{port}"
        assert [acts_as(grpc) for grpc, _ in before.values()] == [["support"], [], ["trainee"]]
        assert f"no longer has intern, so calls to {before['intern'][0]} are refused" in dev.output

    save(tmp_path, upstream, "newcomer", "trainee", "support")
    # The control plane is offered a port that is free, but is the absent intern's.
    with Dev(tmp_path, *options, "--control-plane-port", before["intern"][0].rpartition(":")[2], redis=False) as dev:
        after = addresses(dev)
        assert (after["support"], after["trainee"]) == (before["support"], before["trainee"])
        assert not any(address in dev.output for address in before["intern"])
        assert {agent: acts_as(grpc) for agent, (grpc, _) in after.items()} == {agent: [agent] for agent in after}
        assert json.loads(dev.reach("call", "whoami", '{"name": "support"}').stdout)["path"] == "/support"


def test_it_prints_problems_and_no_log_and_names_the_log_of_a_child_that_dies(tmp_path, upstream):
    save(tmp_path, upstream, "support")
    with socket.create_server(("127.0.0.1", 0)) as other_program:
        usual = f"127.0.0.1:{other_program.getsockname()[1]}"
        earlier = {usual: {"agent": "support", "protocol": "grpc", "first_port": 0}}
        (tmp_path / ".reach/dev").mkdir(parents=True)
        (tmp_path / ".reach/dev/ports.json").write_text(json.dumps(earlier))
        with Dev(tmp_path, redis=False) as dev:
            pid = dev.process.pid
            os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[-1]), signal.SIGKILL)
            assert dev.process.wait(PATIENCE) == 1

    expected = [
        "State is in memory",
        "Logs: .reach/dev/logs",
        "Control plane: ",
        "Webhooks: ",
        "Portal for end users: ",
        "Console: ",
        f"Warning: Another program is using {usual}, so support is at ",
        "Sidecar of support: ",
        "Warning: The connector locked is disabled: the variable NEVER_SET ",
        "Serving catalog version 1.",
        "Ready",
        "The sidecar of support was ended by a signal (Killed).",
        "Its log is .reach/dev/logs/sidecar-support.log.",
    ]
    assert [line[: len(start)] for line, start in zip(dev.output.splitlines(), expected, strict=True)] == expected
    assert "Listening on" in (tmp_path / ".reach/dev/logs/sidecar-support.log").read_text()
