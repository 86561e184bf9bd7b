"""Lets any replica list the sidecars of all. Each writes its own list to Redis, and a dead replica's goes stale."""

import asyncio
import contextlib
import secrets
import struct
from collections import Counter
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.common.background import wait_for_event
from agent_reach.v1 import fleet_pb2 as pb
from control_plane.features.fleet.fleet import Fleet
from control_plane.state.connecting import FORMAT
from control_plane.state.redis import server_time

ROSTERS = "reach:{fleet}:rosters"
INTERVAL = 2.0
STALE_AFTER = 3 * INTERVAL
MAX_BYTES_AN_AGENT = 2**20
_WRITTEN_AT = struct.Struct("!d")


class Roster:
    def __init__(self, redis: Redis, fleet: Fleet) -> None:
        self.changed = asyncio.Event()
        self._redis, self._fleet = redis, fleet
        self._replica = f"{secrets.token_hex(8)}:{FORMAT}".encode()  # a name with no format is of format 1

    async def publish(self) -> None:
        await wait_for_event(self.changed, INTERVAL)
        with contextlib.suppress(RedisError):
            written_at = _WRITTEN_AT.pack(await server_time(self._redis))
            mine = pb.FleetStatus(sidecars=self._mine()).SerializeToString()
            await self._redis.hset(ROSTERS, self._replica, written_at + mine)
        await asyncio.sleep(0.05)  # a thousand acknowledgements make one write

    async def withdraw(self) -> None:
        with contextlib.suppress(RedisError):
            await self._redis.hdel(ROSTERS, self._replica)

    async def sidecars(self) -> list[pb.SidecarState]:
        now = await server_time(self._redis)
        rosters: Any = await self._redis.hgetall(ROSTERS)
        states: list[pb.SidecarState] = []
        for replica, roster in rosters.items():
            if is_stale(_age(roster, now)):
                await self._redis.hdel(ROSTERS, replica)
            elif replica != self._replica:
                states += pb.FleetStatus.FromString(roster[_WRITTEN_AT.size :]).sidecars
        # A sidecar that has just moved to another replica is on two lists.
        newest = {(state.agent, state.name): state for state in [*states, *self._mine()]}
        return [newest[key] for key in sorted(newest)]

    def _mine(self) -> list[pb.SidecarState]:
        """An agent's are left out past a size, since a sidecar can open any number of streams."""
        states, sizes = [], Counter[str]()
        named = (session.state for session in self._fleet.sessions if session.state.name)
        for state in sorted(named, key=pb.SidecarState.ByteSize):
            sizes[state.agent] += state.ByteSize()
            if sizes[state.agent] <= MAX_BYTES_AN_AGENT:
                states.append(state)
        return states


async def ages_of_older_replicas(redis: Redis) -> list[float]:
    """For each listed replica that cannot read this release's format, the seconds since it last wrote."""
    now = await server_time(redis)
    rosters: Any = await redis.hgetall(ROSTERS)
    return [_age(roster, now) for name, roster in rosters.items() if int(name.partition(b":")[2] or 1) < FORMAT]


def is_stale(age: float) -> bool:
    return age > STALE_AFTER


def _age(roster: bytes, now: float) -> float:
    return now - float(_WRITTEN_AT.unpack_from(roster)[0])
