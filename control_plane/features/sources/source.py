"""What a source is given for one connection."""

from collections.abc import Sequence
from typing import Any

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json
from agent_reach.connectors.credentials import Delivery
from agent_reach.connectors.http.signing import signer_for
from control_plane.features.sources.inlet import Inlet, Received


class Source:
    """A position is stored atomically with the events before it, and counts only for the `origin` that it came from."""

    def __init__(self, inlet: Inlet, origin: str, stored: bytes, settings: Any, delivery: Delivery) -> None:
        self.inlet, self.settings, self.credential = inlet, settings, delivery.credential
        self._echoes = signer_for(delivery.credential, delivery.previous) if delivery.credential else None
        self.working = False  # it has stored something, if only its position
        self.retry = 0.0  # the least wait before the next connection
        self._origin = origin
        stored_origin, position = exact_json.loads(stored or b"[null, null]")
        self.position: Json = position if stored_origin == origin else None

    async def store(self, received: Sequence[Received], position: Json, *, gap: bool = False) -> None:
        if self._echoes:
            received = [each.masked(self._echoes) for each in received]
        await self.inlet.store(received, exact_json.encode([self._origin, position]), gap)
        self.position, self.working = position, True

    async def opened_without_resuming(self) -> None:
        """For a protocol that keeps nothing for an absent client: every connection but the first follows a gap."""
        await self.store([], "", gap=self.position is not None)
