"""The record of each task, in Redis.

- A task is recorded before any instance is told to run it, and an id is recorded once.
- A running task has a lease, which is renewed while its instance's stream holds it. So each one either ends, or lapses
  and is dealt with as an orphan.
- A task is charged to its sender, with its answer, so that no sender can use up a receiver's share of Redis.
- What the two agents said to each other is encrypted.
"""

import asyncio
import time
from collections.abc import Collection, Mapping
from itertools import chain
from typing import Any, Literal

import msgspec
from redis.asyncio import Redis

from agent_reach.common.background import wait_for_event
from agent_reach.core.policy.end_users import scoped
from agent_reach.v1.provide_pb2 import Answer, Invocation
from control_plane.features.memory.memory import Memory
from control_plane.features.memory.shares import Account
from control_plane.features.providers.calls import LIFETIME, run_key
from control_plane.state.bus import Bus
from control_plane.state.redis import NoRoomError, RedisReplicas, load_script
from control_plane.state.seal import Seal

LEASE = 10.0  # long enough for a sidecar or a replica to restart
OVERTIME = 30.0  # how long past its deadline a task has to stop and say how it ended
SHORT_LIFETIME = 120
MARGIN = 5  # seconds within which a sender that is still waiting hears the task's outcome
LEASES = "reach:{tasks}:leases"
_SEALED = ("invocation", "terms", "answer")


class Record(msgspec.Struct):
    holder: bytes  # the task's sender, scoped by the context. Only it may use the handle.
    state: bytes  # running, ended or unknown
    answer: bytes = b""
    invocation: bytes = b""  # kept while the task may have to be sent again
    capability: bytes = b""
    terms: bytes = b""
    instance: bytes = b""
    parent: bytes = b""  # the key of the task that handed this one on
    twins: bytes = b""  # the key of the set of duplicates that have not ended. open.lua reads it by this name.
    replaced: int = 0
    cancel: int = 0
    deliveries: int = 1
    started: float = 0.0  # by the server's clock
    allowed: float = 0.0  # seconds from its start until its deadline
    awaited: float = 0.0  # seconds from its start until its sender is given a handle
    took: float = 0.0


