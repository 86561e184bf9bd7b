"""Conditions that need an operator for as long as they last.

Each is in the log, `reach status` and `reach doctor`, and has a notice that closes by itself.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from redis.exceptions import RedisError

from control_plane.features.inbox.inbox import Inbox, notice_id

INTERVAL = 1.0
REPEAT_AFTER = 10.0  # posting a notice again updates its figures, and reopens it if it was dismissed
CLOSE_AFTER = 3.0

log = logging.getLogger(__name__)


class Alarm(NamedTuple):
    kind: str
    subject: str
    message: str
    is_failure: bool = True  # False for a warning that a failure is near


class Alarms:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._sources: dict[str, Callable[[], Iterable[Alarm]]] = {}
        self._posted: dict[str, tuple[float, bool]] | None = None  # by notice: when, and whether as a failure
        self._held: dict[str, float] = {}  # by notice: when its condition last held

    def watch(self, kind: str, source: Callable[[], Iterable[Alarm]]) -> None:
        """`source` gives the alarms of this kind that hold now, with no I/O."""
        self._sources[kind] = source

    def messages(self, *, failures: bool) -> list[str]:
        return [alarm.message for alarm in self._current().values() if alarm.is_failure == failures]

    async def keep_posted(self) -> None:
        await asyncio.sleep(INTERVAL)
        with contextlib.suppress(RedisError):  # the bus reports that Redis is away
            await self.post(time.monotonic())

    def _current(self) -> dict[str, Alarm]:
        return {notice_id(each.kind, each.subject): each for source in self._sources.values() for each in source()}

    async def post(self, now: float) -> None:
        alarms = self._current()
        if self._posted is None:  # an earlier process may have left notices open
            left_open = (notice.id for notice in await self._inbox.notices() if notice.kind in self._sources)
            self._posted = dict.fromkeys(left_open, (now - REPEAT_AFTER, False))
        for identifier, alarm in alarms.items():
            posted, was_failure = self._posted.get(identifier, (now - REPEAT_AFTER, alarm.is_failure))
            is_worse = alarm.is_failure and not was_failure
            if is_worse:
                await self._inbox.dismiss(identifier)  # so that the notice is logged and forwarded anew
            if is_worse or posted <= now - REPEAT_AFTER:
                await self._inbox.post(alarm.kind, alarm.subject, alarm.message)
                self._posted[identifier] = now, alarm.is_failure
        # A condition that comes and goes keeps one notice, and does not flood the log and the webhook.
        self._held |= dict.fromkeys(alarms, now)
        for identifier in [each for each in self._posted if now - self._held.setdefault(each, now) > CLOSE_AFTER]:
            if notice := await self._inbox.dismiss(identifier):
                log.info("Notice %s (%s, %s) is over.", notice.id, notice.kind, notice.subject)
            del self._posted[identifier], self._held[identifier]
