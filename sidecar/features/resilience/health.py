"""Marks the connectors that the control plane's probes find down, and reports those that are down for any reason."""

import asyncio

import msgspec

from sidecar.link.link import Link
from sidecar.pipeline.table import Table
from sidecar.pipeline.upstreams import Upstreams

FAULT = "health"
REPORT_INTERVAL = 1.0


async def report_down(link: Link, table: Table, upstreams: Upstreams) -> None:
    """Reports once, and rests. A breaker may open and close many times a second, which is not worth a message each."""
    await asyncio.sleep(REPORT_INTERVAL)
    down = {each: trouble for each in upstreams.live.values() if (trouble := each.trouble)}
    # The control plane connects to a subscription's source, whose credential therefore never arrives here.
    called = {plan.upstream for plan in table.plans.values() if plan.capability.kind != "subscription"} if down else ()
    link.report_down({each.name: trouble for each, trouble in down.items() if each in called})


def follow_health(link: Link, table: Table, upstreams: Upstreams) -> None:
    outages: dict[tuple[str, str], str] = {}

    def receive(state: bytes) -> None:
        outages.clear()
        for name, entry, reason in msgspec.json.decode(state, type=list[tuple[str, str, str]]):
            outages[name, entry] = reason
        mark()

    def mark() -> None:
        for key, upstream in upstreams.live.items():
            # Without the control plane no word of a recovery could come, so the breaker alone decides.
            if key in outages and link.connected:
                upstream.faults[FAULT] = outages[key]
            else:
                upstream.faults.pop(FAULT, None)

    link.on("health", receive)
    link.listeners.append(mark)
    table.listeners.append(mark)
