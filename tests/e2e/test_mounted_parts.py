"""Catalog parts that follow files."""

import re

import httpx

from agent_reach.v1 import registry_pb2, registry_pb2_grpc
from agent_reach.v1.explain_pb2 import ExplainRequest
from agent_reach.v1.explain_pb2_grpc import ExplainerStub
from tests.support.processes import eventually, free_port
from tests.support.stack import Stack

TOOLS = """
connectors: {api: {http: {base_url: "http://127.0.0.1:1"}}}
capabilities: {ping: {kind: query, connector: api, description: Ping., request: {path: /ping}}}
"""


def test_parts_follow_their_files_and_nothing_else(tmp_path):
    for name, text in {"tools": TOOLS, "agents": "agents: {support: {allow: [{capability: ping}]}}"}.items():
        (tmp_path / "parts" / name).mkdir(parents=True)
        (tmp_path / "parts" / name / "catalog.yaml").write_text(text)
    agents = tmp_path / "parts/agents/catalog.yaml"

    with Stack(tmp_path, control_plane_options=["--parts", tmp_path / "parts"]) as stack:
        eventually(lambda: stack.status().version == 1, "both parts, as one version")
        removal = registry_pb2.ApplyRequest(part="agents", document_json="{}")
        assert "files" in stack.rpc(registry_pb2_grpc.RegistryStub, "Apply", removal).problems[0].message

        agents.write_text("agents: {support: {allow: [{capability: pong}]}}")
        assert f"{agents}:1" in eventually(stack.notices, "a notice")[0].message
        assert stack.status().version == 1

        stack.apply("agents: {other: {}}")
        agents.write_text("agents: {support: {}}")
        eventually(lambda: stack.status().version == 3 and not stack.notices(), "the corrected file")

        rollback = stack.rpc(registry_pb2_grpc.RegistryStub, "Rollback", registry_pb2.RollbackRequest(version=1))
        assert [difference.place for difference in rollback.differences] == ["agents.other"]

        agents.write_text("agents: {support: {}}\noverrides: [{capability: ping, timeout: 1s}]")
        assert "No capability of this part matches 'ping'" in eventually(stack.notices, "a notice")[0].message
        mine = tmp_path / "parts/tools/mine.yaml"
        mine.write_text("include: [catalog.yaml]\noverrides: [{capability: ping, timeout: 2s}]")
        question = ExplainRequest(agent="support", capability="ping")
        said = f'timeout: "2s" is from the override at {mine}:2.'
        eventually(lambda: said in [r.detail for r in stack.rpc(ExplainerStub, "Explain", question).reasons], said)


def test_a_mistake_in_one_part_holds_up_no_other_and_is_reported_everywhere(tmp_path):
    grant = "agents: {%s: {allow: [{capability: ping}]}}"
    for name, text in {"tools": TOOLS, "sales": grant % "sales", "support": grant % "support"}.items():
        (tmp_path / "parts" / name).mkdir(parents=True)
        (tmp_path / "parts" / name / "catalog.yaml").write_text(text)
    sales, support = (tmp_path / "parts" / name / "catalog.yaml" for name in ("sales", "support"))
    port = free_port()

    def refused_in_metrics():
        text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
        return float(re.search(r"^reach_catalog_refused_parts\S* (\S+)$", text, re.MULTILINE)[1])

    with Stack(tmp_path, control_plane_options=["--parts", tmp_path / "parts"]) as stack:
        client, follower = stack.client("support"), stack.control_plane
        assert client.capabilities().count == 1
        stack.env |= {"OTEL_METRICS_EXPORTER": "prometheus", "OTEL_EXPORTER_PROMETHEUS_PORT": str(port)}
        stack.control_plane = stack.start_control_plane("--parts", tmp_path / "parts")  # which is asked from here on

        sales.write_text("agents: {sales: {allow: [")
        support.write_text("agents: {support: {}}")

        eventually(lambda: client.call("ping").error.code == "NOT_ALLOWED", "the other team's revocation", timeout=20)
        notice = eventually(lambda: stack.notices("catalog"), "a notice")[0]
        assert notice.subject == "sales" and f"{sales}:" in notice.message
        assert notice.message in follower.log
        eventually(lambda: refused_in_metrics() == 1, "the metric")
        assert "PROBLEM: The mounted part sales is refused" in stack.reach("status").stdout
        doctor = stack.reach("doctor", check=False)
        assert doctor.returncode == 1 and re.search("FAIL.*The mounted part sales is refused", doctor.stdout)

        sales.write_text(grant % "sales")
        eventually(lambda: not stack.status().problems and refused_in_metrics() == 0, "the correction")
