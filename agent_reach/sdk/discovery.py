"""Asks a sidecar to resolve an intent, or to list its agent's capabilities."""

import asyncio
from typing import Any

from agent_reach.common.discovery import MAX_WAIT, Listing, Resolution
from agent_reach.common.failure import Code
from agent_reach.sdk import rpc
from agent_reach.sdk.connection import CONNECT_TIMEOUT, Connection
from agent_reach.sdk.outcome import Error, ReachError
from agent_reach.v1 import sidecar_pb2 as pb

DEFAULT_TIMEOUT = 15.0


async def resolve(connection: Connection, request: pb.ResolveRequest, timeout: float) -> Resolution:
    try:
        async with asyncio.timeout(timeout or DEFAULT_TIMEOUT):
            response = await _exchange(connection, request) or await _exchange(connection, request)
    except TimeoutError:
        raise ReachError(Error(Code.DEADLINE_EXCEEDED, "The sidecar did not answer in time.", retryable=True)) from None
    if response is None:
        raise connection.unreachable()
    if response.HasField("error"):
        raise ReachError(Error.from_message(response.error))
    return Resolution.from_message(response)


async def _exchange(connection: Connection, request: pb.ResolveRequest) -> pb.ResolveResponse | None:
    """None if there is no sidecar, or it went away. It may be restarting, and asking again does no harm."""
    try:
        await asyncio.wait_for(connection.channel.channel_ready(), CONNECT_TIMEOUT / 2)
        stream: Any = rpc.SidecarStub(connection.channel).Resolve(iter([request]))
        responses: list[pb.ResolveResponse] = [response async for response in stream]
    except (TimeoutError, rpc.AioRpcError):
        return None
    return responses[0] if responses else None


async def ask(connection: Connection, request: pb.ListRequest) -> Listing:
    try:
        await asyncio.wait_for(connection.channel.channel_ready(), CONNECT_TIMEOUT)
        stub: Any = rpc.SidecarStub(connection.channel)
        return listing_in(await stub.List(request, timeout=DEFAULT_TIMEOUT + (MAX_WAIT if request.changed_from else 0)))
    except (TimeoutError, rpc.AioRpcError):
        raise connection.unreachable() from None


def listing_in(message: pb.Listing) -> Listing:
    if message.HasField("error"):
        raise ReachError(Error.from_message(message.error))
    return Listing.from_message(message)
