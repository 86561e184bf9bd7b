"""Chooses an instance, and carries an invocation to it at most once, on this replica or another.

Each replica reads one Redis list. An invocation that can still be taken back from a list was provably not delivered.
"""

import asyncio
import contextlib
import random
import time
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache
from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.common.background import Background
from agent_reach.v1.provide_pb2 import Answer, Invocation
from agent_reach.v1.relay_pb2 import Relayed
from control_plane.features.providers.directory import Directory, Instance
from control_plane.features.providers.sessions import lost, unsent
from control_plane.state.seal import Seal

_MEMORY = 0.8  # the weight of the past in an average
_LEAST_SUCCESS = 0.1  # so that an instance which has failed is still tried now and then
_SAME_SPEED = 0.02  # seconds; a smaller difference is noise
FAILURES_TO_REPLACE = 3

PICKUP_TIMEOUT = 1.0  # a live replica reads its list within this time
LIST_LIFETIME = 60


@dataclass(slots=True)
class Score:
    success: float = 1.0
    seconds: float | None = None  # the average time of successes only, since failing fast is no merit
    failures_in_a_row: int = 0

    def note(self, succeeded: bool, seconds: float) -> None:
        self.success = _MEMORY * self.success + (1 - _MEMORY) * succeeded
        self.failures_in_a_row = 0 if succeeded else self.failures_in_a_row + 1
        if succeeded:
            self.seconds = seconds if self.seconds is None else _MEMORY * self.seconds + (1 - _MEMORY) * seconds


def choose(scores: Mapping[str, Score], loads: Mapping[str, int], chance: random.Random) -> str:
    """Picks an instance at random, weighted by success, speed and load. An untimed one counts as the fastest."""
    best = min((score.seconds for score in scores.values() if score.seconds is not None), default=0.0)
    weights = [
        max(score.success, _LEAST_SUCCESS) ** 2 / ((score.seconds or best) + _SAME_SPEED) / (loads[name] + 1) ** 2
        for name, score in scores.items()
    ]
    return chance.choices(list(scores), weights)[0]


class Router:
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
        message: Any = Relayed(origin=self._directory.replica, instance=instance.name, invocation=invocation)
        message = self._seal.encrypt(message.SerializeToString())
        key = _key(invocation)
        answer = self._waiting[key] = asyncio.get_running_loop().create_future()
        try:
            await self._post(instance.replica, message)
            await asyncio.wait([answer], timeout=PICKUP_TIMEOUT)
            if not answer.done() and await self._redis.lrem(_list_of(instance.replica), 1, message):
                return unsent("the control plane replica of its provider is away")
            while not answer.done() and instance.replica in self._directory.replicas and time.monotonic() < give_up:
                await asyncio.wait([answer], timeout=PICKUP_TIMEOUT)
            return answer.result() if answer.done() else lost("no answer came from its provider")
        except RedisError:
            return lost("the control plane cannot use Redis")
        finally:
            del self._waiting[key]

    async def _post(self, replica: str, message: bytes) -> None:
        pipeline: Any = self._redis.pipeline(transaction=False)
        await pipeline.rpush(_list_of(replica), message).expire(_list_of(replica), LIST_LIFETIME).execute()

    async def _listen(self) -> None:
        try:
            popped: Any = await self._redis.blpop([_list_of(self._directory.replica)], 2)
        except RedisError:
            await asyncio.sleep(0.2)
            return
        message = Relayed.FromString(self._seal.decrypt(popped[1]) if popped else b"")
        if message.HasField("invocation"):
            self._background.spawn(self._answer(message))
        elif (waiting := self._waiting.get(message.answer.id)) and not waiting.done():
            waiting.set_result(message.answer)

    async def _answer(self, message: Relayed) -> None:
        answer = await self._ask_here(message.instance, message.invocation)
        answer.id = _key(message.invocation)
        with contextlib.suppress(RedisError):
            await self._post(message.origin, self._seal.encrypt(Relayed(answer=answer).SerializeToString()))


def _key(invocation: Invocation) -> str:
    return f"{invocation.id}:{invocation.step}"


def _list_of(replica: str) -> str:
    return f"reach:{{relay:{replica}}}:letters"
