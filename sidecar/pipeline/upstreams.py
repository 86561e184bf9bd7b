"""Live connectors. One is kept, with its warm connections, for as long as its catalog entry stays the same."""

import asyncio
import functools
from collections.abc import Collection

import msgspec

from agent_reach.catalog.model import ConnectorSpec
from agent_reach.common.background import Background
from agent_reach.connectors.base import Credential, Host
from agent_reach.connectors.credentials import Delivery
from agent_reach.connectors.registry import create_connector
from sidecar.link.link import Link
from sidecar.link.notices import Notices

_NOT_SENT = Delivery(problem="its credential has not arrived")


class Upstream:
    def __init__(self, name: str, spec: ConnectorSpec, digest: str) -> None:
        self.name, self.spec, self.digest = name, spec, digest
        self.connector = create_connector(name, spec)
        self.delivered = _NOT_SENT if spec.credential else Delivery()
        self.faults: dict[str, str] = {}  # why it is taken to be down, by whatever found that out
        self.attempts_running = 0

    @property
    def trouble(self) -> str | None:
        return self.delivered.problem or next(iter(self.faults.values()), None)

    def credential(self) -> Credential | None:
        """The one that all callers share."""
        if self.delivered.problem:
            raise self.delivered.failure(self.name)
        return self.delivered.credential


class Upstreams:
    def __init__(self, link: Link, notices: Notices, host: Host, background: Background) -> None:
        self.live: dict[tuple[str, str], Upstream] = {}  # by name, and the digest of the entry
        self._credentials: dict[str, Delivery] = {}  # by the digest of the entry
        self._notices, self._host, self._background = notices, host, background
        link.on("credentials", self._receive)

    def get(self, name: str, spec: ConnectorSpec, digest: str) -> Upstream:
        if (name, digest) not in self.live:
            upstream = self.live[name, digest] = Upstream(name, spec, digest)
            upstream.connector.notify = functools.partial(self._notices.post, "connector")
            upstream.connector.host = self._host
            upstream.delivered = self._credentials.get(digest, upstream.delivered)
        return self.live[name, digest]

    def keep_only(self, used: Collection[Upstream | None]) -> None:
        for key, upstream in list(self.live.items()):
            if upstream not in used:
                self._background.spawn(_close_when_idle(self.live.pop(key)))

    async def close(self) -> None:
        await asyncio.gather(*(upstream.connector.close() for upstream in self.live.values()), return_exceptions=True)

    def _receive(self, state: bytes) -> None:
        pushed = msgspec.json.decode(state, type=dict[str, Delivery])
        self._credentials = {key: delivery.after(self._credentials.get(key)) for key, delivery in pushed.items()}
        for upstream in self.live.values():
            upstream.delivered = self._credentials.get(upstream.digest, upstream.delivered)


async def _close_when_idle(upstream: Upstream) -> None:
    try:
        while upstream.attempts_running:
            await asyncio.sleep(0.2)
    finally:
        await upstream.connector.close()
