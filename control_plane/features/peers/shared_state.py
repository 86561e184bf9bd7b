"""Versioned values of a run, open to the agent that began it and to those that were handed its tasks."""

from typing import Any

from redis.asyncio import Redis

from agent_reach.common import exact_json
from agent_reach.common.built_ins import VERSION_CONFLICT
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Code, Failure
from agent_reach.v1.peers_pb2 import StateEntry
from control_plane.features.memory.memory import Memory
from control_plane.features.providers.calls import LIFETIME, run_key, takes_part
from control_plane.state.redis import RedisReplicas, load_script
from control_plane.state.seal import Seal

MAX_KEYS = 256
MAX_VALUE_BYTES = 2**16


class SharedState:
    """The methods raise `Failure` or `NoRoomError`, having changed nothing."""

    def __init__(self, redis: Redis, replicas: RedisReplicas | None, seal: Seal, memory: Memory) -> None:
        self._redis, self._seal, self._memory = redis, seal, memory
        self._put = load_script(redis, __file__, "put.lua", replicas)

    async def get(self, entry: StateEntry, agent: str) -> JsonObject:
        state = await self._state_key(entry, agent)
        stored: Any = await self._redis.hmget(state, [f"value:{entry.key}", f"version:{entry.key}"])
        return {"value": exact_json.loads(self._seal.decrypt(stored[0]) or "null"), "version": int(stored[1] or 0)}

    async def put(self, entry: StateEntry, agent: str) -> JsonObject:
        state, value = await self._state_key(entry, agent), entry.value_json.encode()
        if len(value) > MAX_VALUE_BYTES:
            message = f"The value is {len(value):,} bytes, and the limit is {MAX_VALUE_BYTES:,}."
            raise Failure(Code.TOO_LARGE, message, "Store less. Nothing was changed.")
        exact_json.loads(value)  # a value that is not JSON would make every read fail
        receipt = f"{state}:{exact_json.digest([agent, entry.write_id])}"
        arguments = [entry.key, entry.version, self._seal.encrypt(value), MAX_KEYS, LIFETIME]
        async with self._memory.reserving(entry.owner or agent, entry.ByteSize(), state, receipt):
            verdict, version = await self._put([state, receipt], arguments)
        if verdict == b"full":
            raise Failure(Code.TOO_LARGE, f"A run's state has at most {MAX_KEYS} keys.", "Use one that it has.")
        if verdict == b"conflict":
            message = f"Its version is {version}, not {entry.version}. Nothing was changed."
            raise Failure(VERSION_CONFLICT, message, "Read it again, and make your change to what it holds now.")
        return {"version": version}

    async def _state_key(self, entry: StateEntry, agent: str) -> str:
        run = (entry.owner or agent, entry.run_id, entry.context)
        if not await takes_part(self._redis, agent, *run):
            raise Failure(Code.NOT_ALLOWED, "This agent has been handed no task of such a run.", "Check the run's id.")
        return run_key(*run, "state")
