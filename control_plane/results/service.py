"""The `Results` service."""

from agent_reach.gate.refs import MAX_RESULT_BYTES
from agent_reach.tokens import Identity, Role
from agent_reach.v1 import results_pb2 as pb
from control_plane.access.rpc import Refusal, allow
from control_plane.actions.seal import Seal
from control_plane.core import Core
from control_plane.results.store import ResultStore

MAX_KEY_LENGTH = 64
MAX_JOB_BYTES = 2**16
JOB_BYTES_AN_AGENT = 16 * 2**20
JOB_LIFETIME = 24 * 3600


async def install(core: Core) -> None:
    results, jobs = ResultStore(core.redis), ResultStore(core.redis, JOB_BYTES_AN_AGENT, JOB_LIFETIME)
    core.services.add(pb, "Results", ResultsService(results, jobs, await core.vault.seal("results")))


class ResultsService:
    def __init__(self, results: ResultStore, jobs: ResultStore, seal: Seal) -> None:
        self._results, self._jobs, self._seal = results, jobs, seal

    @allow(Role.AGENT)
    async def keep(self, request: pb.KeptResult, caller: Identity) -> pb.ResultKept:
        content, most = request.content, MAX_JOB_BYTES if request.is_job else MAX_RESULT_BYTES
        if len(request.key) > MAX_KEY_LENGTH or len(content) > most:
            raise Refusal(f"A key is at most {MAX_KEY_LENGTH} characters, and its content {most:,} bytes.")
        store, owner = self._place(caller, request.is_job)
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