class TaskStore:
    def __init__(self, redis: Redis, replicas: RedisReplicas | None, bus: Bus, seal: Seal, memory: Memory) -> None:
        self.abandoned = asyncio.Event()
        self._redis, self._seal, self._memory = redis, seal, memory
        self._bus = bus
        self._open, self._update = (
            load_script(redis, __file__, f"{name}.lua", replicas) for name in ("open", "update")
        )
        self._renew, self._lapse = (load_script(redis, __file__, f"{name}.lua") for name in ("renew", "lapse"))

    async def open(
        self, invocation: Invocation, receiver: str, instance: str, awaited: float, fingerprint: str
    ) -> bool:
        """Records the task, and names it in its lineage in place of its parent. False if its sender has given up."""
        lineage = invocation.lineage
        parent, lineage.task = lineage.task, invocation.id
        sender, allowed = lineage.hops[-1].agent, lineage.time_left_ms / 1000
        fields = {
            "holder": scoped(sender, invocation.context),
            "state": "running",
            "invocation": invocation.SerializeToString(),
            "capability": invocation.capability,
            "terms": invocation.terms_json.encode(),
            "instance": instance,
            "parent": parent and _key(parent),
            "twins": fingerprint and self._duplicates_key(sender, fingerprint),
            "replaced": int(invocation.replaced),
            "allowed": allowed,
            "awaited": awaited,
        }
        keys = [
            _key(invocation.id),
            LEASES,
            run_key(lineage.owner, invocation.run_id, invocation.context, "participants"),
        ]
        arguments = [invocation.id, LEASE, int(allowed) + LIFETIME, receiver]
        try:
            return bool(await self._open(keys, [*arguments, *self._stored(fields)]))
        finally:
            self._memory.charge(Account("records", sender), keys[0], keys[2], self._duplicates_key(sender, fingerprint))

    async def duplicates(self, sender: str, fingerprint: str) -> dict[str, Record]:
        """The identical tasks that are running or unknown."""
        members: Any = await self._redis.smembers(self._duplicates_key(sender, fingerprint))
        return {task: record for task in map(bytes.decode, members) if (record := await self.read(task))}

    async def forestall(self, task: str, sender: str, holder: str, answer: Answer) -> None:
        """Ends a task that has not been recorded, so that it never will be."""
        fields = self._stored({"holder": holder, "state": "ended", "answer": answer.SerializeToString()})
        async with self._memory.reserving(sender, len(holder), _key(task), under_way=True):
            await self._open([_key(task), LEASES, LEASES], [task, 0, LIFETIME, "", *fields])

    async def update(
        self, task: str, held_by: str, state: Literal["running", "ended", "unknown"], **fields: str | bytes | int
    ) -> bool:
        arguments = [task, held_by, state, MARGIN, SHORT_LIFETIME, *self._stored(fields)]
        changed = bool(await self._update([_key(task), LEASES], arguments))
        if changed and state != "running":
            await self._bus.try_signal(_key(task))
        return changed

    async def report(self, instance: str, answer: Answer) -> None:
        running, task = answer.kind == Answer.KIND_RUNNING, answer.id
        sender = await self._sender_of(task) or instance.partition("/")[0]
        try:
            self._memory.admit(sender, answer.ByteSize(), under_way=True)
        except NoRoomError:
            if running:
                return
            answer = Answer(id=task, kind=Answer.KIND_FAILED, message="Redis had no room for its answer")
        if await self.update(task, instance, "running" if running else "ended", answer=answer.SerializeToString()):
            self._memory.charge(Account("records", sender), _key(task))

    async def renew(self, instance: str, tasks: Collection[str], lease: float = LEASE) -> list[str]:
        """Returns the tasks that the instance should stop."""
        stop = await self._renew([LEASES, *map(_key, tasks)], [instance, lease, OVERTIME, *tasks])
        return [task.decode() for task in stop]

    async def abandon(self, instance: str, tasks: Collection[str]) -> None:
        if tasks:
            await self.renew(instance, tasks, lease=0)
            self.abandoned.set()

    async def lapsed(self, turn: float) -> list[str]:
        return [task.decode() for task in await self._lapse([LEASES], [turn])]

    async def forget(self, task: str) -> None:
        await self._redis.zrem(LEASES, task)

    async def read(self, task: str) -> Record | None:
        stored: Any = await self._redis.hgetall(_key(task))
        kinds = Record.__annotations__
        fields = {name.decode(): kinds[name.decode()](value) for name, value in stored.items()}
        fields |= {name: self._seal.decrypt(fields[name]) for name in _SEALED if name in fields}
        return Record(**fields) if fields else None

    async def ended(self, task: str, wait: float) -> Record | None:
        """The record, once the task is no longer running or the time is up."""
        give_up = time.monotonic() + wait
        with self._bus.watching(_key(task)) as woken:
            while (record := await self.read(task)) and record.state == b"running" and time.monotonic() < give_up:
                await wait_for_event(woken, min(give_up - time.monotonic(), 1.0))
        return record

    async def _sender_of(self, task: str) -> str:
        """The agent that sent the task. Empty once the task has stopped running."""
        sealed: Any = await self._redis.hget(_key(task), "invocation")
        hops = Invocation.FromString(self._seal.decrypt(sealed)).lineage.hops
        return hops[-1].agent if hops else ""

    def _stored(self, fields: Mapping[str, Any]) -> list[Any]:
        sealed = {name: self._seal.encrypt(fields[name]) for name in _SEALED if name in fields}
        return list(chain(*{**fields, **sealed}.items()))

    def _duplicates_key(self, sender: str, fingerprint: str) -> str:
        return f"reach:{{tasks}}:twins:{self._seal.name(sender, fingerprint)}"


def _key(task: str) -> str:
    return f"reach:{{tasks}}:task:{task}"
