"""What turns text into vectors."""

from collections.abc import Sequence
from typing import Protocol


class ModelError(Exception):
    """A model gave no usable answer. The message holds neither a key nor anything that its server wrote."""


class Embedder(Protocol):
    """Both methods give packed vectors, which are empty for text that the model cannot read."""

    model: str  # changes whenever the vectors would
    batch: int  # how many passages the model works on at once

    async def intent(self, text: str) -> bytes:
        """Embeds an intent. A caller is waiting, so it goes ahead of any passages."""

    async def passages(self, texts: Sequence[str]) -> list[bytes]: ...

    async def close(self) -> None: ...
