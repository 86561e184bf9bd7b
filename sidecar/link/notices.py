"""Tells the operator of something, through the control plane's inbox."""

import asyncio
import contextlib
import logging

from cachetools import TTLCache

from agent_reach.common.background import Background
from agent_reach.common.failure import Failure
from agent_reach.v1 import inbox_pb2, inbox_pb2_grpc
from sidecar.link.link import Link, was_rejected

QUIET_PERIOD = 60.0
MAX_SUBJECTS = 1000

log = logging.getLogger(__name__)


class Notices:
    def __init__(self, link: Link, background: Background) -> None:
        self._link = link
        self._stub = inbox_pb2_grpc.InboxStub(link.channel)
        self._recent: TTLCache[tuple[str, str], bool] = TTLCache(MAX_SUBJECTS, QUIET_PERIOD)
        self._unsent: asyncio.Queue[inbox_pb2.Notice] = asyncio.Queue(MAX_SUBJECTS)
        background.repeat(self._deliver)

    def post(self, kind: str, subject: str, message: str) -> None:
        """Cheap enough for every call: a kind and subject is sent at most once a minute."""
        if (kind, subject) not in self._recent and not self._unsent.full():
            self._recent[kind, subject] = True
            log.warning("%s: %s", subject, message)
            self._unsent.put_nowait(inbox_pb2.Notice(kind=kind, subject=subject, message=message))

    async def _deliver(self) -> None:
        notice = await self._unsent.get()
        with contextlib.suppress(Failure):  # one that is rejected is in the log, and would hold back every later notice
            await self._link.retry(self._stub.Post, notice, goes_on=lambda failure: not was_rejected(failure))
