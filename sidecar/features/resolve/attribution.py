"""Connects a call to the Resolve that offered its capability, in the same run and for the same end user.

This is not a stage, because a stage would cost every call something. An offered plan's handler is wrapped instead, and
the wrapper takes itself off once the offer has lapsed.
"""

import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from cachetools import LRUCache

from agent_reach.core.search.text import redact
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan

LIFETIME = 600.0
MAX_SCOPES, OFFERS_IN_A_SCOPE = 512, 8

Scope: TypeAlias = tuple[str, frozenset[tuple[str, str]]]


@dataclass(slots=True)
class Offer:
    intent: str
    candidates: Sequence[str]
    able: Sequence[str]  # those of them that could do what the intent asks, best first
    expires: float
    taken: str = ""  # the capability that was then called with success

    def note_in(self, call: Call, plan: Plan | None) -> None:
        """For the audit record. The call's secret parameters may have been spelled out in the intent."""
        secrets = plan.parameters.secrets.values_in(call.request.params) if plan else ()
        self.intent = redact(self.intent, secrets)
        call.follows_resolve = True
        call.notes["resolve"] = {"intent": self.intent, "candidates": list(self.candidates)}


class Attribution:
    def __init__(self, learn: Callable[[str, str], None]) -> None:
        self.learn = learn  # takes a capability and a redacted intent
        self._offers: LRUCache[Scope, deque[Offer]] = LRUCache(MAX_SCOPES)

    def offer(
        self, intent: str, names: Sequence[str], able: Sequence[Plan], run_id: str, context: Mapping[str, str]
    ) -> Offer:
        offer = Offer(intent, names, [plan.name for plan in able], time.monotonic() + LIFETIME)
        self._offers.setdefault((run_id, frozenset(context.items())), deque(maxlen=OFFERS_IN_A_SCOPE)).appendleft(offer)
        for plan in able:
            if isinstance(plan.handler, _Watched):
                plan.handler.until = offer.expires
            elif plan.handler:
                plan.handler = _Watched(self, plan, plan.handler, offer.expires)
        return offer

    def offers(self, call: Call) -> list[Offer]:
        """Those made to this call's run and end user, newest first."""
        now = time.monotonic()
        recent = self._offers.get((call.request.run_id, frozenset(call.request.context.items())), ())
        return [offer for offer in recent if offer.expires > now]

    def leading_to(self, call: Call, name: str) -> Offer | None:
        """Without a run id, conversations cannot be told apart, so only the very last Resolve can have led here."""
        offers = self.offers(call)
        return next(
            (offer for offer in (offers if call.request.run_id else offers[:1]) if name in offer.candidates), None
        )

    def taken_up_by(self, call: Call, name: str) -> Offer | None:
        """The open offer that a call answers. Of several steps that were looked up, it is where `name` ranks best."""
        if (last := self.leading_to(call, name)) is None:
            return None
        rivals = (offer for offer in self.offers(call) if name in offer.able and (offer is last or not offer.taken))
        best = min(rivals, key=lambda offer: offer.able.index(name), default=None)
        return best if best and not best.taken and (call.request.run_id or best is last) else None


@dataclass(slots=True)
class _Watched:
    attribution: Attribution
    plan: Plan
    inner: Handler
    until: float

    def __call__(self, call: Call) -> Awaitable[Result]:
        if call.started > self.until:
            self.plan.handler = self.inner
        elif call.parent is None and not call.follows_resolve:
            offer = self.attribution.taken_up_by(call, self.plan.name)
            if offer:
                return self._follow(offer, call)
        return self.inner(call)

    async def _follow(self, offer: Offer, call: Call) -> Result:
        offer.note_in(call, self.plan)
        result = await self.inner(call)
        if not offer.taken:
            offer.taken = self.plan.name
            self.attribution.learn(self.plan.name, offer.intent)
        return result
