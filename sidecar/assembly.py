"""Puts the sidecar together, and takes it apart without losing a call."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from agent_reach import mcp
from agent_reach.runtime.server import Server
from agent_reach.v1 import sidecar_pb2, sidecar_pb2_grpc
from sidecar.api.service import SidecarService
from sidecar.core import Core
from sidecar.pipeline.assembly import Pipeline
from sidecar.providers.passage import Passage
from sidecar.settings import Settings
from sidecar.telemetry.setup import attach_telemetry

log = logging.getLogger(__name__)


@asynccontextmanager
async def serving(settings: Settings) -> AsyncIterator[Core]:
    async with AsyncExitStack() as cleanup:
        core = Core(settings, cleanup)
        for close in (core.link.close, core.background.close, core.upstreams.close, core.recorder.close):
            cleanup.push_async_callback(close)
        cleanup.push_async_callback(core.ledger.close)

        attach_telemetry(core)
        pipeline = Pipeline(core)
        core.table.start(pipeline.compile, pipeline.built_ins, core.background)
        server, service = Server(), SidecarService(core)
        sidecar_pb2_grpc.add_SidecarServicer_to_server(service, server.grpc)
        passage = Passage(core.link, core.background, server)
        _listen(settings, server)
        await server.start([sidecar_pb2.DESCRIPTOR.services_by_name["Sidecar"].full_name, passage.name])
        endpoints = await cleanup.enter_async_context(AsyncExitStack())
        await _serve_mcp(core, service, endpoints)
        _report_health(core, server)
        core.link.start()

        yield core

        log.info("Draining %d calls", core.runner.in_flight)
        core.runner.draining = True
        await server.announce_shutdown()
        await core.work.wait(settings.drain_timeout.seconds)
        await core.work.close()
        await endpoints.aclose()
        service.end_streams()
        passage.end_streams()
        await server.grpc.stop(2)


def _listen(settings: Settings, server: Server) -> None:
    server.listen(settings.for_agent(settings.listen))
    if settings.socket:
        server.listen(f"unix:{settings.socket}")
        settings.socket.chmod(0o660)


async def _serve_mcp(core: Core, service: SidecarService, endpoints: AsyncExitStack) -> None:
    if core.settings.mcp_listen:
        address = core.settings.for_agent(core.settings.mcp_listen)
        mcp.check_installed()
        from sidecar.mcp.endpoint import serving_mcp

        await endpoints.enter_async_context(serving_mcp(core, service, address))


def _report_health(core: Core, server: Server) -> None:
    changed = asyncio.Event()

    async def report() -> None:
        await changed.wait()
        changed.clear()
        await server.set_serving(core.table.version > 0 and core.link.trouble is None)

    core.table.listeners.append(changed.set)
    core.link.listeners.append(changed.set)
    core.background.repeat(report)
