"""A model behind an OpenAI-compatible API."""

from collections.abc import Sequence

import msgspec
import numpy as np

from agent_reach.core.search.text import redact
from agent_reach.core.search.vectors import pack
from agent_reach.runtime.embedding.embedder import ModelError
from agent_reach.runtime.embedding.openai_api import OpenAiApi


class _Embedding(msgspec.Struct):
    index: int
    embedding: list[float]


class _Reply(msgspec.Struct):
    data: list[_Embedding]


class EndpointModel:
    batch = 64

    def __init__(self, url: str, model: str) -> None:
        self.model = model
        self._api = OpenAiApi(url, "REACH_EMBEDDING_API_KEY")

    async def intent(self, text: str) -> bytes:
        return (await self.passages([redact(text)]))[0]

    async def passages(self, texts: Sequence[str]) -> list[bytes]:
        batches = (texts[start : start + self.batch] for start in range(0, len(texts), self.batch))
        return [vector for batch in batches for vector in await self._embed(batch)]

    async def _embed(self, texts: Sequence[str]) -> list[bytes]:
        inputs = [text or " " for text in texts]  # an empty one fails the whole request
        body = await self._api.post("embeddings", {"model": self.model, "input": inputs})
        try:
            vectors = {item.index: item.embedding for item in msgspec.convert(body, _Reply).data}
            return [pack(np.array(vectors[index])) for index in range(len(texts))]
        except (msgspec.ValidationError, KeyError):
            raise ModelError("its API did not answer with one embedding for each text") from None

    async def close(self) -> None:
        await self._api.close()
