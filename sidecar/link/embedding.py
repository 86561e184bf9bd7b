"""Asks the control plane's embedding model for vectors, on behalf of a connector."""

from collections.abc import Sequence

from agent_reach.common.failure import unavailable
from agent_reach.core.search.passages import key_of
from agent_reach.v1 import resolve_pb2, resolve_pb2_grpc
from sidecar.link.link import Link

_TIMEOUT = 90.0  # a model behind an API may take a minute; a caller who waits sets a shorter limit


class Embedding:
    def __init__(self, link: Link) -> None:
        self._link, self._stub = link, resolve_pb2_grpc.RankingStub(link.channel)

    async def embed(self, texts: Sequence[str], background: bool) -> tuple[str, list[bytes]]:
        if not self._link.connected:
            raise unavailable("The control plane cannot be reached.")
        request = resolve_pb2.EmbedRequest(texts=texts, background=background)
        reply = await self._link.call(self._stub.Embed, request, _TIMEOUT)
        vectors = {each.key: each.vector for each in reply.embeddings}
        return reply.model, [vectors[key_of(text)] for text in texts]
