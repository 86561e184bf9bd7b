"""Loopback addresses for the stack's servers: which are free, which belong to an agent, and whether one serves yet.

Whoever connects to a sidecar acts as its agent, and a client may keep an address for ever. So a port that one agent
has had is never given to another, in this run or a later one.
"""

import itertools
import socket
from collections.abc import Container
from pathlib import Path
from typing import Any, Literal

import grpc
import msgspec
from grpc_health.v1 import health_pb2, health_pb2_grpc

from agent_reach.common.defaults import SIDECAR_ADDRESS
from agent_reach.common.wire import CLIENT_OPTIONS

_TRIES = 100


def free_address(port: int = 0, taken: Container[str] = ()) -> str:
    """The first free address from `port` upwards that is not in `taken`. Port 0 means any."""
    candidates = (f"127.0.0.1:{number}" for number in itertools.count(port, 1 if port else 0))
    for candidate in itertools.islice((each for each in candidates if each not in taken), _TRIES):
        if (address := _if_free(candidate)) and address not in taken:
            return address
    raise OSError(f"None of the {_TRIES} ports from {port} up is free. Choose another.")


def _if_free(address: str) -> str | None:
    """The address, with a real port in place of 0."""
    host, _, port = address.rpartition(":")
    try:
        with socket.create_server((host, int(port))) as probe:
            return f"{host}:{probe.getsockname()[1]}"
    except (OSError, OverflowError, ValueError):
        return None


class Owner(msgspec.Struct, frozen=True):
    agent: str
    protocol: Literal["grpc", "mcp"]
    first_port: int  # where the search began, so that a changed `--port` moves the agent


class AgentPorts:
    """Every address that an agent has had, oldest first, kept in a file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.owners = msgspec.json.decode(path.read_bytes(), type=dict[str, Owner]) if path.exists() else {}
        except msgspec.DecodeError as error:
            raise ValueError(f"{path} is damaged: {error}. Delete it, and agents get their ports afresh.") from None

    def addresses_of(self, owner: Owner) -> list[str]:
        """The usual one, and then the spares that were taken while it was busy."""
        return [address for address, each in self.owners.items() if each == owner]

    def assign(self, owner: Owner) -> str:
        """The owner's first address that is free, or else a new one, which is on disk before anything listens on it."""
        if kept := next(filter(_if_free, self.addresses_of(owner)), None):
            return kept
        others = {
            at for at, each in self.owners.items() if (each.agent, each.protocol) != (owner.agent, owner.protocol)
        }
        address = free_address(owner.first_port, taken=others)
        self.owners[address] = owner
        draft = self.path.with_suffix(".new")
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(self.owners)) + b"\n")
        draft.replace(self.path)
        return address

    def note_on_default(self, serving: list[str]) -> str | None:
        """Says so if `Client()` would reach none of the `serving` sidecars, unless the user chose other ports."""
        default_port = int(SIDECAR_ADDRESS.rpartition(":")[2])
        if SIDECAR_ADDRESS in serving or all(self.owners[at].first_port != default_port for at in serving):
            return None
        owner = self.owners.get(SIDECAR_ADDRESS)
        why = (
            f"is reserved for {owner.agent}" if owner else "another program had when this folder's ports were assigned"
        )
        return (
            f"Client() connects to {SIDECAR_ADDRESS} by default, which {why}. Set REACH_SIDECAR to your agent's "
            f"address, or stop `reach dev` and delete {self.path} to assign ports afresh."
        )

    def oldest_first(self, sidecars: dict[str, str]) -> dict[str, str]:
        """Addresses by agent, in an order that no edit of the catalog changes."""
        return {each.agent: sidecars[each.agent] for each in self.owners.values() if each.agent in sidecars}


def is_serving(address: str) -> bool:
    try:
        with grpc.insecure_channel(address, CLIENT_OPTIONS) as channel:
            health: Any = health_pb2_grpc.HealthStub(channel)
            reply = health.Check(health_pb2.HealthCheckRequest(), timeout=5)
    except grpc.RpcError:
        return False
    return bool(reply.status == health_pb2.HealthCheckResponse.SERVING)
