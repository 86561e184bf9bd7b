"""Lets a client say that nobody waits for a call any more, although its stream stays open."""

import asyncio
from collections.abc import Iterable

from sidecar.pipeline.caller import Caller

LINGER = 0.6  # longer than a receipt waits, as word that a caller has gone can cross its answer


class Awaited:
    """The callers of one stream's calls, by the client's ids."""

    def __init__(self) -> None:
        self._callers: dict[int, Caller] = {}

    def add(self, call_id: int, caller: Caller) -> Caller:
        self._callers[call_id] = caller
        return caller

    def answered(self, call_id: int, kind: str) -> None:
        if kind == "action":
            later = asyncio.get_running_loop().call_later  # twice, so that the second wait comes after any stall
            later(LINGER, lambda: later(LINGER, self._callers.pop, call_id, None))
        else:
            self._callers.pop(call_id, None)

    def abandon(self, call_ids: Iterable[int]) -> None:
        for call_id in call_ids:
            if caller := self._callers.get(call_id):
                caller.abandoned = True
