"""The blocking client: the asynchronous one, on an event loop in a thread of its own."""

import asyncio
import copy
import functools
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, ParamSpec, Self, TypeVar, Unpack

from agent_reach.common.discovery import Listing, Resolution
from agent_reach.common.exact_json import Json
from agent_reach.sdk.arguments import CallOptions, SubscribeOptions
from agent_reach.sdk.client import AsyncClient
from agent_reach.sdk.events import Event
from agent_reach.sdk.outcome import Outcome
from agent_reach.sdk.peers import Peers, State

P = ParamSpec("P")
T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process id, because a fork does not copy a loop's thread


def _shared_loop() -> asyncio.AbstractEventLoop:
    """It takes no lock, which a fork could leave held."""
    if (process := os.getpid()) not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(process, loop) is loop:
            threading.Thread(target=loop.run_forever, name="agent-reach", daemon=True).start()
        else:
            loop.close()
    return _loops[process]


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Runs `work` on the loop that all blocking clients share."""
    return asyncio.run_coroutine_threadsafe(work, _shared_loop())


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    running = start(work)
    try:
        return running.result()
    except KeyboardInterrupt:
        running.cancel()
        raise


def _blocking(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    return functools.wraps(method)(lambda *arguments, **options: wait_for(method(*arguments, **options)))


class BlockingPeers:
    def __init__(self, peers: Peers) -> None:
        self.hand_off, self.wait, self.cancel = (
            _blocking(peers.hand_off),
            _blocking(peers.wait),
            _blocking(peers.cancel),
        )
        self.request, self.respond = _blocking(peers.request), _blocking(peers.respond)
        self.notify, self.broadcast = _blocking(peers.notify), _blocking(peers.broadcast)


class BlockingState:
    def __init__(self, state: State) -> None:
        self.get, self.put, self.update = _blocking(state.get), _blocking(state.put), _blocking(state.update)


class Client:
    """Like `AsyncClient`, for code that blocks. Any number of threads can share it, and its one stream."""

    def __init__(self, address: str | None = None) -> None:
        self._client = AsyncClient(address)

    @property
    def asynchronous(self) -> AsyncClient:
        """The client inside. Its coroutines must be given to `start` or `wait_for`."""
        return self._client

    def run(self, run_id: str, /, **options: Unpack[CallOptions]) -> Self:
        run = copy.copy(self)
        run._client = self._client.run(run_id, **options)
        return run

    @property
    def peers(self) -> BlockingPeers:
        return BlockingPeers(self._client.peers)

    @property
    def state(self) -> BlockingState:
        return BlockingState(self._client.state)

    def call(
        self, capability: str, params: Mapping[str, Json] | str | None = None, **options: Unpack[CallOptions]
    ) -> Outcome:
        return wait_for(self._client.call(capability, params, **options))

    def decide(self, confirmation_id: str, approve: bool, **options: Unpack[CallOptions]) -> Outcome:
        return wait_for(self._client.decide(confirmation_id, approve, **options))

    def fetch(
        self,
        ref: str,
        path: str = "",
        offset: int = 0,
        *,
        find: str = "",
        lines: str = "",
        **options: Unpack[CallOptions],
    ) -> Outcome:
        return wait_for(self._client.fetch(ref, path, offset, find=find, lines=lines, **options))

    def resolve(
        self, intent: str, /, *, top_k: int = 0, min_confidence: float | None = None, **options: Unpack[CallOptions]
    ) -> Resolution:
        return wait_for(self._client.resolve(intent, top_k=top_k, min_confidence=min_confidence, **options))

    def capabilities(
        self,
        *,
        at_most: int = 0,
        changed_from: str = "",
        capability: str = "",
        group: str | None = None,
        offset: int = 0,
    ) -> Listing:
        return wait_for(
            self._client.capabilities(
                at_most=at_most, changed_from=changed_from, capability=capability, group=group, offset=offset
            )
        )

    def dry_run(self, calls: Iterable[tuple[str, Mapping[str, Json]]], **options: Unpack[CallOptions]) -> Outcome:
        return wait_for(self._client.dry_run(calls, **options))

    def subscribe(
        self, capability: str, params: Mapping[str, Json] | str | None = None, **options: Unpack[SubscribeOptions]
    ) -> Generator[Event, None, None]:
        subscription = self._client.subscription(capability, params, options)
        try:
            while event := wait_for(subscription.next()):
                yield event
        finally:
            if not (subscription.closed or sys.is_finalizing()):  # by when the loop's thread has stopped
                wait_for(subscription.close())

    def close(self) -> None:
        wait_for(self._client.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
