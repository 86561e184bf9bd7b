"""Puts the sidecar together, and takes it apart without losing a call."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from agent_reach import mcp
from agent_reach.runtime.server import Server
from agent_reach.runtime.telemetry import start_telemetry
from agent_reach.v1 import sidecar_pb2, sidecar_pb2_grpc
from sidecar.api.listings import Listings
from sidecar.api.service import SidecarService
from sidecar.app.core import Core
from sidecar.app.settings import Settings
from sidecar.app.stages import Pipeline
from sidecar.features.events.service import Subscriptions
from sidecar.features.providers.stream_proxy import StreamProxy
from sidecar.features.telemetry.metrics import Metrics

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
        server, service = Server(), _service(core, pipeline)
        sidecar_pb2_grpc.add_SidecarServicer_to_server(service, server.grpc)
        proxy = StreamProxy(core.link, core.table, core.background, server)
        _listen(settings, server)
        await server.start([sidecar_pb2.DESCRIPTOR.services_by_name["Sidecar"].full_name, proxy.name])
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
        proxy.end_streams()
        await server.grpc.stop(2)


def _service(core: Core, pipeline: Pipeline) -> SidecarService:
    listings = Listings(core.link, core.table, core.resolver)
    subscriptions = Subscriptions(pipeline.feeds, core.runner, core.recorder, core.background)
    return SidecarService(core.runner, core.table, core.resolver, listings, subscriptions, core.memory, core.work)


def _listen(settings: Settings, server: Server) -> None:
    server.listen(settings.for_agent(settings.listen))
    if settings.socket:
        server.listen(f"unix:{settings.socket}")
        settings.socket.chmod(0o660)


async def _serve_mcp(core: Core, service: SidecarService, endpoints: AsyncExitStack) -> None:
    if core.settings.mcp_listen:
        address = core.settings.for_agent(core.settings.mcp_listen)
        mcp.check_installed()
        from sidecar.api.mcp import serving_mcp

        hosts = core.settings.mcp_host or ()
        await endpoints.enter_async_context(serving_mcp(service, address, hosts, core.memory.http_bodies))


def _report_health(core: Core, server: Server) -> None:
    changed = asyncio.Event()

    async def report() -> None:
        await changed.wait()
        changed.clear()
        await server.set_serving(core.table.version > 0 and core.link.trouble is None)

    core.table.listeners.append(changed.set)
    core.link.listeners.append(changed.set)
    core.background.repeat(report)


def attach_telemetry(core: Core) -> None:
    """Attaches whatever telemetry is switched on. What is off adds nothing to a call."""
    telemetry = start_telemetry("reach-sidecar", core.cleanup)
    if telemetry.tracer:
        from sidecar.features.telemetry.spans import Spans

        spans = Spans(telemetry.tracer, core.table)
        core.runner.on_start.append(spans.start)
        core.runner.on_answer.append(spans.finish)
    if telemetry.meter:
        metrics = Metrics(telemetry, core.runner, core.table, core.link, core.upstreams)
        core.runner.on_answer.append(metrics.count_call)
        core.resolver.on_intent.append(metrics.count_intent)
