"""A real Prometheus scrapes both programs, loads the alert rules, and answers the dashboard's queries."""

import json
import re
from pathlib import Path

import httpx
import pytest
import yaml
from aiohttp import web

from agent_reach.runtime.tokens import Role
from agent_reach.v1 import actions_pb2, actions_pb2_grpc
from tests.support.kubernetes import CHART
from tests.support.processes import Process, eventually, free_port
from tests.support.tools import tool

ALERTS, DASHBOARD = CHART / "files/alerts.yaml", CHART / "files/dashboard.json"
MANUAL = Path(__file__).parents[2] / "docs/reference/telemetry.md"
CATALOG = """
connectors:
  api: {http: {base_url: "URL"}}
  broken: {http: {base_url: "URL"}}
capabilities:
  list: &query {kind: query, connector: api, description: List tickets., request: {path: /list}, cost: 0.01}
  dear: {<<: *query, description: Other., cost: 9000}
  down: {<<: *query, description: Another., connector: broken, request: {path: /down}}
agents: {support: {allow: [{capability: "*"}], budget: 1000/day}}
"""


class Prometheus(Process):
    def __init__(self, folder, ports):
        targets = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [str(ALERTS)],
            "scrape_configs": [{"job_name": "reach", "static_configs": targets}],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        port = free_port()
        options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb"]
        command = [tool("prometheus"), *options, f"--web.listen-address=127.0.0.1:{port}"]
        super().__init__(command, folder / "prometheus.log", port)
        self.http = httpx.Client(base_url=f"http://{self.address}", trust_env=False)

    def is_ready(self):
        return super().is_ready() and self.http.get("/-/ready").is_success

    def ask(self, path, **params):
        reply = self.http.get(f"/api/v1/{path}", params=params)
        assert reply.is_success, reply.text
        return reply.json()["data"]


@pytest.fixture(scope="module")
def watched(stack, upstream):
    """Prometheus, and a function that waits for something while calls of every kind go on."""
    ports = [free_port(), free_port()]
    exporting = [{"OTEL_METRICS_EXPORTER": "prometheus", "OTEL_EXPORTER_PROMETHEUS_PORT": str(port)} for port in ports]
    prometheus = Prometheus(stack.folder, ports).start(wait=False)
    stack.callback(prometheus.kill)
    stack.enter_context(prometheus.http)
    upstream.on("/list", [{"id": number, "subject": "A printer is on fire"} for number in range(500)])
    upstream.on("/down", lambda request: web.Response(status=503))
    stack.apply(CATALOG.replace("URL", upstream.url))
    forgotten = actions_pb2.ActionWrites(sender="a test", answered=1)
    stack.rpc(actions_pb2_grpc.ActionsStub, "Write", forgotten, stack.token(Role.AGENT, "support"))
    stack.env |= exporting[0]
    client = stack.client(stack.start_sidecar("support", control_plane=stack.start_control_plane(), env=exporting[1]))

    def under_load(probe, what):
        def step():
            for capability in ("list", "dear", "down"):
                client.call(capability, max_tokens=200)
            client.resolve("list tickets")
            return probe()

        return eventually(lambda: probe() or step(), what)

    return prometheus.wait_until_ready(), under_load


def test_every_metric_that_is_named_exists(watched):
    prometheus, under_load = watched
    named = set(re.findall(r"\breach_\w+", ALERTS.read_text() + DASHBOARD.read_text() + MANUAL.read_text()))
    assert len(named) > 12

    for name in named:
        under_load(lambda name=name: prometheus.ask("query", query=f"{name} or {name}_count")["result"], name)

    assert [target["health"] for target in prometheus.ask("targets")["activeTargets"]] == ["up", "up"]


def test_every_panel_has_data(watched):
    prometheus, under_load = watched
    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$agent", "support").replace("$__rate_interval", "1m")
            under_load(lambda query=query: prometheus.ask("query", query=query)["result"], query)


def test_the_rules_load_and_notice_what_is_wrong_and_nothing_else(watched):
    prometheus, under_load = watched
    wrong = {"ReachCallsFailing", "ReachBreakerOpen", "ReachBudgetExhausted", "ReachRedisLostData", "ReachInboxWaiting"}

    under_load(lambda: {a["labels"]["alertname"] for a in prometheus.ask("alerts")["alerts"]} == wrong, "the alerts")

    rules = prometheus.ask("rules")["groups"][0]["rules"]
    assert [rule["health"] for rule in rules] == ["ok"] * len(yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"])
    assert "error" not in json.dumps(prometheus.ask("alerts"))  # where a summary's template fails
