"""The events by which an upstream reports on a long job."""

import asyncio
import time
from collections.abc import AsyncGenerator

from agent_reach.common import exact_json
from agent_reach.common.failure import Failure
from agent_reach.v1 import events_pb2 as pb
from agent_reach.v1.events_pb2_grpc import EventsStub
from sidecar.core import Core
from sidecar.events.feed import admitted
from sidecar.pipeline.call import Call, Result
from sidecar.results.sources import producer_of, source_now

CLOCK_MARGIN = 60.0  # between the sidecar that submitted a job and the one that waits for it


async def callbacks(core: Core, call: Call, since: float) -> AsyncGenerator[Result, None]:
    """The events that `call` would subscribe to, from the time `since` until its timeout. Raises `Failure`.

    They are only looked at, so one that came before the waiting began is found, and so is one that was found before.
    """
    stub, after, give_up = EventsStub(core.link.channel), "", time.monotonic() + call.request.timeout
    while (left := give_up - time.monotonic()) > 0 and not core.runner.draining:
        try:
            terms = await admitted(core, call)
            lookback = int(max(time.time() - since + CLOCK_MARGIN, 0) * 1000)
            search = pb.EventSearch(
                capability=call.request.capability, wanted=terms.wanted, after=after, lookback_ms=lookback
            )
            found = await core.link.call(stub.Search, search, min(left, 5))
        except Failure as failure:
            if not failure.retryable:
                raise
            await asyncio.sleep(min(give_up - time.monotonic(), 0.2))
            continue
        after = found.cursor
        for event in found.events:
            yield Result(exact_json.loads(await terms.allowed(event.data)), source=source_now(producer_of(terms.plan)))
