"""Answers a query from the cache, or from an identical one that is running. Failures are never kept."""

import asyncio
import dataclasses
from collections.abc import Hashable
from typing import NamedTuple

from agent_reach.common.failure import Cause, Failure
from agent_reach.core.resilience.cache import Marks, Tags, scopes_read
from sidecar.features.cache.store import Kept, Store, key_of
from sidecar.features.cache.watch import WriteWatch
from sidecar.pipeline.call import Call, Handler, Result, Unfinished
from sidecar.pipeline.plan import Plan


class _Flight(NamedTuple):
    mark: int
    answer: asyncio.Future[Kept | Failure | None]  # None if it ended for a reason of its caller's own


class CachedReads:
    def __init__(self, marks: Marks, watch: WriteWatch, max_bytes: int) -> None:
        self._marks, self._watch = marks, watch
        self._store = Store(max_bytes)
        self._flights: dict[Hashable, _Flight] = {}

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        spec, connector = plan.capability.cache, plan.capability.connector
        if spec is None or connector is None:
            return inner
        marks, tags = self._marks, Tags(spec.tags)
        self._watch.start()

        async def handle(call: Call) -> Result:
            if call.request.fresh or not await self._watch.is_current(call.remaining):
                return await inner(call)
            key, scopes = key_of(call), scopes_read(connector, tags.render(call.scope()))
            if (kept := self._store.get(key)) and marks.is_fresh(scopes, kept.mark):
                call.notes["cache"] = "hit"
                return await kept.result("This is a cached result")
            while (flight := self._flights.get(key)) and marks.is_fresh(scopes, flight.mark):
                if joined := await _join(call, flight):
                    return joined
            return await self._fill(key, call, inner, spec.ttl.seconds)

        return handle

    async def _fill(self, key: Hashable, call: Call, inner: Handler, ttl: float) -> Result:
        flight = self._flights[key] = _Flight(self._marks.current, asyncio.get_running_loop().create_future())
        answer: Kept | Failure | None = None
        try:
            result = await inner(call)
            if isinstance(result, Unfinished):
                return result
            answer = Kept.of(result, ttl, flight.mark)
            is_latest = self._flights.get(key) is flight  # or a later read has overtaken this one
            if is_latest and not (result.degraded or result.relayed):
                self._store.put(key, answer)
            return result
        except Failure as failure:
            if failure.reply or (failure.cause is Cause.TRANSIENT and failure.status != "STATUS_TIMEOUT"):
                answer = dataclasses.replace(failure)
            raise
        finally:
            flight.answer.set_result(answer)
            if self._flights.get(key) is flight:
                del self._flights[key]


async def _join(call: Call, flight: _Flight) -> Result | None:
    answer = await asyncio.shield(flight.answer)
    if answer is None:
        return None
    call.notes["cache"] = "joined"
    if isinstance(answer, Failure):
        raise dataclasses.replace(answer)
    return await answer.result("This result is shared with an identical call")
