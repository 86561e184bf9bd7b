"""The control plane's embedding model, as a folder's index uses it. Without it, a search goes by words."""

import asyncio
import time
from collections.abc import Sequence

from agent_reach.common.failure import Failure, unavailable
from agent_reach.connectors.base import Embed
from agent_reach.core.search.vectors import PROBES, Space

QUERY_TIMEOUT = 1.0
_REST_AFTER_FAILURE = 3.0


class Meaning:
    def __init__(self, embed: Embed) -> None:
        self.space: Space | None = None  # None until the model has answered, and again when another one does
        self._embed = embed
        self._turns = asyncio.Lock()  # one batch at a time, so that folders and the catalog take turns at the model
        self._resting_until = 0.0

    async def model(self) -> str:
        """Raises `Failure`."""
        async with self._turns:
            if self.space is None:
                self._check_rested()
                model, probes = await self._ask(PROBES, background=True)
                self.space = Space.measured(model, probes)
            return self.space.model

    async def passages(self, model: str, texts: Sequence[str]) -> list[bytes]:
        """Raises `Failure`."""
        async with self._turns:
            answered, vectors = await self._ask(texts, background=True)
        if answered != model:
            raise unavailable("The embedding model has changed.")
        return vectors

    async def query(self, text: str, timeout: float) -> tuple[Space | None, bytes]:
        """The vector is empty if there is none in time."""
        try:
            self._check_rested()
            if self.space:
                async with asyncio.timeout(min(timeout, QUERY_TIMEOUT)):
                    _, [vector] = await self._ask([text], background=False)
                return self.space, vector
        except TimeoutError:
            self._rest()
        except Failure:
            pass
        return None, b""

    async def _ask(self, texts: Sequence[str], *, background: bool) -> tuple[str, list[bytes]]:
        try:
            model, vectors = await self._embed(texts, background)
        except Failure:
            self._rest()
            raise
        if self.space and self.space.model != model:
            self.space = None
        return model, vectors

    def _rest(self) -> None:
        self._resting_until = time.monotonic() + _REST_AFTER_FAILURE

    def _check_rested(self) -> None:
        if time.monotonic() < self._resting_until:
            raise unavailable("The embedding model did not answer a moment ago.")
