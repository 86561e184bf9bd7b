"""The changes in a query's result. Each poll takes its permits, and passes the query's own allowlist."""

import asyncio
import time

from agent_reach.common.exact_json import digest
from agent_reach.core.events import changes
from agent_reach.core.params.mapping import Inbound
from agent_reach.core.results.output_filter import OutputFilter
from control_plane.features.health.query import Query
from control_plane.features.limits.counters import Counters
from control_plane.features.registry.pauses import PAUSES
from control_plane.features.sources.ingest import Received, Source


async def listen(source: Source) -> None:
    context, catalog, spec = source.ingester.context, source.ingester.catalog, source.ingester.capability.events.poll
    assert spec is not None
    capability, source.retry = catalog.capabilities[spec.capability], spec.every.seconds
    credential = catalog.connectors[str(capability.connector)].credential
    pauses = [f"connector:{capability.connector}", f"capability:{spec.capability}"]
    query = Query(catalog, spec.capability, spec.params, Counters(context.redis))
    output_filter, inbound = OutputFilter(capability), Inbound(capability)
    try:
        while True:
            due = time.monotonic() + spec.every.seconds
            if not any(await context.redis.hmget(PAUSES, pauses)) and await query.take_permits():
                source.credential = await context.vault.credential(credential) if credential else None
                result = output_filter.result(inbound.apply(await query.result(source.credential))[0])
                number, before = source.position or (0, None)
                found, after = changes(spec, result, before)
                source.working = True
                if after != before:
                    # Two replicas that overlap for a moment give one change the same id.
                    received = [Received({"change": how}, item, digest([number, item])) for how, item in found]
                    await source.store(received, [time.time_ns(), after])
            await asyncio.sleep(due - time.monotonic())
    finally:
        await query.connector.close()
