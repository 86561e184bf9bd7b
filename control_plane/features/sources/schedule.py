"""Events at set times. An event's id is its time, so two replicas that overlap for a moment store it once."""

import asyncio
import time

from agent_reach.core.schedules import Timetable
from control_plane.features.sources.ingest import Received, Source

LONGEST_SLEEP = 30.0  # so that a clock that is set forward is noticed


async def listen(source: Source) -> None:
    """After an outage, only the latest of the times that were missed fires, and it has a gap if there were others."""
    timetable = Timetable(source.settings)
    await source.store([], source.position or int(time.time()))
    while True:
        due = timetable.first_after(source.position)
        while (wait := due - time.time()) > 0:
            await asyncio.sleep(min(wait, LONGEST_SLEEP))
        latest = max(due, timetable.last_until(int(time.time())))
        event = Received({}, {"time": timetable.local(latest).isoformat()}, str(latest))
        await source.store([event], latest, gap=latest > due)
