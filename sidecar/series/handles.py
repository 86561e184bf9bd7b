"""Unfinished jobs, kept under handles. A job is stored under its call's context, so under another it does not exist."""

from collections.abc import Mapping

import msgspec

from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Failure
from agent_reach.core.policy.end_users import scoped
from agent_reach.v1 import results_pb2, results_pb2_grpc
from sidecar.link.link import Link


class Job(msgspec.Struct):
    handle: str
    capability: str  # that submitted it
    terms: str  # under which it was allowed
    params: JsonObject  # that identify it upstream
    since: int  # the Unix time before which no callback of it can have come


class Handles:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._stub = results_pb2_grpc.ResultsStub(link.channel)

    async def keep(self, job: Job, context: Mapping[str, str]) -> bool:
        request = results_pb2.KeptResult(key=scoped(job.handle, context), content=exact_json.encode(job), is_job=True)
        try:
            await self._link.call(self._stub.Keep, request)
        except Failure:
            return False
        return True

    async def load(self, handle: str, context: Mapping[str, str]) -> Job | None:
        """Raises `Failure` if the control plane cannot be reached."""
        request = results_pb2.LoadResultRequest(key=scoped(handle, context), is_job=True)
        kept = await self._link.call(self._stub.Load, request)
        return Job(**exact_json.loads(kept.content)) if kept.content else None
