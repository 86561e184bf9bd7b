"""Loopback addresses for the stack's servers, and whether one serves yet."""

import socket
from collections.abc import Container
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from agent_reach.common.wire import CLIENT_OPTIONS

_TRIES = 100


def free_address(port: int = 0, taken: Container[str] = ()) -> str:
    """The first free address from `port` upwards that is not in `taken`. Port 0 means any."""
    for offset in range(_TRIES):
        try:
            with socket.create_server(("127.0.0.1", port and port + offset)) as probe:
                address = f"127.0.0.1:{probe.getsockname()[1]}"
        except (OSError, OverflowError):
            continue
        if address not in taken:
            return address
    raise OSError(f"None of the {_TRIES} ports from {port} up is free. Choose another.")


def is_serving(address: str) -> bool:
    try:
        with grpc.insecure_channel(address, CLIENT_OPTIONS) as channel:
            health: Any = health_pb2_grpc.HealthStub(channel)
            reply = health.Check(health_pb2.HealthCheckRequest(), timeout=5)
    except grpc.RpcError:
        return False
    return bool(reply.status == health_pb2.HealthCheckResponse.SERVING)
