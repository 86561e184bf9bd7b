"""Ranks one intent, with as much help from the control plane as there is, and remembers the work.

Both caches go by the whole normalised text. A ranking is kept only for as long as the ranker that made it.
"""

import asyncio
import time
from collections.abc import Sequence

from cachetools import LRUCache

from agent_reach.common.failure import Failure
from agent_reach.core.search.answers import (
    NO_ANSWER,
    NOT_EMBEDDED,
    RERANKED,
    UNREADABLE,
    Match,
    Ranking,
    reordered,
    words_alone,
)
from agent_reach.core.search.passages import key_of
from agent_reach.core.search.ranker import Ranker
from agent_reach.v1 import resolve_pb2 as pb
from agent_reach.v1.resolve_pb2_grpc import RankingStub
from sidecar.features.resolve.index import Index
from sidecar.link.link import Link

VECTORS_KEPT, RANKINGS_KEPT = 2048, 512
EMBED_TIMEOUT = 2.0
EMBEDDING_AT_ONCE = 8  # so that a burst queues here, where no time limit runs
REST_AFTER_FAILURE = 3.0
_NO_CONTROL_PLANE = "the control plane cannot be reached"
_NOT_RERANKED = "The reranking model gave no answer in time, so this order is the sidecar's own."


class Search:
    def __init__(self, link: Link, index: Index) -> None:
        self.index = index
        self._link, self._stub = link, RankingStub(link.channel)
        self._ranker: Ranker | None = None
        self._vectors: LRUCache[tuple[str, bytes], bytes] = LRUCache(VECTORS_KEPT)
        self._rankings: LRUCache[tuple[bytes, bool], Ranking] = LRUCache(RANKINGS_KEPT)
        self._orders: LRUCache[tuple[bytes, tuple[str, ...]], Sequence[str]] = LRUCache(RANKINGS_KEPT)
        self._turns = asyncio.Semaphore(EMBEDDING_AT_ONCE)
        self._resting_until = 0.0

    async def rank(self, intent: str) -> tuple[Ranking, str]:
        """The ranking of the current snapshot, and how it is weaker than usual."""
        key, ranker = key_of(intent), await self.index.ranker()
        model = ranker.space.model
        vector, why_not = await self._vector(ranker, key, intent)
        ranker = await self.index.ranker()  # again, as a snapshot may have landed meanwhile
        if vector and not (ranker.uses_vectors and ranker.space.model == model):
            vector, why_not = b"", NOT_EMBEDDED
        if ranker is not self._ranker:
            self._ranker = ranker
            self._rankings.clear()
            self._orders.clear()
        if (ranking := self._rankings.get((key, bool(vector)))) is None:
            ranking = self._rankings[key, bool(vector)] = ranker.rank(intent, vector)
        if vector:
            return ranking, "" if self.index.embedded else "Some new capabilities are matched by words alone so far."
        return ranking, words_alone(why_not) if ranker.entries else ""

    async def rerank(self, intent: str, matches: Sequence[Match]) -> tuple[Sequence[Match], str]:
        timeout = self.index.state.rerank_timeout
        if not timeout or len(matches) < 2:
            return matches, ""
        names = tuple(match.name for match in matches[:RERANKED])
        if (order := self._orders.get(key := (key_of(intent), names))) is None:
            try:
                reply = await self._link.call(
                    self._stub.Rerank, pb.Shortlist(intent=intent, capabilities=names), timeout
                )
            except Failure:
                return matches, _NOT_RERANKED
            order = self._orders[key] = list(reply.capabilities)
        return reordered(matches, order), ""

    async def _vector(self, ranker: Ranker, key: bytes, intent: str) -> tuple[bytes, str]:
        """The intent's vector, and the reason to give if it is empty."""
        model = ranker.space.model
        if (vector := self._vectors.get((model, key))) is not None:
            return vector, UNREADABLE
        if not self._link.connected:
            return b"", _NO_CONTROL_PLANE
        if not self.index.state.model:
            return b"", self.index.state.why_no_model
        if not ranker.uses_vectors:
            return b"", UNREADABLE if self.index.embedded else NOT_EMBEDDED
        async with self._turns:
            if time.monotonic() < self._resting_until:
                return b"", NO_ANSWER
            try:
                reply = await self._link.call(self._stub.Embed, pb.EmbedRequest(texts=[intent]), EMBED_TIMEOUT)
            except Failure:
                self._resting_until = time.monotonic() + REST_AFTER_FAILURE
                return b"", NO_ANSWER
        if reply.model != model:
            return b"", NOT_EMBEDDED
        vector = self._vectors[model, key] = reply.embeddings[0].vector
        return vector, UNREADABLE
