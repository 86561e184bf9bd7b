"""Tells the control plane which callers have heard that their action took effect.

Until then, a retry gets the stored outcome, and a separate identical action is refused once. A receipt waits a moment,
so that the answer has reached the caller before the receipt leaves.
"""

import asyncio

from agent_reach.common.background import Background
from agent_reach.common.clock import Clock
from agent_reach.v1 import actions_pb2 as pb
from sidecar.features.actions.writer import Writer
from sidecar.pipeline.call import Call
from sidecar.pipeline.caller import STALL

DELAY = 0.25


class Receipts:
    def __init__(self, writer: Writer, background: Background, clock: Clock) -> None:
        self._writer, self._clock = writer, clock
        self._waiting: dict[str, list[tuple[Call, pb.ActionWrite]]] = {}  # by fingerprint
        self._any = asyncio.Event()
        background.repeat(self._send_due)

    def owe(self, call: Call, fingerprint: str, action_id: str, token: str) -> None:
        """`call` is about to be answered with this action's outcome, unless it has been answered already."""
        if not call.answered:
            receipt = pb.ActionWrite(told=action_id, fingerprint=fingerprint, token=token)
            self._waiting.setdefault(fingerprint, []).append((call, receipt))
            self._any.set()

    def hurry(self, fingerprint: str) -> None:
        """Sends this action's receipts ahead of a new claim on it."""
        if fingerprint in self._waiting:
            self._send(fingerprint, {call for call, _ in self._waiting[fingerprint] if call.is_delivered})

    def close(self) -> None:
        for fingerprint in list(self._waiting):
            self.hurry(fingerprint)

    async def _send_due(self) -> None:
        if not self._waiting:
            self._any.clear()
            await self._any.wait()
        answered = {call for owed in self._waiting.values() for call, _ in owed if call.is_delivered}
        began = self._clock.now()
        await self._clock.sleep(DELAY)
        if self._clock.now() - began > DELAY + STALL:
            return  # word that a caller has gone may lie unread, so the wait starts over
        for fingerprint in list(self._waiting):
            self._send(fingerprint, answered)

    def _send(self, fingerprint: str, answered: set[Call]) -> None:
        for call, receipt in self._waiting.pop(fingerprint):
            if call not in answered:
                self._waiting.setdefault(fingerprint, []).append((call, receipt))
            elif call.was_heard(self._clock.now()):
                self._writer.submit(receipt)
