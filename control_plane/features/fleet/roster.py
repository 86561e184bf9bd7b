"""Lets any replica list the sidecars of all replicas."""

import asyncio
import contextlib
import struct
from collections import Counter

from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.common.background import wait_for_event
from agent_reach.v1 import fleet_pb2 as pb
from control_plane.features.fleet.fleet import Fleet
from control_plane.state.presence import Presence

ROSTERS = "reach:{fleet}:rosters"
INTERVAL = 2.0
MAX_BYTES_AN_AGENT = 2**20
_WRITTEN_AT = struct.Struct("!d")


class Roster:
    def __init__(self, redis: Redis, fleet: Fleet) -> None:
        self.changed = asyncio.Event()
        self.presence = Presence(redis, ROSTERS, _encode, _decode)  # every replica is on it, even with no sidecar
        self._fleet = fleet

    async def publish(self) -> None:
        await wait_for_event(self.changed, INTERVAL)
        with contextlib.suppress(RedisError):
            await self.presence.publish(pb.FleetStatus(sidecars=self._mine()).SerializeToString())
        await asyncio.sleep(0.05)  # so that a thousand acknowledgements make one write

    async def withdraw(self) -> None:
        with contextlib.suppress(RedisError):
            await self.presence.withdraw()

    async def sidecars(self) -> list[pb.SidecarState]:
        others = [listed for name, listed in (await self.presence.live()).items() if name != self.presence.replica]
        states = [state for listed in others for state in pb.FleetStatus.FromString(listed).sidecars]
        # A sidecar that has just moved to another replica is on two lists.
        newest = {(state.agent, state.name): state for state in [*states, *self._mine()]}
        return [newest[key] for key in sorted(newest)]

    def _mine(self) -> list[pb.SidecarState]:
        """This replica's sidecars, up to a size for each agent, since a sidecar can open any number of streams."""
        states, sizes = [], Counter[str]()
        named = (session.state for session in self._fleet.sessions if session.state.name)
        for state in sorted(named, key=pb.SidecarState.ByteSize):
            sizes[state.agent] += state.ByteSize()
            if sizes[state.agent] <= MAX_BYTES_AN_AGENT:
                states.append(state)
        return states


def _encode(written_at: float, sidecars: bytes) -> bytes:
    return _WRITTEN_AT.pack(written_at) + sidecars


def _decode(field: bytes) -> tuple[float, bytes]:
    return _WRITTEN_AT.unpack_from(field)[0], field[_WRITTEN_AT.size :]
