"""The changes in a query's result. Each poll takes its permits, and passes the query's own allowlist."""

import asyncio
import time

from agent_reach.common.exact_json import digest
from agent_reach.core.events import changes
from agent_reach.core.params.mapping import Inbound
from agent_reach.core.results.output_filter import OutputFilter
from control_plane.features.health.query import Query
from control_plane.features.limits.counters import Counters
from control_plane.features.registry.store import PAUSES
from control_plane.features.sources.inlet import Received
from control_plane.features.sources.source import Source


async def listen(source: Source) -> None:
    core, catalog, spec = source.inlet.core, source.inlet.catalog, source.inlet.capability.events.poll
    assert spec is not None
    capability, source.retry = catalog.capabilities[spec.capability], spec.every.seconds
    credential = catalog.connectors[str(capability.connector)].credential
    pauses = [f"connector:{capability.connector}", f"capability:{spec.capability}"]
    query = Query(catalog, spec.capability, spec.params, Counters(core.redis))
    screen, inbound = OutputFilter(capability), Inbound(capability)
    try:
        while True:
            due = time.monotonic() + spec.every.seconds
            if not any(await core.redis.hmget(PAUSES, pauses)) and await query.take_permits():
                source.credential = await core.vault.credential(credential) if credential else None
                result = screen.result(inbound.apply(await query.result(source.credential))[0])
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
