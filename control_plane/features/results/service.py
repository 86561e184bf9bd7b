"""The `Results` service."""

from agent_reach.core.results.gate import MAX_RESULT_BYTES
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1 import results_pb2 as pb
from control_plane.app.core import Core
from control_plane.features.memory.memory import Memory
from control_plane.features.memory.shares import Account
from control_plane.features.results.store import ResultStore, keys_of
from control_plane.state.rpc import Refusal, allow
from control_plane.state.seal import Seal

MAX_KEY_LENGTH = 64
MAX_JOB_BYTES = 2**16
JOB_BYTES_AN_AGENT = 16 * 2**20
JOB_LIFETIME = 24 * 3600


async def install(core: Core) -> None:
    results, jobs = ResultStore(core.redis), ResultStore(core.redis, JOB_BYTES_AN_AGENT, JOB_LIFETIME)
    service = ResultsService(results, jobs, await core.vault.seal("results"), core.memory)
    core.services.add(pb, "Results", service)
    core.memory.evictors["results"] = service.evict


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
        if request.is_job:  # which is running, and would be lost without its handle
            keeping = self._memory.keeping(caller.name, len(content), *keys_of(owner), under_way=True)
        else:
            keeping = self._memory.keeping_evictable(Account("results", caller.name), len(content), *keys_of(owner))
        async with keeping:
            await store.keep(owner, request.key, self._seal.close_marked(content))
        return pb.ResultKept()

    @allow(Role.AGENT)
    async def load(self, request: pb.LoadResultRequest, caller: Identity) -> pb.KeptResult:
        store, owner = self._place(caller, request.is_job)
        content = self._seal.open_marked(await store.load(owner, request.key))
        return pb.KeptResult(key=request.key, content=content, is_job=request.is_job)

    def _place(self, caller: Identity, is_job: bool) -> tuple[ResultStore, str]:
        # No agent's name has a colon.
        return (self._jobs, f"{caller.name}:jobs") if is_job else (self._results, caller.name)
