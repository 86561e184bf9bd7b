"""The cache's two stages.

A query is answered from the cache, or from an identical one that is running. Failures are never kept.

An action keeps cached results from being served, here or on any other sidecar, once it may have changed them.
A write is opened before it is sent, so a sidecar that dies with it in flight has already told the others. It is closed
when its outcome is known. Otherwise it stays open for as long as a late reply would be waited for.
"""

import asyncio
import contextlib
import dataclasses
import itertools
from collections.abc import Hashable
from typing import NamedTuple

from agent_reach.common import exact_json
from agent_reach.common.background import Background
from agent_reach.common.failure import Cause, Effect, Failure
from agent_reach.core.resilience.cache import Marks, Tags, digests, scopes_read, scopes_written
from agent_reach.v1 import cache_pb2 as pb
from agent_reach.v1.cache_pb2_grpc import CacheStub
from sidecar.features.cache.store import Kept, Store, key_of
from sidecar.features.cache.watch import WriteWatch
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Handler, Result, Unfinished
from sidecar.pipeline.exchange import LATE_REPLY_GRACE
from sidecar.pipeline.plan import Plan


class _Running(NamedTuple):
    mark: int
    answer: asyncio.Future[Kept | Failure | None]  # None if it ended for a reason of its caller's own


class CachedReads:
    def __init__(self, marks: Marks, watch: WriteWatch, max_bytes: int) -> None:
        self._marks, self._watch = marks, watch
        self._store = Store(max_bytes)
        self._running: dict[Hashable, _Running] = {}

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
            while (running := self._running.get(key)) and marks.is_fresh(scopes, running.mark):
                if joined := await _join(call, running):
                    return joined
            return await self._fill(key, call, inner, spec.ttl.seconds)

        return handle

    async def _fill(self, key: Hashable, call: Call, inner: Handler, ttl: float) -> Result:
        running = self._running[key] = _Running(self._marks.current, asyncio.get_running_loop().create_future())
        answer: Kept | Failure | None = None
        try:
            result = await inner(call)
            if isinstance(result, Unfinished):
                return result
            answer = Kept.of(result, ttl, running.mark)
            is_latest = self._running.get(key) is running  # or a later read has overtaken this one
            if is_latest and not (result.degraded or result.relayed):
                self._store.put(key, answer)
            return result
        except Failure as failure:
            if failure.reply or (failure.cause is Cause.TRANSIENT and failure.status != "STATUS_TIMEOUT"):
                answer = dataclasses.replace(failure)
            raise
        finally:
            running.answer.set_result(answer)
            if self._running.get(key) is running:
                del self._running[key]


async def _join(call: Call, running: _Running) -> Result | None:
    answer = await asyncio.shield(running.answer)
    if answer is None:
        return None
    call.notes["cache"] = "joined"
    if isinstance(answer, Failure):
        raise dataclasses.replace(answer)
    return await answer.result("This result is shared with an identical call")


class Writes:
    def __init__(self, link: Link, marks: Marks, work: Background) -> None:
        self._link, self._marks, self._work = link, marks, work
        self._stub = CacheStub(link.channel)
        self._numbers = itertools.count()
        self._cached: set[str] = set()  # the connectors whose results any agent may be caching
        link.on("cached", self._receive)

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        connector, invalidates = plan.capability.connector, plan.capability.invalidates
        if not plan.capability.is_action or connector is None or invalidates == ():
            return inner
        tags = Tags(invalidates or ())

        async def handle(call: Call) -> Result:
            if connector not in self._cached:
                return await inner(call)
            named = digests(tags.render(call.scope()))
            write = pb.Write(sidecar=self._link.name, number=next(self._numbers), connector=connector, tags=named)
            return await self._while_open(write, call, inner)

        return handle

    async def written(self, plan: Plan, call: Call) -> None:
        """For an action whose effect came after its reply, as a job's does. Other sidecars are told if they can be."""

        async def nothing(_: Call) -> Result:
            return Result(None)

        with contextlib.suppress(Failure, TimeoutError):
            async with asyncio.timeout(call.remaining / 2):
                await self.stage(plan, nothing)(call)

    async def _while_open(self, write: pb.Write, call: Call, inner: Handler) -> Result:
        scopes = scopes_written(write.connector, write.tags)
        open_for, known = max(call.remaining, 0) + LATE_REPLY_GRACE, True
        self._marks.open(scopes)
        try:
            await self._link.call(self._stub.Announce, pb.Announcement(write=write, open_for_ms=int(open_for * 1000)))
            return await inner(call)
        except BaseException as error:
            known = (
                error.effect is not Effect.UNKNOWN if isinstance(error, Failure) else not call.action.may_have_happened
            )
            raise
        finally:
            if known:
                self._marks.close(scopes)
                self._work.spawn(self._announce_closed(write))
            else:
                asyncio.get_running_loop().call_later(call.remaining + LATE_REPLY_GRACE, self._marks.close, scopes)

    async def _announce_closed(self, write: pb.Write) -> None:
        with contextlib.suppress(Failure):  # it then lapses
            await self._link.call(self._stub.Announce, pb.Announcement(write=write))

    def _receive(self, state: bytes) -> None:
        self._cached = set(exact_json.loads(state))


class Cache:
    def __init__(self, link: Link, max_bytes: int, background: Background, work: Background) -> None:
        marks = Marks()
        watch = WriteWatch(link, marks, background)
        self.doubt = watch.doubt
        self.reads = CachedReads(marks, watch, max_bytes).stage
        writes = Writes(link, marks, work)
        self.writes, self.written = writes.stage, writes.written
