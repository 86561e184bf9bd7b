"""The `Results` service, and each agent's kept results. Redis never evicts, so the store does: oldest first."""

from redis.asyncio import Redis

from agent_reach.core.results.gate import LIFETIME, MAX_RESULT_BYTES, OVERHEAD_BYTES
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1 import results_pb2 as pb
from control_plane.features.memory.memory import Memory
from control_plane.features.memory.shares import Account
from control_plane.state.redis import load_script, server_time
from control_plane.state.rpc import Refusal, allow
from control_plane.state.seal import Seal

BYTES_AN_AGENT = 64 * 2**20

MAX_KEY_LENGTH = 64
MAX_JOB_BYTES = 2**16
JOB_BYTES_AN_AGENT = 16 * 2**20
JOB_LIFETIME = 24 * 3600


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
        """The result, which is empty if it is unknown or has expired."""
        contents, expiries, _ = keys_of(agent)
        expiry = await self._redis.zscore(expiries, key)
        if expiry is None or expiry / 1e6 <= await server_time(self._redis):
            return b""
        content = await self._redis.hget(contents, key)
        return content if isinstance(content, bytes) else b""


def keys_of(agent: str) -> list[str]:
    return [f"reach:{{results:{agent}}}:{part}" for part in ("contents", "expiries", "bytes")]


class ResultsService:
    def __init__(self, results: ResultStore, jobs: ResultStore, seal: Seal, memory: Memory) -> None:
        self._results, self._jobs, self._seal, self._memory = results, jobs, seal, memory

    async def evict(self, account: Account, size: int) -> None:
        await self._results.evict(account.owner, size)
        self._memory.charge(account, *keys_of(account.owner))

    @allow(Role.AGENT)
    async def keep(self, request: pb.KeptResult, caller: Identity) -> pb.ResultKept:
        content, most = request.content, MAX_JOB_BYTES if request.is_job else MAX_RESULT_BYTES
        if not 0 < len(request.key) <= MAX_KEY_LENGTH or len(content) > most:
            raise Refusal(f"A key is 1 to {MAX_KEY_LENGTH} characters, and its content at most {most:,} bytes.")
        store, owner = self._place(caller, request.is_job)
        if request.is_job:  # the job is running, and would be lost without its handle
            reservation = self._memory.reserving(caller.name, len(content), *keys_of(owner), under_way=True)
        else:
            reservation = self._memory.reserving_evictable(
                Account("results", caller.name), len(content), *keys_of(owner)
            )
        async with reservation:
            await store.keep(owner, request.key, self._seal.encrypt_marked(content))
        return pb.ResultKept()

    @allow(Role.AGENT)
    async def load(self, request: pb.LoadResultRequest, caller: Identity) -> pb.KeptResult:
        store, owner = self._place(caller, request.is_job)
        content = self._seal.decrypt_marked(await store.load(owner, request.key))
        return pb.KeptResult(key=request.key, content=content, is_job=request.is_job)

    def _place(self, caller: Identity, is_job: bool) -> tuple[ResultStore, str]:
        # No agent's name has a colon.
        return (self._jobs, f"{caller.name}:jobs") if is_job else (self._results, caller.name)
