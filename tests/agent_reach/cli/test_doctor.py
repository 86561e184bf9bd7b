import json
import socket
import sys

import pytest

CATALOG = """
credentials:
  api: {bearer: {env: DOCTOR_SECRET}}
connectors:
  api: {http: {base_url: "http://127.0.0.1:PORT"}, credential: api}
  data: {sql: {url: "sqlite:///data.db"}}
capabilities:
  ping: {kind: query, connector: api, description: Ping., request: {path: /ping}}
agents:
  support: {allow: [{capability: ping}]}
  idle: {allow: []}
"""


@pytest.fixture
def server(tmp_path):
    """It has its port, and refuses connections until it listens."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        (tmp_path / "catalog.yaml").write_text(CATALOG.replace("PORT", str(server.getsockname()[1])))
        yield server


def report(reach, *options):
    done = reach("doctor", "--json", *options)
    findings = list(map(json.loads, done.stdout.splitlines()))
    failed = {finding["check"]: finding["detail"] for finding in findings if finding["verdict"] == "FAIL"}
    assert done.exit_code == bool(failed)
    return failed, done.stdout


def test_in_an_empty_folder_it_points_to_init(reach):
    assert "reach init" in report(reach)[0]["catalog"]


def test_a_mistake_in_the_catalog_has_its_line(reach, tmp_path):
    (tmp_path / "catalog.yaml").write_text("agents:\n  support: {alow: []}")
    assert "catalog.yaml:2" in report(reach)[0]["catalog"]


def test_each_fault_is_named_until_it_is_fixed(reach, tmp_path, server, monkeypatch):
    failed, _ = report(reach)
    assert failed.keys() == {"credential api", "connector api", "connector data"}
    assert "DOCTOR_SECRET is not set" in failed["credential api"]

    server.listen()
    (tmp_path / "data.db").touch()
    monkeypatch.setenv("DOCTOR_SECRET", "hunter2")
    failed, printed = report(reach)

    assert not failed
    assert '"warn","check":"agent idle"' in printed
    assert "hunter2" not in printed


def test_a_control_plane_that_is_down_is_a_finding(reach, server, monkeypatch):
    monkeypatch.setenv("REACH_TOKEN", "any")
    failed, _ = report(reach, "--control-plane", f"127.0.0.1:{server.getsockname()[1]}")
    assert "refused" in failed["control plane"]


def test_a_nats_cluster_is_checked_by_its_first_server(reach, tmp_path, server):
    url = f"nats://127.0.0.1:{server.getsockname()[1]}"
    (tmp_path / "catalog.yaml").write_text(json.dumps({"connectors": {"bus": {"nats": {"url": [url, url]}}}}))
    assert "cannot connect" in report(reach)[0]["connector bus"]


def test_a_missing_extra_is_named(reach, tmp_path, server, monkeypatch):
    url = f"http://127.0.0.1:{server.getsockname()[1]}"
    (tmp_path / "catalog.yaml").write_text(json.dumps({"connectors": {"peer": {"a2a": {"url": url}}}}))
    monkeypatch.setitem(sys.modules, "a2a", None)
    assert "'a2a' extra" in report(reach)[0]["connector peer"]


def test_it_names_an_agent_that_can_read_untrusted_content_and_act_with_no_rule(reach, tmp_path):
    def capability(kind, **keys):
        return {"kind": kind, "connector": "db", "description": "It.", "request": {"statement": "select 1"}, **keys}

    def agent(*names, **keys):
        return {"allow": [{"capability": name} for name in names], **keys}

    capabilities = {
        "send": capability("action", result={"trusted": True}),
        "mail": capability("query", result={"trusted": ["id"]}),
        "clock": capability("query", result={"trusted": True}),
    }
    agents = {
        "exposed": agent("mail", "send"),
        "ruled": agent("mail", "send", after_untrusted="deny"),
        "reader": agent("mail"),
        "sheltered": agent("clock", "send"),
    }
    catalog = {
        "connectors": {"db": {"sql": {"url": "sqlite:///data.db"}}},
        "capabilities": capabilities,
        "agents": agents,
    }
    (tmp_path / "catalog.yaml").write_text(json.dumps(catalog))
    findings = map(json.loads, report(reach)[1].splitlines())
    warned = {each["check"]: each["detail"] for each in findings if "after_untrusted" in each["detail"]}
    assert list(warned) == ["agent exposed"]
    assert "from mail, and then call send" in warned["agent exposed"]
