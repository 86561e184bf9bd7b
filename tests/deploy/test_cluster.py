"""The charts against a real API server, and their pods as local processes."""

import asyncio
import base64
import re
import socket
import ssl
import time
from types import SimpleNamespace
from urllib.parse import quote

import grpc
import httpx
import mcp
import pytest
import yaml
from redis.asyncio import Redis

from agent_reach import Client
from agent_reach.cli.importers.openapi.importer import Filters, import_openapi
from agent_reach.cli.manifests.manifests import inject
from agent_reach.cli.manifests.sidecar import Sidecar
from agent_reach.common.wire import bearer
from agent_reach.v1.fleet_pb2_grpc import FleetStub
from control_plane.features.access.service_accounts import ApiServer, ServiceAccounts
from tests.support.certificates import Authority
from tests.support.kubelet import Pod
from tests.support.kubernetes import CHART, Kubernetes, example_chart
from tests.support.processes import eventually, free_port
from tests.support.redis_server import RedisServer
from tests.support.releases import (
    AGENTS,
    CREDENTIALS,
    HOME,
    SIDECAR,
    agent_pod,
    operate,
    release,
    start_control_plane,
    start_redis,
    started,
)
from tests.support.servers import PASSWORD, USER, running_postgresql
from tests.support.stack import Stack

