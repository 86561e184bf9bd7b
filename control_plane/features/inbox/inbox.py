"""The one place for notices to the operator, and the `Inbox` service. A notice stays until it is dismissed."""

import logging
import time
from typing import Any, cast

import grpc
import msgspec
from redis.asyncio import Redis

from agent_reach.common.clock import rfc3339
from agent_reach.common.exact_json import digest
from agent_reach.runtime.tokens import APPROVERS, READERS, Identity, Role
from agent_reach.v1 import inbox_pb2 as pb
from control_plane.features.inbox.decisions import Decisions
from control_plane.state.redis import load_script
from control_plane.state.rpc import Refusal, allow

NOTICES = "reach:{inbox}:notices"
UNFORWARDED = "reach:{inbox}:unforwarded"
OPENED_BY = "reach:{inbox}:opened-by:"
MAX_MESSAGE_LENGTH = 2000
MAX_OPEN_FOR_AGENT = 100
MORE = "more"  # the subject of the summary notice that stands for an agent's notices past its limit

log = logging.getLogger(__name__)

SIDECAR_KINDS = ("audit", "breaker", "connector", "drift")  # other kinds raise alerts or offer decisions


class Notice(msgspec.Struct):
    id: str
    kind: str
    subject: str
    message: str
    agent: str
    time: float


def notice_id(kind: str, subject: str, agent: str = "") -> str:
    return digest([kind, subject, agent])[:12]


class Inbox:
    def __init__(self, redis: Redis) -> None:
        self.has_webhook = False
        self.decisions = Decisions(redis)
        self._redis = redis
        self._post = load_script(redis, __file__, "post.lua")

    async def post(self, kind: str, subject: str, message: str, agent: str = "", *, caused_by: str = "") -> None:
        """Opens a notice, or updates the open one with the same kind, subject and agent.

        Give `caused_by` if an agent can cause any number of such notices. Past that agent's limit for the kind, one
        summary notice stands for the rest.
        """
        if not await self._store(kind, subject, message, agent, caused_by and f"{caused_by}:{kind}"):
            log.info("No room for a notice (%s, %s): %s", kind, subject, message[:MAX_MESSAGE_LENGTH])
            summary = (
                f"{caused_by} has over {MAX_OPEN_FOR_AGENT} notices of this kind, and the rest are only in the log."
            )
            await self._store(kind, MORE, f"{summary} The latest: {message}", caused_by, "")

    async def post_for_sidecar(self, kind: str, subject: str, message: str, agent: str) -> None:
        """Like `post`. A new notice is dropped while the agent's sidecars have their limit open, of all kinds."""
        await self._store(kind, subject, message, agent, agent)

    async def _store(self, kind: str, subject: str, message: str, agent: str, limited_as: str) -> bool:
        notice = Notice(
            notice_id(kind, subject, agent), kind, subject, message[:MAX_MESSAGE_LENGTH], agent, time.time()
        )
        queued_at = notice.time if self.has_webhook else ""
        keys = [NOTICES, UNFORWARDED, OPENED_BY + limited_as]
        at_most = MAX_OPEN_FOR_AGENT if limited_as else 0
        verdict: int = await self._post(keys, [notice.id, msgspec.json.encode(notice), queued_at, at_most])
        if verdict == 1:
            log.warning("Notice %s (%s, %s): %s", notice.id, kind, subject, notice.message)
        return verdict >= 0

    async def notices(self) -> list[Notice]:
        notices = [msgspec.json.decode(stored, type=Notice) for stored in await self._redis.hvals(NOTICES)]
        return sorted(notices, key=lambda notice: notice.time)

    async def is_open(self, identifier: str) -> bool:
        return bool(await self._redis.hexists(NOTICES, identifier))

    async def dismiss(self, identifier: str) -> Notice | None:
        stored: Any = await self._redis.hget(NOTICES, identifier)
        if stored:
            await self.forwarded(identifier)  # or the queue would grow for as long as the webhook is down
            await self._redis.hdel(NOTICES, identifier)
        return msgspec.json.decode(stored, type=Notice) if stored else None

    async def next_to_forward(self) -> Notice | None:
        """The oldest open notice that the webhook has not taken."""
        while oldest := cast(list[bytes], await self._redis.zrange(UNFORWARDED, 0, 0)):
            stored: Any = await self._redis.hget(NOTICES, oldest[0])
            if stored:
                return msgspec.json.decode(stored, type=Notice)
            await self.forwarded(oldest[0].decode())
        return None

    async def forwarded(self, identifier: str) -> None:
        await self._redis.zrem(UNFORWARDED, identifier)


class InboxService:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    @allow(Role.AGENT)
    async def post(self, request: pb.Notice, caller: Identity) -> pb.Posted:
        if request.kind not in SIDECAR_KINDS:
            raise Refusal(f"A sidecar's notice is of one of these kinds: {', '.join(SIDECAR_KINDS)}.")
        await self._inbox.post_for_sidecar(request.kind, request.subject[:300], request.message, caller.name)
        return pb.Posted()

    @allow(*READERS)
    async def list(self, request: pb.ListNoticesRequest, caller: Identity) -> pb.Notices:
        notices = await self._inbox.notices()
        return pb.Notices(notices=[_message(notice) for notice in notices if request.kind in ("", notice.kind)])

    @allow(*APPROVERS)
    async def dismiss(self, request: pb.Notice, caller: Identity) -> pb.Notice:
        notice = await self._inbox.dismiss(request.id)
        if notice is None:
            refusal = Refusal(f"No open notice has the id {request.id!r}.", grpc.StatusCode.NOT_FOUND)
            raise await self._inbox.decisions.explained(request.id, refusal)
        await self._inbox.decisions.record(request.id, "dismissed", caller.name)
        return _message(notice)


def _message(notice: Notice) -> pb.Notice:
    return pb.Notice(**msgspec.structs.asdict(notice) | {"time": rfc3339(notice.time)})
