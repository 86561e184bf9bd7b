"""Pushes state to this replica's sidecars.

A topic is a whole state, never a change to one. A session sends only the newest, and only if it differs from what it
last sent, so a slow sidecar holds no queue and a new one needs no history.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Protocol, TypeAlias

from agent_reach.v1 import fleet_pb2 as pb

CHUNK_BYTES = 2**20

Render: TypeAlias = Callable[[str], bytes | None]  # from an agent's name to its state, or None if there is none yet


class Observable(Protocol):
    listeners: list[Callable[[], None]]


class Session:
    def __init__(self, agent: str) -> None:
        self.state = pb.SidecarState(agent=agent)
        self.wake = asyncio.Event()
        self.sent: dict[str, bytes] = {}


class Fleet:
    def __init__(self) -> None:
        self.sessions: set[Session] = set()
        self.status_notes: list[Callable[[], list[str]]] = []  # features' lines for `reach status`
        self.status_problems: list[Callable[[], list[str]]] = []  # lines that also fail `reach doctor`
        self.closed = False
        self._renders: dict[str, Render] = {}
        self._rendered: dict[str, dict[str, bytes | None]] = {}

    def add_topic(self, topic: str, render: Render, *sources: Observable) -> None:
        """The topic is rendered anew whenever one of `sources` changes, or `changed` is called."""
        for source in sources:
            source.listeners.append(lambda: self.changed(topic))
        self._renders[topic] = render
        self._rendered[topic] = {}

    def changed(self, topic: str) -> None:
        self._rendered[topic] = {}
        self.beat()

    def beat(self) -> None:
        """Makes every session send what has changed, and then a heartbeat."""
        for session in self.sessions:
            session.wake.set()

    def close(self) -> None:
        self.closed = True
        self.beat()

    async def pushes(self, session: Session) -> AsyncIterator[pb.Push]:
        """What the session has not been sent yet."""
        for topic in self._renders:
            state = self._state(topic, session.state.agent)
            if state is not None and state != session.sent.get(topic):
                for start in range(0, len(state), CHUNK_BYTES):
                    end = start + CHUNK_BYTES
                    yield pb.Push(topic=topic, chunk=state[start:end], more=end < len(state))
            if state is not None:
                session.sent[topic] = state

    def _state(self, topic: str, agent: str) -> bytes | None:
        rendered = self._rendered[topic]
        if agent not in rendered:
            rendered[agent] = self._renders[topic](agent)
        return rendered[agent]
