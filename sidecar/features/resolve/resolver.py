"""The way into Resolve, for every interface: `core.resolver`."""

import asyncio
import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import msgspec
from cachetools import LRUCache

from agent_reach.common.background import Background
from agent_reach.common.discovery import Candidate, Resolution
from agent_reach.common.failure import no_catalog
from agent_reach.core.search.answers import DEFAULT_THRESHOLD, TOPIC, Question, ResolveState, choose
from agent_reach.core.search.candidates import candidate
from sidecar.features.resolve.attribution import Attribution, Offer
from sidecar.features.resolve.reports import Reports
from sidecar.link.link import Link
from sidecar.pipeline.call import Call
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.runner import check_sizes
from sidecar.pipeline.table import Table
from sidecar.pipeline.users import Users

if TYPE_CHECKING:
    from sidecar.features.resolve.search import Search

DESCRIPTIONS_KEPT = 1024


@dataclass(frozen=True, slots=True)
class Found:
    resolution: Resolution
    offer: Offer
    clear_winner: str | None


class Resolver:
    def __init__(self, link: Link, table: Table, users: Users, background: Background) -> None:
        self.reports = Reports(link, background)
        self.attribution = Attribution(self.reports.used)
        self._link, self._table, self._users, self._background = link, table, users, background
        self.on_intent: list[Callable[[bool], None]] = []  # told whether anything fitted
        self._state = ResolveState()
        self._search: Search | None = None
        self._described: LRUCache[tuple[str, str], Candidate] = LRUCache(DESCRIPTIONS_KEPT)
        link.on(TOPIC, self._receive)

    def describe(self, plan: Plan) -> Candidate:
        """The plan as a model should see it. Its schema is shared, and must not be changed."""
        if (described := self._described.get(key := (plan.name, plan.fingerprint))) is None:
            described = self._described[key] = candidate(plan.name, plan.capability, plan.policy)
        return described

    async def find(self, question: Question, asker: Call) -> Found:
        """`asker` names the run and the end user. Raises `Failure`."""
        check_sizes(asker.request)
        if self._link.trouble:
            raise self._link.trouble()
        if not self._table.version:
            raise no_catalog()
        await self._users.identify(asker)
        search = self._search or await self._start()
        ranking, weakness = await search.rank(question.intent)
        matches, note = choose(ranking, question.min_confidence, self._trouble)
        answered = bool(ranking.fit >= DEFAULT_THRESHOLD)
        self.reports.asked(question.intent, answered=answered)
        for listener in self.on_intent:
            listener(answered)
        matches, reranking = await search.rerank(question.intent, matches)

        offered = [(plan, match) for match in matches[: question.top_k] if (plan := self._plan(match.name))]
        candidates = tuple(replace(self.describe(plan), confidence=match.confidence) for plan, match in offered)
        resolution = Resolution(candidates, " ".join(filter(None, (note, weakness, reranking))))
        # A read that prepares a change has no confidence, and calling it must not teach that it makes the change.
        able = [plan for plan, match in offered if match.confidence]
        offer = self.attribution.offer(
            question.intent, resolution.names, able, asker.request.run_id, asker.request.context
        )
        winner = ranking.clear_winner
        return Found(resolution, offer, winner if resolution.names[:1] == [winner] else None)

    async def reload_learned(self) -> None:
        if self._search:
            await self._search.index.reload_learned()

    def _plan(self, name: str) -> Plan | None:
        plan = self._table.plans.get(name)
        return plan if plan and plan.direct else None

    def _trouble(self, name: str) -> str | None:
        plan = self._table.plans.get(name)
        return plan.trouble if plan else None

    async def _start(self) -> "Search":
        await asyncio.to_thread(
            importlib.import_module, "sidecar.features.resolve.search"
        )  # numpy takes a while to load
        from sidecar.features.resolve.index import Index
        from sidecar.features.resolve.search import Search

        if self._search is None:
            self._search = Search(self._link, Index(self._link, self._table, self._state, self._background))
        return self._search

    def _receive(self, pushed: bytes) -> None:
        state = msgspec.json.decode(pushed, type=ResolveState)
        if state.hidden == self._state.hidden:
            state = msgspec.structs.replace(state, hidden=self._state.hidden)  # the index compares by identity
        self._state = state
        if self._search:
            self._search.index.update(state)
