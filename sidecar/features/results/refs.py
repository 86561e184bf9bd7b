"""Whole results, kept under refs.

- A result is stored under a digest of its ref and its call's context, so under any other context it does not exist.
- It is with the control plane before its ref is given out, so any sidecar of the agent can serve it at once.
- This sidecar keeps a copy, and serves that when there is no control plane.
"""

import secrets
import zlib
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from cachetools import TTLCache

from agent_reach.common.exact_json import digest
from agent_reach.common.failure import Failure
from agent_reach.core.policy.end_users import access_label_for, scoped
from agent_reach.core.results.gate import LIFETIME, MAX_RESULT_BYTES, OVERHEAD_BYTES
from agent_reach.runtime.offload import offload_if_large
from agent_reach.v1 import results_pb2, results_pb2_grpc
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Judged
from sidecar.pipeline.plan import Plan

REF_BYTES = 8
_SHARING_TIMEOUT = 2.0


class Kept(msgspec.Struct, array_like=True):
    capability: str
    access_label: str
    source: str
    compressed: bytes
    holds_files: bool = False  # it is a list of file values, which no model may read
    made_from: dict[str, str] = {}  # as in `Call`
    one_page: bool = False  # of a longer list
    judged: tuple[Judged, ...] = ()
    received_by: str = ""  # the run, for an agent with `after_untrusted`
    is_untrusted: bool = False

    def data_json(self) -> bytes:
        return zlib.decompress(self.compressed)


def policy_hash_of(plan: Plan) -> str:
    """Changes with anything that decides which calls of a capability are allowed, and what they may return.

    Comparing it stands in for judging the call again, which would mean storing its parameters, secret ones too.
    """
    constraints = [(grant.params, grant.require_context, grant.bind) for grant in plan.grants]
    result = plan.capability.result
    policy = [list(filter(any, constraints)), repr((result.fields, result.redact)), plan.capability.output]
    # A result that was kept before its query had any precondition has no parameters to judge.
    return digest([*policy, "judged"] if plan.preconditions and not plan.capability.is_action else policy)


class Refs:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._stub = results_pb2_grpc.ResultsStub(link.channel)
        self._own: TTLCache[str, bytes] = TTLCache(
            MAX_RESULT_BYTES + OVERHEAD_BYTES, LIFETIME, getsizeof=lambda content: len(content) + OVERHEAD_BYTES
        )

    async def keep(
        self,
        plan: Plan,
        call: Call,
        source: str,
        data_json: bytes,
        *,
        holds_files: bool = False,
        one_page: bool = False,
    ) -> str:
        """The new ref: empty if the result is too large to keep."""
        compressed = await offload_if_large(len(data_json), lambda: zlib.compress(data_json, 1))
        label = access_label_for(policy_hash_of(plan), call.end_user)
        kept = Kept(plan.name, label, source, compressed, holds_files, dict(call.made_from), one_page, call.judged)
        if plan.agent.after_untrusted:
            kept.received_by, kept.is_untrusted = call.request.run_id, call.brings_untrusted
        content = msgspec.msgpack.encode(kept)
        if len(content) > MAX_RESULT_BYTES:
            return ""
        ref = secrets.token_hex(REF_BYTES)
        key = scoped(ref, call.request.context)
        self._own[key] = content
        if self._link.connected and call.remaining > 0:
            with suppress(Failure):
                request = results_pb2.KeptResult(key=key, content=content)
                await self._link.call(self._stub.Keep, request, min(call.remaining, _SHARING_TIMEOUT))
        return ref

    async def load(self, ref: str, context: Mapping[str, str]) -> Kept | None:
        """Raises `Failure` if only the control plane could tell, and it cannot be reached."""
        key = scoped(ref, context)
        content = self._own.get(key)
        if content is None:
            content = (await self._link.call(self._stub.Load, results_pb2.LoadResultRequest(key=key))).content
        return msgspec.msgpack.decode(content, type=Kept) if content else None
