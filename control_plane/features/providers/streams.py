"""The `Provider` service."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection
from typing import Protocol

import grpc
from redis.exceptions import RedisError

from agent_reach.common import exact_json
from agent_reach.common.background import Background
from agent_reach.common.providers import vetted
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1 import provide_pb2 as pb
from control_plane.features.fleet.fleet import Fleet
from control_plane.features.memory.memory import Memory
from control_plane.features.providers.directory import Directory
from control_plane.features.providers.registrar import Registrar, digests_of
from control_plane.features.providers.sessions import MAX_LOAD, Session
from control_plane.state.rpc import Refusal, allow

TICK = 0.5
MISSED_HEARTBEATS = 3
TOKEN_MARGIN = 90.0  # a stream is moved this long before its token lapses, so that its calls can finish
MAX_ID_LENGTH = 64


class TaskRecords(Protocol):
    """Where a stream reports on the tasks that its instance runs."""

    async def report(self, instance: str, answer: pb.Answer) -> None: ...

    async def renew(self, instance: str, tasks: Collection[str]) -> list[str]: ...

    async def abandon(self, instance: str, tasks: Collection[str]) -> None: ...


class ProviderService:
    def __init__(
        self,
        directory: Directory,
        registrar: Registrar,
        tasks: TaskRecords,
        memory: Memory,
        fleet: Fleet,
        background: Background,
        heartbeat: float,
    ) -> None:
        self._directory, self._registrar, self._tasks, self._memory = directory, registrar, tasks, memory
        self._fleet, self._background, self._heartbeat = fleet, background, heartbeat

    @allow(Role.AGENT)
    async def provide(self, reports: AsyncIterator[pb.Report], caller: Identity) -> AsyncIterator[pb.Order]:
        registration = (await anext(reports, pb.Report())).registration
        if not 0 < len(registration.instance) <= MAX_ID_LENGTH or len(registration.tasks) > 2 * MAX_LOAD:
            raise Refusal(f"The first report must register an instance, named in up to {MAX_ID_LENGTH} characters.")
        session = await self._register(caller.name, registration)
        # The reader outlives a stream that is cut, so that it can store what had already arrived.
        self._background.spawn(self._read(session, reports))
        self._background.spawn(self._tend(session, caller))
        try:
            yield pb.Order(heartbeat_ms=max(int(self._heartbeat * 1000), 1))
            while order := await session.orders.get():
                yield order
        finally:
            self._end(session)

    async def _register(self, agent: str, registration: pb.Registration) -> Session:
        try:
            entries = await self._registrar.read(agent, registration.capabilities_json)
            session = Session(agent, registration.instance, digests_of(entries))
            self._memory.admit(agent, len(exact_json.encode(session.digests)), under_way=True)
            session.tasks.update(registration.tasks)
            # The session is listed first, so that a registration on another replica keeps its capabilities.
            self._directory.sessions.add(session)
            try:
                await self._directory.announce()
                await self._registrar.register(agent, entries)
                session.taking = True
                await self._directory.announce()
            except BaseException:
                self._end(session)
                raise
        except ValueError as error:
            raise Refusal(str(error)[:2000]) from None
        return session

    def _end(self, session: Session) -> None:
        if not session.closed:
            session.close()
            self._directory.sessions.discard(session)
            self._background.spawn(self._directory.announce())

    async def _read(self, session: Session, reports: AsyncIterator[pb.Report]) -> None:
        """If an answer cannot be stored the stream ends, and the provider sends it again on its next stream."""
        try:
            with contextlib.suppress(RedisError, grpc.aio.BaseError):
                async for report in reports:
                    session.heard = time.monotonic()
                    if report.HasField("answer"):
                        await self._take(session, vetted(report.answer))
                    if report.leaving:
                        session.leaving, session.taking = True, False
                        await self._directory.announce()
                    if report.gone:
                        self._end(session)
                        await self._tasks.abandon(session.instance, () if session.moving else session.tasks)
        finally:
            self._end(session)

    async def _take(self, session: Session, answer: pb.Answer) -> None:
        if answer.id not in session.tasks:
            session.deliver(answer)
            return
        await self._tasks.report(session.instance, answer)
        if answer.kind != pb.Answer.KIND_RUNNING:
            session.tasks.discard(answer.id)
            session.stored.append(answer.id)

    async def _tend(self, session: Session, caller: Identity) -> None:
        # A token that arrived with little more than the margin left has no successor yet, so it is used to its end.
        move_at = caller.expires - TOKEN_MARGIN if caller.expires - time.time() > TOKEN_MARGIN + 5 else caller.expires
        while not session.closed:
            await asyncio.sleep(TICK)
            order = pb.Order(stored=session.stored)  # sent even if empty, because each order checks the token again
            session.stored.clear()
            if session.taking and (self._fleet.closed or time.time() > move_at or self._registrar.is_behind(session)):
                order.move, session.moving, session.taking = True, True, False
            session.orders.put_nowait(order)
            if order.move:
                await self._directory.announce()
            if session.finished or time.monotonic() - session.heard > MISSED_HEARTBEATS * self._heartbeat:
                self._end(session)
            elif session.tasks:
                with contextlib.suppress(RedisError):
                    session.orders.put_nowait(pb.Order(cancel=await self._tasks.renew(session.instance, session.tasks)))
