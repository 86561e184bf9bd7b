"""Each agent's kept results, in Redis. Redis itself never evicts, so the store does: oldest first."""

from redis.asyncio import Redis

from agent_reach.core.results.gate import LIFETIME, OVERHEAD_BYTES
from control_plane.state.redis import load_script, server_time

BYTES_AN_AGENT = 64 * 2**20


class ResultStore:
    def __init__(self, redis: Redis, capacity: int = BYTES_AN_AGENT, lifetime: int = LIFETIME) -> None:
        self._redis, self._capacity, self._lifetime = redis, capacity, lifetime
        self._keep = load_script(redis, __file__, "keep.lua")

    async def keep(self, agent: str, key: str, content: bytes) -> None:
        await self._keep(keys_of(agent), [key, content, self._lifetime, self._capacity, OVERHEAD_BYTES])

    async def evict(self, agent: str, size: int) -> None:
        """Drops the oldest results, until `size` bytes are freed."""
        keys = keys_of(agent)
        in_use = int(await self._redis.get(keys[2]) or 0)
        await self._keep(keys, ["", "", self._lifetime, in_use - size, OVERHEAD_BYTES])

    async def load(self, agent: str, key: str) -> bytes:
        """Empty if it is unknown or has expired."""
        contents, expiries, _ = keys_of(agent)
        expiry = await self._redis.zscore(expiries, key)
        if expiry is None or expiry / 1e6 <= await server_time(self._redis):
            return b""
        content = await self._redis.hget(contents, key)
        return content if isinstance(content, bytes) else b""


def keys_of(agent: str) -> list[str]:
    return [f"reach:{{results:{agent}}}:{part}" for part in ("contents", "expiries", "bytes")]
