"""What the control plane's chart renders and refuses, with no cluster."""

import json
from typing import get_args

import pytest
import yaml

from control_plane.features.setup.rules import Risk
from tests.docs.pages import PAGES
from tests.support.certificates import Authority
from tests.support.kubernetes import CHART, helm, rendered

PLAIN = {"tls": {"plaintext": True}}  # which spares each test two RSA keys


def control_plane(resources):
    return resources["Deployment", "agent-reach"]["spec"]["template"]["spec"]["containers"][0]


def test_the_default_values_render_a_closed_installation():
    resources = rendered(CHART)

    for name in ("agent-reach", "agent-reach-redis"):
        assert all(rule["from"] and rule["ports"] for rule in resources["NetworkPolicy", name]["spec"]["ingress"])
    assert "--allow-plaintext" not in control_plane(resources)["args"]
    assert "PRIVATE" not in json.dumps(resources["ConfigMap", "agent-reach"])
    assert resources["PodDisruptionBudget", "agent-reach"]["spec"]["maxUnavailable"] == 1


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replicas": 2}, "Several replicas cannot share an audit volume"),
        ({"acceptRisks": ["everything"]}, "/acceptRisks/0"),
        ({"replica": 2}, "'replica' not allowed"),
        ({"tls": {"existingSecret": "mine"}}, "Set tls.ca"),
        ({"tls": {"issuerRef": {"name": "internal"}}}, "set tls.ca"),
        ({"tls": {"existingSecret": "mine", "plaintext": True}}, "Choose one of"),
        ({"tls": {"ca": "-----BEGIN CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----"}}, "holds a private key"),
        ({"redis": {"url": "redis://:password@host"}}, "/redis/url"),
        ({"catalog": {"parts": {"a": {"agents": {}}}}}, "want string"),
        ({"catalog": {"parts": {"a": "x"}, "configMaps": {"a": "x"}}}, "is in both"),
        ({"webhooks": {"enabled": True}}, "networkPolicy.webhooksFrom"),
        ({"portal": {"url": "https://accounts.example.com"}}, "networkPolicy.portalFrom"),
    ],
)
def test_values_that_cannot_work_are_refused_with_the_reason(values, message):
    assert message in helm("template", CHART, values=PLAIN | values, check=False).stderr


def test_catalog_text_and_options_arrive_as_written():
    text = '  # 工单 {{ .Values }}\r\na: no\n---\nb: "${X}" \\ <&>\n'
    options = {"hide-unused": True, "allow-x": False, "redis-replicas": 2000000, "vault-url": "https://v?a=b c"}

    resources = rendered(CHART, PLAIN | {"catalog": {"parts": {"a": text}, "vars": {"X": text}}, "options": options})

    assert resources["ConfigMap", "agent-reach-part-a"]["data"] == {"a.yaml": text}
    assert json.loads(resources["ConfigMap", "agent-reach-vars"]["data"]["vars.json"]) == {"X": text}
    written = ["--hide-unused", "--redis-replicas=2000000", "--vault-url=https://v?a=b c"]
    assert control_plane(resources)["args"][-3:] == written


def test_a_part_of_several_files_keeps_their_names():
    files = {"catalog": "include: [git-import.yaml]", "git-import": "agents: {no: {}}"}
    resources = rendered(CHART, PLAIN | {"catalog": {"parts": {"a": files}}})
    assert resources["ConfigMap", "agent-reach-part-a"]["data"] == {f"{name}.yaml": files[name] for name in files}


def test_each_risk_can_be_accepted_and_none_is_by_default():
    def accepted(values):
        arguments = control_plane(rendered(CHART, PLAIN | values))["args"]
        return [argument.partition("=")[2] for argument in arguments if argument.startswith("--accept-risk")]

    assert accepted({}) == []
    assert accepted({"acceptRisks": list(get_args(Risk))}) == list(get_args(Risk))


def test_cert_manager_fills_the_secret_that_the_pod_mounts():
    ca = Authority().pem.decode()

    resources = rendered(CHART, {"tls": {"issuerRef": {"name": "internal"}, "ca": ca}})

    certificate, given = resources["Certificate", "agent-reach"]["spec"], resources["ConfigMap", "agent-reach"]["data"]
    volumes = resources["Deployment", "agent-reach"]["spec"]["template"]["spec"]["volumes"]
    assert [volume["secret"]["secretName"] for volume in volumes if "secret" in volume] == [certificate["secretName"]]
    assert given["address"].partition(":")[0] in certificate["dnsNames"]
    assert given["ca.crt"] == ca


def test_the_monitors_find_the_service_and_the_agents():
    monitoring = {"operator": True, "dashboard": True, "labels": {"release": "prometheus"}}

    resources = rendered(CHART, PLAIN | {"monitoring": monitoring, "agents": {"namespaces": ["helpdesk"]}})

    monitor, service = resources["ServiceMonitor", "agent-reach"], resources["Service", "agent-reach"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert "helpdesk" in resources["PodMonitor", "agent-reach-sidecars"]["spec"]["namespaceSelector"]["matchNames"]
    assert resources["PrometheusRule", "agent-reach"]["spec"]["groups"][0]["rules"]
    dashboard = resources["ConfigMap", "agent-reach-dashboard"]
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert dashboard["data"]["agent-reach.json"] == (CHART / "files/dashboard.json").read_text()


def test_the_values_in_the_guide_render_what_it_describes():
    page = PAGES["docs/guide/deploying.md"]
    first, redundant = (yaml.safe_load(block.content) for block in page.blocks("yml"))  # `yaml` marks a catalog
    values = PLAIN | first | {"catalog": {"parts": {"helpdesk": page.blocks("yaml")[0].content}}}
    single, several = rendered(CHART, values=values), rendered(CHART, values=values | redundant)

    assert control_plane(single)["envFrom"] == [{"secretRef": {"name": "connectors"}}]
    assert {("Secret", "agent-reach-master-key"), ("StatefulSet", "agent-reach-redis")} <= set(single)
    assert several["Deployment", "agent-reach"]["spec"]["replicas"] == 2
    assert ("StatefulSet", "agent-reach-redis") not in several


def test_a_lone_replica_that_receives_webhooks_is_replaced_only_once_its_successor_is_ready():
    values = PLAIN | {"webhooks": {"enabled": True}, "networkPolicy": {"webhooksFrom": [{"podSelector": {}}]}}
    deployment = rendered(CHART, values)["Deployment", "agent-reach"]["spec"]
    pod = deployment["template"]["spec"]

    assert deployment["strategy"]["rollingUpdate"] == {"maxSurge": 1, "maxUnavailable": 0}
    (beside,) = pod["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert beside == {"topologyKey": "kubernetes.io/hostname", "labelSelector": deployment["selector"]}
    assert pod["containers"][0]["lifecycle"]["preStop"]
