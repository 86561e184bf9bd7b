"""The real clients, with a `FakeSidecar` where the network would be."""

import uuid
from collections.abc import Mapping
from typing import NoReturn, Unpack

from agent_reach.common.discovery import DEFAULT_TOP_K, Listing, Resolution
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import no_capability
from agent_reach.common.wire import error_of
from agent_reach.sdk.arguments import CallOptions, SubscribeOptions
from agent_reach.sdk.client import AsyncClient
from agent_reach.sdk.connection import Connection
from agent_reach.sdk.events import Event, Subscription
from agent_reach.sdk.outcome import Error, ReachError
from agent_reach.sdk.sync import Client
from agent_reach.testing.sidecar import FakeSidecar
from agent_reach.v1 import sidecar_pb2 as pb

MAX_DELIVERIES = 5  # of an event that keeps failing


class _Connection(Connection):
    def __init__(self, sidecar: FakeSidecar) -> None:
        super().__init__(f"fake-{uuid.uuid4()}")  # adapters remember actions by address
        self._sidecar = sidecar

    @property
    def channel(self) -> NoReturn:
        raise TypeError("A fake client has no network. Use the `reach` fixture to test this.")

    async def call(self, call: pb.Call) -> pb.Outcome:
        return self._sidecar.answer(call)


class _Subscription(Subscription):
    """It ends when its consumer has had every event, so that a test's loop does."""

    def __init__(self, connection: Connection, sidecar: FakeSidecar, name: str, consumer: str) -> None:
        super().__init__(connection, pb.SubscribeRequest(), str)
        self._sidecar, self._name, self._consumer, self._failures = sidecar, name, (name, consumer), 0

    async def next(self) -> Event | None:
        if self._name not in self._sidecar.events:
            raise ReachError(Error.from_message(error_of(no_capability(self._name))))
        if self._current:
            self._settle(handled=not self._current.verdict)
        position, events = self._sidecar.acknowledged[self._consumer], self._sidecar.events[self._name]
        if position < len(events) and not self.closed:
            self._current = Event(pb.Event(cursor=str(position), data_json=events[position], failures=self._failures))
        return self._current

    async def close(self) -> None:
        self.closed = True
        if self._current:
            self._settle(handled=self._current.verdict == "")

    def _settle(self, *, handled: bool) -> None:
        self._current, self._failures = None, 0 if handled else self._failures + 1
        if handled or self._failures == MAX_DELIVERIES:
            self._sidecar.acknowledged[self._consumer] += 1
            self._failures = 0


class FakeAsyncClient(AsyncClient):
    def __init__(self, sidecar: FakeSidecar | None = None) -> None:
        super().__init__()
        self.sidecar = sidecar or FakeSidecar()
        self.connection = _Connection(self.sidecar)

    async def resolve(
        self, intent: str, /, *, top_k: int = 0, min_confidence: float | None = None, **options: Unpack[CallOptions]
    ) -> Resolution:
        return self.sidecar.resolve(intent, top_k or DEFAULT_TOP_K, min_confidence or 0)

    async def capabilities(
        self,
        *,
        at_most: int = 0,
        changed_from: str = "",
        capability: str = "",
        group: str | None = None,
        offset: int = 0,
    ) -> Listing:
        return self.sidecar.listing(at_most, capability, group)

    def subscription(
        self, capability: str, params: Mapping[str, Json] | str | None, options: SubscribeOptions
    ) -> Subscription:
        return _Subscription(self.connection, self.sidecar, capability, options.get("consumer") or "default")


class FakeClient(Client):
    def __init__(self, sidecar: FakeSidecar | None = None) -> None:
        self._client = fake = FakeAsyncClient(sidecar)
        self.sidecar = fake.sidecar
