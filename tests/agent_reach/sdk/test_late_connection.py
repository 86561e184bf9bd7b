import asyncio
import time

import grpc

from agent_reach import AsyncClient
from agent_reach.common.wire import ANSWER_MARGIN
from agent_reach.v1 import sidecar_pb2 as pb
from agent_reach.v1.sidecar_pb2_grpc import SidecarServicer, add_SidecarServicer_to_server
from tests.support.processes import free_port


class EchoesTimeout(SidecarServicer):
    async def Reach(self, requests, context):
        async for request in requests:
            outcomes = [pb.Outcome(id=c.id, status=pb.STATUS_OK, data_json=str(c.timeout_ms)) for c in request.calls]
            yield pb.ReachResponse(outcomes=outcomes)


async def test_the_wait_for_a_sidecar_comes_out_of_the_time_that_it_is_given(monkeypatch):
    monkeypatch.setattr("agent_reach.sdk.connection.CONNECT_TIMEOUT", 60)
    address, server = f"127.0.0.1:{free_port()}", grpc.aio.server()
    add_SidecarServicer_to_server(EchoesTimeout(), server)
    async with AsyncClient(address) as client:
        call = asyncio.create_task(client.call("refund", timeout=60))
        await asyncio.sleep(0.3)
        server.add_insecure_port(address)
        await server.start()
        outcome = await call
    await server.stop(None)
    assert outcome.data < 59_800


async def test_an_answer_that_came_while_the_caller_blocked_its_loop_is_still_taken():
    class BlocksTheLoop(EchoesTimeout):
        async def Reach(self, requests, context):
            async for response in super().Reach(requests, context):
                if response.outcomes[0].data_json != "0":
                    time.sleep(2 * ANSWER_MARGIN)
                yield response

    address, server = f"127.0.0.1:{free_port()}", grpc.aio.server()
    add_SidecarServicer_to_server(BlocksTheLoop(), server)
    server.add_insecure_port(address)
    await server.start()
    async with AsyncClient(address) as client:
        outcomes = [await client.call("connect"), await client.call("refund", timeout=0.1)]
    await server.stop(None)
    assert all(outcome.ok for outcome in outcomes)
