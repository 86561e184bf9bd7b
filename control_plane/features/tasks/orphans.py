"""Tasks whose instance has vanished. An idempotent one goes to another instance, and any other is reported unknown."""

import asyncio
import contextlib
import time

from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.common.failure import Code
from agent_reach.common.providers import CANCELLED
from agent_reach.v1.provide_pb2 import Answer, Invocation
from control_plane.features.inbox.inbox import Inbox
from control_plane.features.providers.router import Router
from control_plane.features.providers.sessions import lost
from control_plane.features.registry.registry import Registry
from control_plane.features.tasks.handshake import Handshake
from control_plane.features.tasks.store import LEASE, MARGIN, Record, TaskStore
from control_plane.state.bus import Bus
from control_plane.state.redis import server_time

INTERVAL = 1.0
MAX_DELIVERIES = 5
NOTICE = "task"


class Orphans:
    def __init__(
        self,
        redis: Redis,
        bus: Bus,
        registry: Registry,
        inbox: Inbox,
        router: Router,
        tasks: TaskStore,
        handshake: Handshake,
    ) -> None:
        self._redis, self._bus, self._registry, self._inbox = redis, bus, registry, inbox
        self._router, self._tasks, self._handshake = router, tasks, handshake
        self._quiet_until = time.monotonic() + LEASE

    async def sweep(self) -> None:
        """Every replica sweeps. After a start or an outage of Redis, instances get a lease's time to be heard from."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._tasks.abandoned.wait(), INTERVAL)
        if not self._bus.current:
            self._quiet_until = time.monotonic() + LEASE
        if self._tasks.abandoned.is_set() or time.monotonic() > self._quiet_until:
            self._tasks.abandoned.clear()
            with contextlib.suppress(RedisError):
                await asyncio.gather(*map(self._recover, await self._tasks.lapsed(INTERVAL)))

    async def _recover(self, task: str) -> None:
        record = await self._tasks.read(task)
        if record is None or record.state != b"running":
            await self._tasks.forget(task)
            return
        invocation, instance = Invocation.FromString(record.invocation), record.instance.decode()
        age = await server_time(self._redis) - record.started
        capability = self._registry.current.catalog.capabilities.get(invocation.capability)
        if not (capability and capability.idempotent):
            if age + MARGIN > record.awaited:  # otherwise the sender's claim reports the unknown outcome
                await self._tell_operator(invocation, instance)
            answer = lost("its instance vanished")
            await self._tasks.update(task, instance, "unknown", answer=answer.SerializeToString())
        elif ending := self._reason_to_stop(record, invocation, age):
            await self._tasks.update(task, instance, "ended", answer=ending.SerializeToString())
        else:
            invocation.lineage.time_left_ms = max(int((record.allowed - age) * 1000), 1)
            await self._send_again(invocation, record)

    def _reason_to_stop(self, record: Record, invocation: Invocation, age: float) -> Answer | None:
        sender = invocation.lineage.hops[-1].agent
        if record.cancel or not self._registry.current.grants(sender, invocation.capability):
            return Answer(kind=Answer.KIND_FAILED, code=CANCELLED, message="it was cancelled")
        if age >= record.allowed:
            return Answer(kind=Answer.KIND_FAILED, code=Code.DEADLINE_EXCEEDED, message="no instance finished in time")
        if record.deliveries >= MAX_DELIVERIES:
            return Answer(kind=Answer.KIND_FAILED, message=f"{MAX_DELIVERIES} instances vanished while they ran it")
        return None

    async def _send_again(self, task: Invocation, record: Record) -> None:
        """Sends the task to another instance. If none takes it, its lease lapses again."""
        earlier = record.instance.decode()
        if not (found := await self._handshake.instance_for(task, earlier.partition("/")[0], set())):
            return
        instance = found[0]
        task.replaced = bool(record.replaced) or instance.name != earlier
        if await self._tasks.update(task.id, earlier, "running", instance=instance.name, replaced=int(task.replaced)):
            await self._tasks.renew(instance.name, [task.id])
            if (await self._router.ask(instance, task)).kind == Answer.KIND_UNSENT:
                await self._tasks.renew(instance.name, [task.id], lease=0)
            else:
                await self._tasks.update(task.id, instance.name, "running", deliveries=record.deliveries + 1)

    async def _tell_operator(self, task: Invocation, instance: str) -> None:
        trace = task.traceparent[3:35]
        message = f"{instance} vanished while it ran {task.capability} (trace {trace}). Its outcome is unknown."
        message = f"{message} Find out, and then dismiss this notice: until then an identical task is refused."
        sender = task.lineage.hops[-1].agent
        await self._inbox.post(NOTICE, f"task-{task.id}", message, sender, caused_by=sender)
