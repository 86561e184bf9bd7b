"""This replica's embedding model. It loads in the background, and until it has, Resolve goes by words."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from cachetools import TTLCache

from agent_reach.common.clock import backoff
from agent_reach.core.search.passages import key_of
from agent_reach.runtime.embedding.loading import NO_MODEL, load

if TYPE_CHECKING:
    from agent_reach.core.search.vectors import Space
    from agent_reach.runtime.embedding.embedder import Embedder

FIRST_RETRY, LAST_RETRY = 2.0, 300.0
EXAMPLES_KEPT, EXAMPLE_SECONDS = 20_000, 3600

log = logging.getLogger(__name__)


class Model:
    def __init__(self, name: str, url: str) -> None:
        self.name, self._url = name, url
        self.embedder: Embedder | None = None
        self.space: Space | None = None  # set along with `embedder`
        self.absence = "no embedding model is set" if name == NO_MODEL else "the embedding model is still loading"
        self.fault = ""  # why the last load failed, for operators
        self._examples: TTLCache[bytes, bytes] = TTLCache(EXAMPLES_KEPT, EXAMPLE_SECONDS)

    async def load(self, changed: Callable[[], None]) -> None:
        """Loads the model, and tries again until that succeeds."""
        failures = 0
        while True:
            try:
                self.embedder, self.space = await load(self.name, self._url)
            except Exception as error:
                self.absence = "the embedding model could not be loaded"
                self.fault = str(error).strip().partition("\n")[0] or type(error).__name__
                log.warning("Resolve matches by words alone. %s cannot be loaded: %s", self.name, self.fault)
                changed()
                failures += 1
                await asyncio.sleep(backoff(failures, FIRST_RETRY, LAST_RETRY))
            else:
                log.info("Loaded the embedding model %s", self.name)
                return changed()

    async def example_vectors(self, texts: Sequence[str]) -> dict[bytes, bytes]:
        """The vectors of learned examples, by key. They never go to Redis, because a vector gives away its text."""
        assert self.embedder is not None
        vectors = {key: self._examples[key] for key in map(key_of, texts) if key in self._examples}
        new = list({text for text in texts if key_of(text) not in vectors})
        for key, vector in zip(map(key_of, new), await self.embedder.passages(new), strict=True):
            vectors[key] = self._examples[key] = vector
        return vectors

    async def close(self) -> None:
        if self.embedder:
            await self.embedder.close()
