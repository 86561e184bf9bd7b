"""The floor: gRPC and the HTTP client with nothing between them."""

import asyncio
import sys
from functools import partial

import grpc
import msgspec
import uvloop

from agent_reach import AsyncClient
from agent_reach.common.wire import SERVER_OPTIONS
from agent_reach.connectors.http.client import HttpClient
from agent_reach.connectors.http.spec import HttpSettings
from agent_reach.v1 import sidecar_pb2 as pb
from agent_reach.v1 import sidecar_pb2_grpc
from benchmarks.calls.rig import Subject, check_ticket, until_listening
from sidecar.main import tune_process
from tests.support.processes import free_port


class Relay(sidecar_pb2_grpc.SidecarServicer):
    def __init__(self, upstream):
        self._url, self._http = f"{upstream}/tickets/1", HttpClient(HttpSettings(upstream))

    async def Reach(self, requests, context):
        ready = asyncio.Queue()

        async def relay(call):
            received = await self._http.exchange("GET", self._url, {}, None, 5)
            ready.put_nowait(pb.Outcome(id=call.id, data_json=received.data))

        async def write():
            while True:
                outcomes = [await ready.get(), *(ready.get_nowait() for _ in range(ready.qsize()))]
                await context.write(pb.ReachResponse(outcomes=outcomes))

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(write())
            async for request in requests:
                for call in request.calls:
                    tasks.create_task(relay(call))


async def serve(address, upstream):
    server = grpc.aio.server(options=SERVER_OPTIONS)
    sidecar_pb2_grpc.add_SidecarServicer_to_server(Relay(upstream), server)
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


async def relay(rig):
    port = free_port()
    command = [sys.executable, "-m", __name__, f"127.0.0.1:{port}", rig.upstream]
    pid, ready_seconds = await rig.start_subject(*command, ready=partial(until_listening, port))
    client = await rig.enter_async_context(AsyncClient(f"127.0.0.1:{port}"))

    async def call(number):
        check_ticket(msgspec.json.decode((await client.call("tickets.get", {"id": number})).message.data_json))

    return Subject("bare relay (the floor)", call, [pid], ready_seconds)


if __name__ == "__main__":
    tune_process()
    uvloop.run(serve(*sys.argv[1:]))
