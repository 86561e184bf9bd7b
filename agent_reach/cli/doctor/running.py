"""What a running control plane and sidecar can tell."""

from collections.abc import Iterator

import grpc

from agent_reach import Client, ReachError
from agent_reach.cli.doctor.findings import Finding
from agent_reach.v1.credentials_pb2 import ListCredentialsRequest
from agent_reach.v1.credentials_pb2_grpc import CredentialsStub
from agent_reach.v1.fleet_pb2 import GetStatusRequest
from agent_reach.v1.fleet_pb2_grpc import FleetStub

ANSWER_SECONDS = 10


def check_control_plane(channel: grpc.Channel) -> Iterator[Finding]:
    try:
        status = FleetStub(channel).GetStatus(GetStatusRequest(), timeout=ANSWER_SECONDS)
        credentials = CredentialsStub(channel).List(ListCredentialsRequest(), timeout=ANSWER_SECONDS).credentials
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
    for state in credentials:
        yield Finding("FAIL" if state.problem else "ok", f"credential {state.name}", state.problem or state.source)
    current = sum(sidecar.version == status.version for sidecar in status.sidecars)
    detail = f"Connected: {len(status.sidecars)}. With the current catalog: {current}."
    yield Finding("ok" if 0 < current == len(status.sidecars) else "warn", "sidecars", detail)
    for name, why in sorted({item for sidecar in status.sidecars for item in sidecar.disabled.items()}):
        yield Finding("FAIL", f"capability {name}", f"It is disabled: {why}")


def check_sidecar(address: str) -> Finding:
    try:
        with Client(address) as client:
            count = client.capabilities(at_most=1).count
    except ReachError as failed:
        return Finding("FAIL", "sidecar", failed.error.message)
    return Finding("ok" if count else "warn", "sidecar", f"It answers at {address}. Capabilities: {count}.")
