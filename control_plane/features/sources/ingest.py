"""Turns what a source receives into the stored events of one subscription."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from redis.asyncio import Redis

from agent_reach.catalog.results import MAX_TAGS
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.connectors.credentials import Delivery
from agent_reach.connectors.echoes import Echoes
from agent_reach.connectors.http.signing import signer_for
from agent_reach.core.events import labels_of
from agent_reach.core.resilience.cache import Tags
from agent_reach.replies.values import unlabelled_value
from control_plane.features.cache.invalidation import invalidate
from control_plane.features.inbox.inbox import Inbox
from control_plane.features.queues.messages import Message, Retention, queue_of
from control_plane.features.queues.queues import Queues
from control_plane.features.registry.version import Version
from control_plane.features.vault.vault import Vault
from control_plane.state.bus import Bus

MAX_EVENT_BYTES = 2**20
TOO_LARGE = object()  # in place of a body


class SourceContext(NamedTuple):
    """What every source is handed."""

    redis: Redis
    bus: Bus
    queues: Queues
    vault: Vault
    inbox: Inbox


class Received(NamedTuple):
    headers: JsonObject  # by lower-case name
    body: Json
    id: str = ""  # the message's id in its protocol, if it has one

    @classmethod
    def of_bytes(cls, headers: JsonObject, data: bytes, id: str = "") -> "Received":
        return cls(headers, TOO_LARGE if len(data) > MAX_EVENT_BYTES else unlabelled_value(data), id)

    def masked(self, echoes: Echoes) -> "Received":
        body = self.body if self.body is TOO_LARGE else echoes.mask(self.body)
        return Received(echoes.mask(self.headers), body, echoes.mask_text(self.id))


class Stored(NamedTuple):
    new: int
    dropped: str  # why a message was dropped, if one was


class Ingester:
    def __init__(self, context: SourceContext, version: Version, name: str) -> None:
        self.context, self.name, self.catalog = context, name, version.catalog
        self.capability = version.catalog.capabilities[name]
        self._spec = spec = self.capability.events
        self._keep = Retention(spec.keep.events, spec.keep.megabytes * 2**20, spec.keep.age.seconds)
        self._tags = {connector: Tags(tags) for connector, tags in spec.invalidates.items()}

    async def store(
        self,
        received: Sequence[Received],
        position: bytes = b"",
        gap: bool = False,
    ) -> Stored:
        """A message that cannot become an event leaves a gap in its place, and a notice."""
        added, start, dropped = 0, 0, ""
        converted = [self._convert(each) for each in received]
        await self._invalidate([each for each, message in zip(received, converted, strict=True) if message], gap)
        for index, problem in enumerate(converted):
            if isinstance(problem, ValueError):
                added += await self._append(converted[start:index], b"", gap)
                start, gap, dropped = index + 1, True, f"An event was dropped: {problem}."
                await self.context.inbox.post("event-dropped", self.name, dropped)
        return Stored(added + await self._append(converted[start:], position, gap), dropped)

    async def _append(self, converted: Sequence[object], position: bytes, gap: bool) -> int:
        messages = [each for each in converted if isinstance(each, Message)]
        if not (messages or position or gap):
            return 0
        return await self.context.queues.append(queue_of(self.name), messages, self._keep, position=position, gap=gap)

    def _convert(self, received: Received) -> Message | ValueError | None:
        """None for a message that is not meant for this subscription."""
        spec, facts = self._spec, _facts(received)
        too_large = ValueError(f"it is larger than {MAX_EVENT_BYTES:,} bytes")
        if received.body is TOO_LARGE:
            return too_large
        if spec.when and not spec.when.holds(facts):
            return None
        try:
            data = spec.extract.search(facts) if spec.extract else received.body
            if spec.extract and data is None:
                raise ValueError(f"it has no {spec.extract}, and 'when' does not pass it over")
            own_id = spec.id.search(facts) if spec.id else received.id
            labels = labels_of(self.capability, facts, data)
        except ValueError as error:
            return error
        encoded = exact_json.encode(data)
        if len(encoded) > MAX_EVENT_BYTES:
            return too_large
        return Message(encoded, received.id if own_id is None else exact_json.as_text(own_id), labels)

    async def _invalidate(self, received: Sequence[Received], gap: bool) -> None:
        """Drops cached results before the events are stored, so that a failure repeats both. A gap drops them all."""
        for connector, templates in self._tags.items() if received or gap else ():
            rendered = [templates.render(_facts(each)) or [] for each in received]
            tags = {tag for tags in rendered for tag in tags}
            is_exact = all(rendered) and not gap and len(tags) <= MAX_TAGS
            await invalidate(self.context, connector, sorted(tags) if is_exact else ())


def _facts(received: Received) -> JsonObject:
    return {"headers": received.headers, "body": None if received.body is TOO_LARGE else received.body}


class Source:
    """What a source is given for one connection.

    A position is stored atomically with the events before it, and counts only for the `origin` that it came from.
    """

    def __init__(self, ingester: Ingester, origin: str, stored: bytes, settings: Any, delivery: Delivery) -> None:
        self.ingester, self.settings, self.credential = ingester, settings, delivery.credential
        self._echoes = signer_for(delivery.credential, delivery.previous) if delivery.credential else None
        self.working = False  # whether the source has stored something, if only its position
        self.retry = 0.0  # the least wait before the next connection
        self._origin = origin
        stored_origin, position = exact_json.loads(stored or b"[null, null]")
        self.position: Json = position if stored_origin == origin else None

    async def store(self, received: Sequence[Received], position: Json, *, gap: bool = False) -> None:
        if self._echoes:
            received = [each.masked(self._echoes) for each in received]
        await self.ingester.store(received, exact_json.encode([self._origin, position]), gap)
        self.position, self.working = position, True

    async def opened_without_resuming(self) -> None:
        """For a protocol that keeps nothing for an absent client: every connection but the first follows a gap."""
        await self.store([], "", gap=self.position is not None)
