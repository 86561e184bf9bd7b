"""Keeps cached results from being served, here or on any other sidecar, once an action may have changed them.

A write is opened before it is sent, so a sidecar that dies with it in flight has already told the others. It is closed
when its outcome is known. Otherwise it stays open for as long as a late reply would be waited for.
"""

import asyncio
import contextlib
import itertools

from agent_reach.common import exact_json
from agent_reach.common.background import Background
from agent_reach.common.failure import Effect, Failure
from agent_reach.core.resilience.cache import Marks, Tags, digests, scopes_written
from agent_reach.v1 import cache_pb2 as pb
from agent_reach.v1.cache_pb2_grpc import CacheStub
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.exchange import LATE_REPLY_GRACE
from sidecar.pipeline.plan import Plan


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
