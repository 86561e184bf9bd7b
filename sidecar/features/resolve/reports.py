"""Tells the control plane what was asked and what was learned, in batches and off the caller's path."""

import asyncio
from collections import deque

from agent_reach.common.background import Background
from agent_reach.common.failure import Failure
from agent_reach.core.search.text import redact
from agent_reach.v1 import resolve_pb2 as pb
from agent_reach.v1.resolve_pb2_grpc import RankingStub
from sidecar.link.link import Link

INTERVAL = 0.2
MAX_UNSENT = 1000  # learned examples, and distinct unanswered intents


class Reports:
    def __init__(self, link: Link, background: Background) -> None:
        self._link, self._stub = link, RankingStub(link.channel)
        self._counts = pb.ResolveReport()
        self._learned: deque[pb.Lesson] = deque(maxlen=MAX_UNSENT)
        self._waiting = asyncio.Event()
        background.repeat(self._ship)

    def asked(self, intent: str, *, answered: bool) -> None:
        self._counts.asked += 1
        self._counts.answered += answered
        if not answered and len(self._counts.unanswered) < MAX_UNSENT:
            self._counts.unanswered[redact(intent)] += 1
        self._waiting.set()

    def used(self, capability: str, redacted_intent: str) -> None:
        self._learned.append(pb.Lesson(capability=capability, intent=redacted_intent, verdict="used"))
        self._waiting.set()

    async def judged(self, capability: str, redacted_intent: str, *, helpful: bool) -> None:
        """Returns once it is stored. Raises `Failure`."""
        verdict = "confirmed" if helpful else "rejected"
        example = pb.Lesson(capability=capability, intent=redacted_intent, verdict=verdict)
        await self._link.call(self._stub.Report, pb.ResolveReport(lessons=[example]))

    async def _ship(self) -> None:
        await self._waiting.wait()
        await asyncio.sleep(INTERVAL)
        if not self._link.connected:
            return
        self._waiting.clear()
        report, self._counts = self._counts, pb.ResolveReport()
        report.lessons.extend(self._learned)
        self._learned.clear()
        try:
            await self._link.call(self._stub.Report, report)
        except Failure:
            self._learned.extend(report.lessons)  # but not the counts, which may have arrived
            self._waiting.set()
