"""The doctor's checks: of this machine and the catalog's files, and of a running control plane and sidecar."""

import importlib.util
import os
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import grpc

from agent_reach import Client, ReachError
from agent_reach.catalog.model import Agent, Capability, Catalog, ConnectorSpec
from agent_reach.cli.dev.store import find_server
from agent_reach.common.problems import CatalogError
from agent_reach.core.policy.grants import GrantIndex
from agent_reach.v1.credentials_pb2 import CredentialState, ListCredentialsRequest
from agent_reach.v1.credentials_pb2_grpc import CredentialsStub
from agent_reach.v1.fleet_pb2 import GetStatusRequest
from agent_reach.v1.fleet_pb2_grpc import FleetStub
from agent_reach.validation.files import CatalogFiles

CONNECT_SECONDS = 3
_EXTRAS = {
    "postgresql": "psycopg",
    "mysql": "asyncmy",
    "nats": "nats",
    "websocket": "websockets",
    "mcp": "mcp",
    "a2a": "a2a",
}
_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "postgresql": 5432, "mysql": 3306, "nats": 4222}

ANSWER_SECONDS = 15


class Finding(NamedTuple):
    """One line of the doctor's report."""

    verdict: Literal["ok", "note", "warn", "FAIL"]
    check: str
    detail: str


def check_files(path: Path, variables: Path | None, live: bool) -> Iterator[Finding]:
    """What this machine and the catalog's files can tell."""
    try:
        catalog = CatalogFiles(path, variables=variables).validated()
    except CatalogError as error:
        yield from (Finding("FAIL", "catalog", str(problem)) for problem in error.problems)
        return
    yield Finding("ok", "catalog", f"{path} is valid.")
    yield from _check_agents(catalog)
    yield from _check_connectors(catalog)
    if not live:  # a control plane has its own environment, and answers for it
        yield from _check_secrets(catalog)
        yield _check_store()


def _check_store() -> Finding:
    if server := find_server():
        return Finding("ok", "redis", f"`reach dev` keeps its state with {server}.")
    return Finding("warn", "redis", "No redis-server 7+ is on PATH, so `reach dev` forgets limits when it stops.")


def _check_agents(catalog: Catalog) -> Iterator[Finding]:
    if not catalog.agents:
        yield Finding("warn", "agents", "There is none, so nothing can be called. Add one under `agents:`.")
    for name, agent in catalog.agents.items():
        index = GrantIndex(agent)
        granted = {key: entry for key, entry in catalog.capabilities.items() if index.granting(key, catalog)}
        actions = sum(entry.is_action for entry in granted.values())
        detail = f"Capabilities granted: {len(granted)} of {len(catalog.capabilities)}. Actions among them: {actions}."
        yield Finding("ok" if granted else "warn", f"agent {name}", detail)
        yield from _check_exposure(name, agent, granted)


def _check_exposure(name: str, agent: Agent, granted: dict[str, Capability]) -> Iterator[Finding]:
    """Whether text that the agent reads could steer what it does."""
    reads = [key for key, entry in granted.items() if entry.result.trusted is not True]
    acts = [key for key, entry in granted.items() if entry.is_action or entry.guarded is not None]
    if not (reads and acts):
        return
    if not agent.after_untrusted:
        read = min(reads, key=acts.__contains__)
        risk = f"It can read untrusted content, as from {read}, and then call {acts[0]} unasked."
        yield Finding("warn", f"agent {name}", f"{risk} Give it `after_untrusted: approve`.")
    elif not any(entry.result.private for entry in granted.values()):
        risk = "None of its results is `private`, so it can post whatever it reads to a place that the user named."
        yield Finding("note", f"agent {name}", risk)


def _check_secrets(catalog: Catalog) -> Iterator[Finding]:
    """Looks for secrets where a `reach dev` that is started from this shell would."""
    used = {connector.credential for connector in catalog.connectors.values()}
    for name, credential in catalog.credentials.items():
        for source in filter(None, credential.sources.values() if name in used else ()):
            if source.env and not os.environ.get(source.env, "").strip():
                yield Finding("FAIL", f"credential {name}", f"{source.env} is not set. Export it for `reach dev`.")
            elif source.file and not os.access(source.file, os.R_OK):
                yield Finding("FAIL", f"credential {name}", f"{source.file} cannot be read.")
            elif not source.vault:
                untried = "Run `reach doctor` beside `reach dev` to try it on its upstream."
                yield Finding("note", f"credential {name}", f"It is in {source.env or source.file}. {untried}")


