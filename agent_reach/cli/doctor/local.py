"""What this machine and the catalog's files can tell."""

import importlib.util
import os
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from agent_reach.catalog.model import Catalog, ConnectorSpec
from agent_reach.cli.dev.store import find_server
from agent_reach.cli.doctor.findings import Finding
from agent_reach.core.policy.grants import GrantIndex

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


def check_store() -> Finding:
    if server := find_server():
        return Finding("ok", "redis", f"`reach dev` keeps its state with {server}.")
    return Finding("warn", "redis", "No redis-server 7+ is on PATH, so `reach dev` forgets limits when it stops.")


def check_agents(catalog: Catalog) -> Iterator[Finding]:
    if not catalog.agents:
        yield Finding("warn", "agents", "There is none, so nothing can be called. Add one under `agents:`.")
    for name, agent in catalog.agents.items():
        index = GrantIndex(agent)
        granted = [entry for key, entry in catalog.capabilities.items() if index.granting(key, catalog)]
        actions = sum(entry.is_action for entry in granted)
        detail = f"Capabilities granted: {len(granted)} of {len(catalog.capabilities)}. Actions among them: {actions}."
        yield Finding("ok" if granted else "warn", f"agent {name}", detail)


def check_secrets(catalog: Catalog) -> Iterator[Finding]:
    """As a `reach dev` that is started from this shell would find them."""
    used = {connector.credential for connector in catalog.connectors.values()}
    for name, credential in catalog.credentials.items():
        for source in filter(None, credential.sources.values() if name in used else ()):
            if source.env and not os.environ.get(source.env, "").strip():
                yield Finding("FAIL", f"credential {name}", f"{source.env} is not set. Export it for `reach dev`.")
            elif source.file and not os.access(source.file, os.R_OK):
                yield Finding("FAIL", f"credential {name}", f"{source.file} cannot be read.")
            elif not source.vault:
                yield Finding("ok", f"credential {name}", f"It is in {source.env or source.file}.")


def check_connectors(catalog: Catalog) -> Iterator[Finding]:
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
