"""A real kube-apiserver and etcd on loopback, and Helm. No controller or kubelet runs."""

import json
import os
import secrets
import shutil
import ssl
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import yaml

from tests.support.certificates import Authority
from tests.support.grpc_servers import running_etcd
from tests.support.processes import PATIENCE, Process, eventually, free_port
from tests.support.tools import tool

CHARTS = Path(__file__).parents[2] / "deploy/helm"
CHART = CHARTS / "agent-reach"


def helm(*arguments, values=None, kubeconfig=os.devnull, check=True):
    command = [tool("helm"), *map(str, arguments), *(["--values", "-"] if values else [])]
    env = {name: value for name, value in os.environ.items() if not name.startswith(("HELM_", "KUBERNETES_"))}
    env |= {"KUBECONFIG": str(kubeconfig)}
    done = subprocess.run(command, input=json.dumps(values), env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert not check or done.returncode == 0, done.stderr
    return done


def rendered(chart, values=None):
    """What a chart renders with no cluster, by kind and name."""
    documents = yaml.safe_load_all(helm("template", chart.name, chart, values=values).stdout)
    return {(each["kind"], each["metadata"]["name"]): each for each in documents if each}


def example_chart(folder):
    """A copy with its dependency in place."""
    chart = shutil.copytree(CHARTS / "example-agent", folder / "example-agent", ignore=shutil.ignore_patterns("charts"))
    shutil.copytree(CHARTS / "agent-reach-sidecar", chart / "charts/agent-reach-sidecar")
    return chart


class Kubernetes(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.tls = Authority().issue(folder / "kubernetes-tls")
        self.admin_token = secrets.token_hex(16)
        self.kubeconfig = folder / "kubeconfig"

    def __enter__(self):
        try:
            self.server = self._start_api_server(self.enter_context(running_etcd(self.folder)))
            self.url = f"https://{self.server.address}"
            trust = ssl.create_default_context(cafile=self.tls / "ca.crt")
            admin = {"Authorization": f"Bearer {self.admin_token}"}
            self.http = httpx.Client(base_url=self.url, verify=trust, headers=admin, timeout=PATIENCE, trust_env=False)
            self.enter_context(self.http)
            self._write_kubeconfig()
            eventually(lambda: self.http.get("/readyz").is_success, "the API server")
        except BaseException:
            self.close()
            raise
        return self

    def helm(self, *arguments, **options):
        return helm(*arguments, kubeconfig=self.kubeconfig, **options)

    def get(self, namespace, path):
        """`path` is such as `secrets/NAME`."""
        return self.send("GET", namespace, path)

    def send(self, method, namespace, path, body=None):
        group = "apis/apps" if path.startswith(("deployments", "statefulsets")) else "api"
        reply = self.http.request(method, f"/{group}/v1/namespaces/{namespace}/{path}", json=body)
        assert reply.is_success, reply.text
        return reply.json()

    def create(self, namespace, plural, name, **fields):
        return self.send("POST", namespace, plural, {"metadata": {"name": name}, **fields})

    def add_namespace(self, name):
        """Under Pod Security "restricted", and with what the controllers would put in it."""
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.http.post("/api/v1/namespaces", json={"metadata": {"name": name, "labels": labels}}).raise_for_status()
        self.create(name, "serviceaccounts", "default")
        self.create(name, "configmaps", "kube-root-ca.crt", data={"ca.crt": (self.tls / "ca.crt").read_text()})

    def token(self, namespace, account, audience=None, pod=None):
        spec = {"audiences": [audience] if audience else []}
        if pod:
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": pod}
        return self.send("POST", namespace, f"serviceaccounts/{account}/token", {"spec": spec})["status"]["token"]

    def _start_api_server(self, etcd):
        port, key = free_port(), self.tls / "tls.key"
        (self.folder / "tokens.csv").write_text(f"{self.admin_token},admin,admin,system:masters\n")
        options = {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.0.0.0/24",
            "tls-cert-file": self.tls / "tls.crt",
            "tls-private-key-file": key,
            "token-auth-file": self.folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": f"https://127.0.0.1:{port}",
            "service-account-key-file": self.tls / "tls.crt",
            "service-account-signing-key-file": key,
        }
        return self._start("kube-apiserver", port, options)

    def _start(self, program, port, options):
        command = [tool(program), *(f"--{name}={value}" for name, value in options.items())]
        process = Process(command, self.folder / f"{program}.log", port)
        self.callback(process.kill)
        return process.start()

    def _write_kubeconfig(self):
        cluster = {"server": self.url, "certificate-authority": str(self.tls / "ca.crt")}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.admin_token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))