def _check_connectors(catalog: Catalog) -> Iterator[Finding]:
    with ThreadPoolExecutor(32) as threads:
        yield from filter(None, threads.map(_check_connector, catalog.connectors, catalog.connectors.values()))


def _check_connector(name: str, spec: ConnectorSpec) -> Finding | None:
    check, settings = f"connector {name}", spec.settings
    extra = getattr(settings, "dialect", spec.kind)
    if extra in _EXTRAS and not importlib.util.find_spec(_EXTRAS[extra]):
        return Finding("FAIL", check, f"It needs the {extra!r} extra. Install Agent-Reach as '.[{extra}]'.")
    address = next(filter(None, (getattr(settings, key, None) for key in ("proxy", "base_url", "url"))), "")
    url = urlsplit(address if isinstance(address, str) else address[0])  # the first server of a NATS cluster
    if path := (url.path[1:] if extra == "sqlite" else getattr(settings, "root", None)):
        exists = Path(path).exists()
        return Finding("ok" if exists else "FAIL", check, f"{path} {'exists' if exists else 'does not exist'}.")
    try:
        host, port = url.hostname, url.port or _PORTS.get(url.scheme)
    except ValueError:  # such as several hosts, which PostgreSQL allows
        return None
    if not (host and port):
        return None
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except OSError as error:
        return Finding("FAIL", check, f"This machine cannot connect to {host}:{port}: {error.strerror or error}.")
    return Finding("ok", check, f"{host}:{port} takes connections.")


def check_control_plane(channel: grpc.Channel) -> Iterator[Finding]:
    try:
        status = FleetStub(channel).GetStatus(GetStatusRequest(), timeout=ANSWER_SECONDS)
        credentials = CredentialsStub(channel).List(ListCredentialsRequest(with_trials=True), timeout=ANSWER_SECONDS)
    except grpc.RpcError as error:
        yield Finding("FAIL", "control plane", str(error.details()))
        return
    if not status.version:
        yield Finding("FAIL", "control plane", "No catalog was applied yet. Run `reach apply`.")
    else:
        yield Finding("ok", "control plane", f"It has catalog version {status.version}.")
    for problem in status.problems:
        yield Finding("FAIL", "control plane", problem)
    for note in status.notes:
        yield Finding("note", "control plane", note)
    for state in credentials.credentials:
        yield from () if state.unused else _check_credential(state)
    current = sum(sidecar.version == status.version for sidecar in status.sidecars)
    detail = f"Connected: {len(status.sidecars)}. With the current catalog: {current}."
    yield Finding("ok" if 0 < current == len(status.sidecars) else "warn", "sidecars", detail)
    for name, why in sorted({item for sidecar in status.sidecars for item in sidecar.disabled.items()}):
        yield Finding("FAIL", f"capability {name}", f"It is disabled: {why}")


def _check_credential(state: CredentialState) -> Iterator[Finding]:
    """It is ok only once an upstream has taken it."""
    check, source = f"credential {state.name}", f"It is from {state.source}."
    fix = "Check the secret, and any word that the API wants before it."
    if state.problem:
        yield Finding("FAIL", check, state.problem)
    verdicts = {trial.verdict for trial in state.trials}
    if state.refused_at and "refused" not in verdicts:
        detail = f"An upstream refused a call that had it, at {state.refused_at}. {source} {fix}"
        yield Finding("warn" if "accepted" in verdicts else "FAIL", check, detail)
    for trial in state.trials:
        match trial.verdict:
            case "accepted":
                yield Finding("ok", check, f"{trial.connector} takes it: {trial.detail}. {source}")
            case "refused":
                yield Finding("FAIL", check, f"{trial.connector} refuses it: {trial.detail}. {source} {fix}")
            case "unclear":
                yield Finding("warn", check, f"{trial.connector} may not take it: {trial.detail}. {source}")
            case _:
                yield Finding("note", check, f"It was not tried on {trial.connector}: {trial.detail}. {source}")


def check_sidecar(address: str) -> Finding:
    try:
        with Client(address) as client:
            count = client.capabilities(at_most=1).count
    except ReachError as failed:
        return Finding("FAIL", "sidecar", failed.error.message)
    return Finding("ok" if count else "warn", "sidecar", f"It answers at {address}. Capabilities: {count}.")
