"""The one place for notices to the operator. A notice stays until it is dismissed."""

import logging
import time
from typing import Any, cast

import msgspec
from redis.asyncio import Redis

from agent_reach.common.exact_json import digest
from control_plane.state.redis import load_script

NOTICES = "reach:{inbox}:notices"
UNFORWARDED = "reach:{inbox}:unforwarded"
OPENED_BY = "reach:{inbox}:opened-by:"
MAX_MESSAGE_LENGTH = 2000
MAX_OPEN_FOR_AGENT = 100
MORE = "more"  # the subject of the notice that stands for those of an agent which found no room

log = logging.getLogger(__name__)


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
        self._redis = redis
        self._post = load_script(redis, __file__, "post.lua")

    async def post(self, kind: str, subject: str, message: str, agent: str = "", *, caused_by: str = "") -> None:
        """Opens a notice, or updates the open one with the same kind, subject and agent.

        Give `caused_by` if an agent can cause any number of them. Past its limit for the kind, one stands for the rest.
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
