"""The sidecar's container and volumes. The library chart renders the same, and a test compares the two."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from agent_reach.common.defaults import SIDECAR_ADDRESS
from agent_reach.common.exact_json import JsonObject

_IDENTITY = "/var/run/agent-reach"
_USER = 10001
_METRICS_PORT = 7464
_METRICS_ENV = {
    "OTEL_METRICS_EXPORTER": "prometheus",
    "OTEL_EXPORTER_PROMETHEUS_HOST": "0.0.0.0",
    "OTEL_EXPORTER_PROMETHEUS_PORT": str(_METRICS_PORT),
}


@dataclass(frozen=True)
class Sidecar:
    image: str = "agent-reach:0.1.0"
    config_map: str = "agent-reach"
    audience: str = "agent-reach"
    plaintext: bool = False
    mcp: bool = False
    metrics: bool = False
    env: Mapping[str, str] = field(default_factory=dict)

    def container(self) -> JsonObject:
        env = {**(_METRICS_ENV if self.metrics else {}), **self.env}
        address = {"configMapKeyRef": {"name": self.config_map, "key": "address"}}
        return {
            "name": "agent-reach",
            "image": self.image,
            "restartPolicy": "Always",
            "command": ["reach-sidecar"],
            "args": [
                f"--listen={SIDECAR_ADDRESS}",
                f"--token-file={_IDENTITY}/token",
                "--state-dir=/tmp/agent-reach",
                "--log-format=json",
                "--allow-plaintext" if self.plaintext else f"--control-plane-ca={_IDENTITY}/ca.crt",
                *(["--mcp-listen=127.0.0.1:7450"] if self.mcp else []),
            ],
            "env": [
                {"name": "REACH_CONTROL_PLANE", "valueFrom": address},
                *({"name": name, "value": env[name]} for name in sorted(env)),
            ],
            **({"ports": [{"name": "reach-metrics", "containerPort": _METRICS_PORT}]} if self.metrics else {}),
            "startupProbe": _probe("ready", period=1) | {"failureThreshold": 300},
            "livenessProbe": _probe("alive", period=30),
            "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _USER,
                "runAsGroup": _USER,
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "volumeMounts": [
                {"name": "agent-reach-identity", "mountPath": _IDENTITY, "readOnly": True},
                {"name": "agent-reach-tmp", "mountPath": "/tmp"},
            ],
        }

    def volumes(self) -> list[JsonObject]:
        token = {"audience": self.audience, "expirationSeconds": 3600, "path": "token"}
        sources = [{"serviceAccountToken": token}, {"configMap": {"name": self.config_map}}]
        return [
            {"name": "agent-reach-identity", "projected": {"sources": sources}},
            {"name": "agent-reach-tmp", "emptyDir": {}},
        ]


def _probe(question: str, period: int) -> JsonObject:
    command = ["python", "-m", "sidecar.probe", question, SIDECAR_ADDRESS]
    return {"exec": {"command": command}, "periodSeconds": period, "timeoutSeconds": 10}
