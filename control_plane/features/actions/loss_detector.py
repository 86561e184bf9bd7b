"""Notices that Redis has lost writes which it acknowledged, even if every process was restarted meanwhile.

write.lua compares Redis with what the replica and the sidecar remember. This keeps the replica's memory on its disk.
"""

import os
import socket
from pathlib import Path

from control_plane.features.actions.claims import Claims
from control_plane.features.inbox.inbox import Inbox, notice_id

NOTICE_KIND = "writes_lost"
_SUBJECT = "Redis"
_ADVICE = "Compare the audit log with your upstreams, then run: reach actions acknowledge-loss"
_FOUND = (
    "Redis has lost writes that it acknowledged, so an action could be repeated or a limit exceeded. Actions are "
    f"refused. {_ADVICE}"
)
_REPORTED = (
    "A sidecar of this agent says that Redis has lost writes which it acknowledged. This agent's actions are refused. "
    f"If that is true, other agents' actions could be repeated too: `reach pause --actions` stops them. {_ADVICE}"
)


class LossDetector:
    def __init__(self, claims: Claims, inbox: Inbox, file: Path) -> None:
        self._claims, self._inbox, self._file = claims, inbox, file
        self._saved = claims.seen = int(file.read_text() or 0) if file.exists() else 0
        claims.replica = f"{socket.gethostname()}:{file.resolve()}"  # a successor with this file keeps the name
        self._reported: set[str] = set()  # the agents with an open notice, where "" is all of them

    async def check(self) -> set[str]:
        """The agents whose actions a loss has stopped, where "" is all of them."""
        self.save()
        lost = (await self._claims.write([])).writes_lost
        stopped = {""} if lost else await self._claims.reporters()
        for agent in stopped:
            await self._inbox.post(NOTICE_KIND, _SUBJECT, _REPORTED if agent else _FOUND, agent)
        for agent in self._reported - stopped:
            await self._inbox.dismiss(notice_id(NOTICE_KIND, _SUBJECT, agent))
        self._reported = stopped
        return stopped

    def save(self) -> None:
        if self._claims.seen > self._saved:
            draft = self._file.with_suffix(f".{os.getpid()}")
            draft.write_text(str(self._claims.seen))
            draft.replace(self._file)
            self._saved = self._claims.seen
