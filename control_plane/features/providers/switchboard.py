"""Carries an invocation to an instance, on this replica or another, at most once.

Each replica reads one Redis list. An invocation that can still be taken back from a list was provably not delivered.
"""

import asyncio
import contextlib
import random
import time
from collections import Counter
from collections.abc import Collection
from typing import Any

from cachetools import LRUCache
from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.common.background import Background
from agent_reach.v1.provide_pb2 import Answer, Invocation
from agent_reach.v1.relay_pb2 import Relayed
from control_plane.features.providers.directory import Directory, Instance
from control_plane.features.providers.scores import Score, choose
from control_plane.features.providers.sessions import lost, unsent
from control_plane.state.seal import Seal

PATIENCE = 1.0  # by when a live replica has read its list
LIST_LIFETIME = 60


class Switchboard:
    def __init__(self, redis: Redis, directory: Directory, background: Background, seal: Seal) -> None:
        self._redis, self._directory, self._background, self._seal = redis, directory, background, seal
        self._waiting: dict[str, asyncio.Future[Answer]] = {}
        self._asking: Counter[str] = Counter()
        self._scores: LRUCache[tuple[str, str], Score] = LRUCache(100_000)
        self._chance = random.Random()
        background.repeat(self._listen)

    def candidates(self, agent: str, capability: str, tried: Collection[str] = ()) -> dict[str, Instance]:
        instances = self._directory.instances_of(agent)
        return {i.name: i for i in instances if i.taking and capability in i.digests and i.name not in tried}

    def score(self, instance: str, capability: str) -> Score:
        return self._scores.setdefault((instance, capability), Score())

    def best(self, candidates: dict[str, Instance], capability: str) -> Instance:
        scores = {name: self.score(name, capability) for name in candidates}
        loads = {name: max(instance.load, self._asking[name]) for name, instance in candidates.items()}
        return candidates[choose(scores, loads, self._chance)]

    async def ask(self, instance: Instance, invocation: Invocation) -> Answer:
        self._asking[instance.name] += 1
        try:
            if instance.replica == self._directory.replica:
                return await self._ask_here(instance.name, invocation)
            return await self._ask_elsewhere(instance, invocation)
        finally:
            self._asking -= Counter([instance.name])

    async def _ask_here(self, instance: str, invocation: Invocation) -> Answer:
        session = next((s for s in self._directory.sessions if s.instance == instance and s.taking), None)
        return await session.ask(invocation) if session else unsent("its provider went away")

    async def _ask_elsewhere(self, instance: Instance, invocation: Invocation) -> Answer:
        give_up = time.monotonic() + invocation.lineage.time_left_ms / 1000
        letter: Any = Relayed(origin=self._directory.replica, instance=instance.name, invocation=invocation)
        letter = self._seal.close(letter.SerializeToString())
        key = _key(invocation)
        answer = self._waiting[key] = asyncio.get_running_loop().create_future()
        try:
            await self._post(instance.replica, letter)
            await asyncio.wait([answer], timeout=PATIENCE)
            if not answer.done() and await self._redis.lrem(_list_of(instance.replica), 1, letter):
                return unsent("the control plane replica of its provider is away")
            while not answer.done() and instance.replica in self._directory.replicas and time.monotonic() < give_up:
                await asyncio.wait([answer], timeout=PATIENCE)
            return answer.result() if answer.done() else lost("no answer came from its provider")
        except RedisError:
            return lost("the control plane cannot use Redis")
        finally:
            del self._waiting[key]

    async def _post(self, replica: str, letter: bytes) -> None:
        pipeline: Any = self._redis.pipeline(transaction=False)
        await pipeline.rpush(_list_of(replica), letter).expire(_list_of(replica), LIST_LIFETIME).execute()

    async def _listen(self) -> None:
        try:
            popped: Any = await self._redis.blpop([_list_of(self._directory.replica)], 2)
        except RedisError:
            await asyncio.sleep(0.2)
            return
        letter = Relayed.FromString(self._seal.open(popped[1]) if popped else b"")
        if letter.HasField("invocation"):
            self._background.spawn(self._answer(letter))
        elif (waiting := self._waiting.get(letter.answer.id)) and not waiting.done():
            waiting.set_result(letter.answer)

    async def _answer(self, letter: Relayed) -> None:
        answer = await self._ask_here(letter.instance, letter.invocation)
        answer.id = _key(letter.invocation)
        with contextlib.suppress(RedisError):
            await self._post(letter.origin, self._seal.close(Relayed(answer=answer).SerializeToString()))


def _key(invocation: Invocation) -> str:
    return f"{invocation.id}:{invocation.step}"


def _list_of(replica: str) -> str:
    return f"reach:{{relay:{replica}}}:letters"
