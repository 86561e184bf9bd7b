"""One way to call through each interface: `await call(capability, params)` returns the result's text, or raises."""

import asyncio
import sys

from agent_reach import Client
from agent_reach.adapters.tools import CALL
from agent_reach.common import exact_json
from agent_reach.v1 import sidecar_pb2 as pb
from agent_reach.v1.sidecar_pb2_grpc import SidecarStub
from benchmarks.calls.mcp_caller import McpCaller


def text_of(outcome):
    if outcome.status != pb.STATUS_OK:
        raise RuntimeError(f"the call failed: {outcome.error}")
    return outcome.data_json


async def command(*arguments, env=None):
    """What `reach` prints."""
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "agent_reach.cli", *map(str, arguments), stdout=asyncio.subprocess.PIPE, env=env
    )
    printed, _ = await process.communicate()
    if process.returncode:
        raise RuntimeError(f"reach {arguments[0]} exited with {process.returncode}")
    return printed.decode()


def interfaces(rig, deployment, mcp_port):
    stub = SidecarStub(deployment.client.connection.channel)
    blocking = rig.enter_context(Client(deployment.address))
    mcp = McpCaller(mcp_port, CALL)
    rig.callback(mcp.close)
    stream = stub.Reach()
    rig.callback(stream.cancel)

    def message(capability, params):
        return pb.Call(capability=capability, params_json=exact_json.dumps(params))

    async def bare_stream(capability, params):
        await stream.write(pb.ReachRequest(calls=[message(capability, params)]))
        return text_of((await stream.read()).outcomes[0])

    async def unary(capability, params):
        return text_of(await stub.ReachOnce(message(capability, params)))

    async def async_sdk(capability, params):
        return text_of((await deployment.client.call(capability, params)).message)

    async def sync_sdk(capability, params):
        return text_of((await asyncio.to_thread(blocking.call, capability, params)).message)

    async def over_mcp(capability, params):
        return await mcp.text({"capability": capability, "params": params})

    async def cli(capability, params):
        return await command("call", capability, exact_json.dumps(params), "--sidecar", deployment.address, "--json")

    return {
        "stream": bare_stream,
        "unary": unary,
        "async SDK": async_sdk,
        "sync SDK": sync_sdk,
        "MCP": over_mcp,
        "CLI": cli,
    }