CATALOG = """
credentials: {tickets: {bearer: {env: TICKETS_TOKEN}}}
connectors: {tickets: {http: {base_url: "${TICKETS}"}, credential: tickets}}
capabilities:
  tickets.get:
    kind: query
    connector: tickets
    description: Read a ticket.
    input: {type: object, properties: {id: {type: integer}}}
    request: {path: "/tickets/{id}"}
    rate_limit: 1000/min
agents:
  support: {service_accounts: [helpdesk/support], allow: [{capability: tickets.get}]}
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Kubernetes(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_namespace(HOME)
        cluster.add_namespace(AGENTS)
        yield cluster


@pytest.fixture(scope="module")
def installed(cluster, upstream):
    cluster.create(HOME, "secrets", "connectors", stringData={"tickets": "the tickets secret"})
    secret = {"secretKeyRef": {"name": "connectors", "key": "tickets"}}
    values = {
        "agents": {"namespaces": [AGENTS]},
        "catalog": {"parts": {"helpdesk": CATALOG}, "vars": {"TICKETS": upstream.url}},
        "env": [{"name": "TICKETS_TOKEN", "valueFrom": secret}],
        "options": {"embedding-model": "none", "kubernetes-recheck": "200ms"},
    }
    release(cluster, "install", "agent-reach", CHART, values=values)
    release(cluster, "install", "support", example_chart(cluster.folder), namespace=AGENTS)

    services = {"6379": free_port(), "7410": free_port()}
    redis = Pod(cluster, HOME, "statefulsets/agent-reach-redis", services)
    start_redis(redis)
    pod = Pod(cluster, HOME, "deployments/agent-reach", services)
    start_control_plane(pod).wait_until_ready()
    return SimpleNamespace(values=values, services=services, redis=redis, control_plane=pod)


@pytest.fixture(scope="module")
def agent(cluster, installed):
    pod = agent_pod(cluster, installed)
    with Client(started(pod).address) as client:
        yield SimpleNamespace(pod=pod, client=client, address=f"127.0.0.1:{pod.ports['7400']}")


def test_the_example_agent_makes_a_call_with_no_secret_of_its_own(agent, upstream):
    process = agent.pod.start("agent", 0, REACH_SIDECAR=agent.address)

    eventually(lambda: "/tickets/1" in process.log, "the agent's call")

    assert upstream.requests("/tickets/1")[0].headers["authorization"] == "Bearer the tickets secret"
    assert not {"volumeMounts", "env"} & agent.pod.containers["agent"].keys()


def test_the_certificate_is_good_for_the_address_that_agents_are_given(cluster, installed):
    given = cluster.get(AGENTS, "configmaps/agent-reach")["data"]
    trust = ssl.create_default_context(cadata=given["ca.crt"])
    trust.set_alpn_protocols(["h2"])
    with socket.create_connection(("127.0.0.1", installed.services["7410"])) as connection:
        trust.wrap_socket(connection, server_hostname=given["address"].partition(":")[0]).close()
    assert given["address"] == "agent-reach.agent-reach.svc:7410"


def test_the_bundled_redis_needs_its_password_and_keeps_every_write(installed):
    def ask(*command, **env):
        return installed.redis.exec("redis", "redis-cli", "-p", "6379", *command, **env).stdout.split()

    assert ask("config", "get", "appendfsync") == ["appendfsync", "always"]
    assert ask("config", "get", "appendonly") == ["appendonly", "yes"]
    assert "NOAUTH" in ask("ping", REDISCLI_AUTH="")


def test_a_backup_of_redis_is_restored_as_the_manual_says(cluster, installed, agent):
    restored = Pod(cluster, HOME, "statefulsets/agent-reach-redis", {})
    assert installed.redis.exec("redis", "redis-cli", "-p", "6379", "--rdb", "/data/backup.rdb").returncode == 0
    installed.redis.path("redis", "/data/backup.rdb").rename(restored.path("redis", "/data/appendonly.aof"))

    start_redis(restored)

    assert restored.exec("redis", "redis-cli", "-p", "6379", "exists", "reach:{vault}:keys").stdout == "1\n"


@pytest.mark.parametrize(
    ("account", "audience", "reason"),
    [
        ("support", "another-audience", "does not accept the token for the audience agent-reach"),
        ("support", None, "does not accept the token for the audience agent-reach"),
        ("default", "agent-reach", "No agent lists the service account helpdesk/default"),
    ],
)
def test_a_wrong_audience_or_another_account_is_refused(cluster, installed, account, audience, reason):
    pod = agent_pod(cluster, installed, serviceAccountName=account)
    pod.path(SIDECAR, "/var/run/agent-reach/token").write_text(cluster.token(AGENTS, account, audience, pod.name))

    sidecar = pod.start(SIDECAR, 7400)

    eventually(lambda: reason in sidecar.log, "the refusal")
    assert not pod.probe(SIDECAR, "startupProbe")
    assert pod.probe(SIDECAR, "livenessProbe")
    with Client(sidecar.address) as client:
        assert client.call("tickets.get", {"id": 2}).error.code == "NOT_ALLOWED"
    sidecar.kill()
    assert not pod.probe(SIDECAR, "livenessProbe")


def test_a_refused_token_is_not_sent_to_the_api_server_at_each_try(cluster, installed):
    def reviews():
        metrics = cluster.http.get("/metrics").text
        return sum(map(int, re.findall(r'\napiserver_request_total.*"tokenreviews".* (\d+)', metrics)))

    async def tries():
        accounts = ServiceAccounts(server, None, Redis(), None, None)  # a refusal never connects to Redis
        async with accounts.http:
            for _ in range(200):
                with pytest.raises(ValueError, match="does not accept"):
                    await accounts.identify(token)

    credentials = installed.control_plane.path("control-plane", CREDENTIALS)
    server = ApiServer(cluster.url, credentials, "x")
    token, before = cluster.token(AGENTS, "support"), reviews()

    asyncio.run(tries())

    assert 0 < reviews() - before < 100  # the running replica's reviews count too


def test_an_upgrade_and_a_rollback_keep_the_secrets_and_reload_the_catalog(cluster, installed, agent):
    def lasting():
        names = [f"secrets/agent-reach-{name}" for name in ("master-key", "redis", "tls")]
        data = [cluster.get(HOME, name)["data"] for name in names]
        ca = cluster.get(AGENTS, "configmaps/agent-reach")["data"]
        return data, ca, cluster.get(HOME, "deployments/agent-reach")["spec"]["template"]

    def serves(path):
        installed.control_plane.sync()
        eventually(lambda: agent.client.call("tickets.get", {"id": 3}).data["path"] == path, "the catalog")

    before = lasting()
    catalog = installed.values["catalog"] | {"parts": {"helpdesk": CATALOG.replace("/tickets/", "/v2/")}}

    release(cluster, "upgrade", "agent-reach", CHART, values=installed.values | {"catalog": catalog})
    assert lasting() == before
    serves("/v2/3")

    release(cluster, "rollback", "agent-reach", 1)
    assert lasting() == before
    serves("/tickets/3")


def test_a_new_name_gets_a_new_certificate_from_the_same_ca_and_a_reinstall_keeps_the_key(cluster):
    cluster.add_namespace("second")
    release(cluster, "install", "b", CHART, namespace="second")
    key, tls = (cluster.get("second", f"secrets/b-agent-reach-{name}")["data"] for name in ("master-key", "tls"))

    release(cluster, "uninstall", "b", namespace="second")
    release(cluster, "install", "b", CHART, namespace="second", values={"tls": {"extraNames": ["reach.example.com"]}})

    assert cluster.get("second", "secrets/b-agent-reach-master-key")["data"] == key
    renewed = cluster.get("second", "secrets/b-agent-reach-tls")["data"]
    assert renewed["ca.crt"] == tls["ca.crt"]
    assert b"reach.example.com" in ssl.PEM_cert_to_DER_cert(base64.b64decode(renewed["tls.crt"]).decode())


@pytest.mark.long
def test_two_replicas_run_on_existing_secrets_with_every_listener(cluster, tmp_path):
    cluster.add_namespace("third")
    redis = RedisServer(tmp_path)
    cluster.callback(redis.kill)
    postgresql = cluster.enter_context(running_postgresql())
    held = {path.name: path.read_text() for path in Authority().issue(tmp_path / "tls").iterdir()}
    held["uri"] = postgresql.url.replace("//", f"//{USER}:{quote(PASSWORD, safe='')}@")
    cluster.create("third", "secrets", "mine", stringData=held | {"master-key": "k" * 32})
    mine = {"existingSecret": "mine"}
    values = {"replicas": 2, "masterKey": mine, "tls": mine, "audit": {"postgresql": mine, "retention": "90d"}}
    values |= {"redis": {"url": redis.start().url}, "options": {"embedding-model": "none"}}
    values |= {"acceptRisks": ["volatile-redis"]}
    values |= {"console": {"enabled": True}, "webhooks": {"enabled": True}, "portal": {"url": "https://127.0.0.1:7440"}}
    values |= {"networkPolicy": {"webhooksFrom": [{"podSelector": {}}], "portalFrom": [{"podSelector": {}}]}}
    values |= {"catalog": {"parts": {"a": "agents: {support: {service_accounts: [third/support]}}"}}}
    release(cluster, "install", "agent-reach", CHART, namespace="third", values=values)
    sidecar = {"agent-reach-sidecar": {"mcp": True, "metrics": True}}
    release(cluster, "install", "support", example_chart(tmp_path), namespace="third", values=sidecar)

    first, second = (Pod(cluster, "third", "deployments/agent-reach", {}) for _ in range(2))
    replicas = [start_control_plane(first), start_control_plane(second)]
    agent = Pod(cluster, "third", "deployments/support", {"7410": replicas[0].wait_until_ready().port})
    with Client(started(agent).address) as client:
        client.call("not.granted")

    replicas[1].wait_until_ready()
    eventually(lambda: "not.granted" in operate(second, "audit", "--json"), "the other replica's record")
    trust = ssl.create_default_context(cadata=held["ca.crt"])
    with httpx.Client(verify=trust, trust_env=False) as http:
        assert http.get(f"https://127.0.0.1:{first.ports['7430']}/sign-in").is_success
        assert "This link has expired" in http.get(f"https://127.0.0.1:{first.ports['7440']}/link/unknown").text
        assert http.post(f"https://127.0.0.1:{first.ports['7411']}/hooks/unknown").status_code == 404
        assert "reach_redis_up" in http.get(f"http://127.0.0.1:{first.ports['9464']}/metrics").text
        assert "reach_snapshot_version" in http.get(f"http://127.0.0.1:{agent.ports['7464']}/metrics").text

    async def tools():
        async with mcp.Client(f"http://127.0.0.1:{agent.ports['7450']}/mcp") as client:
            return (await client.list_tools()).tools

    assert asyncio.run(tools())


def test_an_injected_pod_is_restricted_and_the_server_would_warn_of_one_that_is_not(cluster, installed):
    def warnings(deployment):
        path = f"/apis/apps/v1/namespaces/{AGENTS}/deployments?dryRun=All&fieldValidation=Strict"
        return cluster.http.post(path, json=deployment).raise_for_status().headers.get("warning", "")

    plain = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "plain"}}
    plain["spec"] = cluster.get(AGENTS, "deployments/support")["spec"]
    pod = plain["spec"]["template"]["spec"]
    del pod["initContainers"], pod["volumes"]

    assert warnings(yaml.safe_load(inject(yaml.safe_dump(plain).encode(), Sidecar(mcp=True, metrics=True)))) == ""
    del pod["containers"][0]["securityContext"]
    assert "PodSecurity" in warnings(plain)


def test_a_revoked_agents_pod_stays_out_with_a_new_token_and_a_new_pod_gets_in(cluster, installed):
    def watch(pod):
        """Why a sidecar with a token that the kubelet has just renewed is refused, if it is."""
        token = cluster.token(AGENTS, "revoked", "agent-reach", pod.name)
        ca = cluster.get(AGENTS, "configmaps/agent-reach")["data"]["ca.crt"].encode()
        with grpc.secure_channel(
            f"127.0.0.1:{installed.services['7410']}", grpc.ssl_channel_credentials(ca)
        ) as channel:
            try:
                next(FleetStub(channel).Watch(iter(()), metadata=bearer(token)))
            except grpc.RpcError as error:
                return error.details()

    cluster.create(AGENTS, "serviceaccounts", "revoked")
    part = installed.control_plane.path("control-plane", "/tmp/revoked.yaml")
    part.write_text("agents: {revoked: {service_accounts: [helpdesk/revoked]}}")
    operate(installed.control_plane, "apply", "/tmp/revoked.yaml", "--part", "revoked")
    pod = agent_pod(cluster, installed, serviceAccountName="revoked")
    assert watch(pod) is None

    operate(installed.control_plane, "revoke-token", "--agent", "revoked")
    next_second = int(time.time()) + 1  # a token's time of issue is in whole seconds
    eventually(lambda: time.time() > next_second)

    assert "revoked" in (watch(pod) or "")
    assert watch(agent_pod(cluster, installed, serviceAccountName="revoked")) is None


@pytest.mark.long  # the API server remembers a token for 10 s
def test_a_deleted_pods_token_stops_working_and_a_rotated_one_takes_over(cluster, installed):
    pod, successor = agent_pod(cluster, installed), agent_pod(cluster, installed)
    token = "/var/run/agent-reach/token"
    with Client(started(pod).address) as client:
        cluster.send("DELETE", AGENTS, f"pods/{pod.name}")
        eventually(lambda: (error := client.call("tickets.get", {"id": 4}).error) and error.code == "NOT_ALLOWED")

        pod.path(SIDECAR, token).write_text(successor.path(SIDECAR, token).read_text())

        eventually(lambda: client.call("tickets.get", {"id": 4}).ok, "the new token")


@pytest.mark.long
def test_a_sidecar_keeps_serving_while_the_api_server_is_away(cluster, installed, agent):
    cluster.server.kill()
    try:
        log = installed.control_plane.folder / "control-plane.log"
        eventually(lambda: "Tokens cannot be checked again" in log.read_text(), "a failed review")
        assert agent.client.call("tickets.get", {"id": 5}).ok
    finally:
        cluster.server.start()


@pytest.mark.parametrize("source", ["/openapi/v3/api/v1", pytest.param("/openapi/v2", marks=pytest.mark.long)])
def test_the_api_server_is_patched_through_an_import_of_its_own_document(cluster, tmp_path, source):
    (document := tmp_path / "kubernetes.json").write_bytes(cluster.http.get(source).content)
    filters = Filters(paths=["/api/v1/namespaces/{namespace}/configmaps"])
    draft = import_openapi(str(document), "kube", base_url=cluster.url, filters=filters)
    catalog = {
        "credentials": {"kube": {"bearer": {"env": "KUBE_TOKEN"}}},
        "connectors": {
            "kube": {
                "http": {"base_url": cluster.url, "tls": {"ca_file": str(cluster.tls / "ca.crt")}},
                "credential": "kube",
            }
        },
        "capabilities": draft.capabilities,
        "agents": {"operator": {"allow": [{"connector": "kube", "actions": True}]}},
    }
    at = {"namespace": AGENTS, "name": f"patched-{len(source)}"}
    with Stack(tmp_path, env={"KUBE_TOKEN": cluster.admin_token}) as stack:
        stack.apply(catalog)
        client = stack.client("operator")

        def call(verb, params):
            return client.call(f"kube.{verb}CoreV1NamespacedConfigMap", params, full=True).unwrap()

        call("create", {"namespace": AGENTS, "metadata": {"name": at["name"]}, "data": {"a": "1", "b": "2"}})
        call("patch", at | {"body": {"data": {"b": None, "c": "3"}}})
        assert (
            cluster.get(AGENTS, f"configmaps/{at['name']}")["data"] == call("read", at)["data"] == {"a": "1", "c": "3"}
        )
        assert call("delete", at)["status"] == "Success"
