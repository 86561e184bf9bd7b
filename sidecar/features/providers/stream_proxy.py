"""Passes each `Provide` stream on to the control plane, under this sidecar's token."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

import grpc

from agent_reach.catalog.model import Capability
from agent_reach.catalog.results import RedactSpec, ResultSpec
from agent_reach.common import exact_json
from agent_reach.common.background import Background
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.runtime.offload import offload_if_large
from agent_reach.runtime.server import Server
from agent_reach.v1 import provide_pb2 as pb
from agent_reach.v1.provide_pb2_grpc import ProviderServicer, ProviderStub, add_ProviderServicer_to_server
from sidecar.link.link import Link
from sidecar.pipeline.table import FIRST_SNAPSHOT_PATIENCE, Table


class StreamProxy(ProviderServicer):
    name = pb.DESCRIPTOR.services_by_name["Provider"].full_name

    def __init__(self, link: Link, table: Table, background: Background, server: Server) -> None:
        self._link, self._table, self._background = link, table, background
        self._stub: Any = ProviderStub(link.channel)
        self._streams: set[Any] = set()
        add_ProviderServicer_to_server(self, server.grpc)

    async def Provide(self, reports: AsyncIterator[pb.Report], context: Any) -> None:  # type: ignore[override]
        # A process that dies cancels this handler, and the control plane must still be told that it is gone.
        code, details = await asyncio.shield(self._background.spawn(self._carry(reports, context)))
        await context.abort(code, details)

    def end_streams(self) -> None:
        """Their processes keep their tasks, and register again through the next sidecar."""
        for stream in self._streams:
            stream.cancel()

    async def _carry(self, reports: AsyncIterator[pb.Report], context: Any) -> tuple[grpc.StatusCode, str]:
        orders = self._stub.Provide(_until_gone(reports), metadata=self._link.metadata)
        self._streams.add(orders)
        try:
            async for order in orders:
                if order.HasField("invocation"):
                    await self._redact(order.invocation)
                with contextlib.suppress(Exception):  # the process is gone, which its reports will show
                    await context.write(order)
        except grpc.aio.AioRpcError as error:
            return error.code(), error.details() or ""
        except asyncio.CancelledError:  # by `end_streams`
            pass
        finally:
            self._streams.discard(orders)
        return grpc.StatusCode.UNAVAILABLE, "The stream has ended."

    async def _redact(self, invocation: pb.Invocation) -> None:
        """Applies the agent's own redaction to the work that it is handed."""
        while not self._table.version:  # until then, what to hide is not known
            await self._table.first_snapshot(FIRST_SNAPSHOT_PATIENCE)
        if redact := self._table.agent_entry.redact:
            await offload_if_large(invocation.ByteSize(), lambda: _hide(redact, invocation))


def _hide(redact: RedactSpec, invocation: pb.Invocation) -> None:
    output_filter = OutputFilter(Capability("query", "", result=ResultSpec(redact=redact)))
    invocation.params_json = exact_json.dumps(output_filter.result(exact_json.loads(invocation.params_json)))
    if invocation.terms_json:
        terms = exact_json.loads(invocation.terms_json)
        prose = {key: output_filter.result(terms[key]) for key in ("goal", "criteria") if key in terms}
        invocation.terms_json = exact_json.dumps(terms | prose)


async def _until_gone(reports: AsyncIterator[pb.Report]) -> AsyncIterator[pb.Report]:
    with contextlib.suppress(grpc.aio.BaseError):
        async for report in reports:
            yield report
    yield pb.Report(gone=True)
