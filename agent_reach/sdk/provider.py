"""Turns typed functions into capabilities, and serves them."""

import asyncio
import contextlib
import inspect
import os
import signal
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from agent_reach.common.defaults import sidecar_address
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.sdk.execution import Provided
from agent_reach.sdk.instance import Instance
from agent_reach.sdk.signatures import Signature

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
_STATEFUL = "It remembers the earlier tasks of a run."


class Provider:
    """Registers through the sidecar at `address`, else `REACH_SIDECAR`, else 127.0.0.1:7400.

    Each decorator takes a capability's name and its catalog options, and returns the function unchanged. The schemas
    come from the annotations, and the description from the docstring.
    """

    def __init__(self, address: str | None = None) -> None:
        self.address = sidecar_address(address)
        self.ready = asyncio.Event()  # set once it has registered
        self._provided: dict[str, Provided] = {}

    def query(self, name: str, /, **options: Json) -> Callable[[FunctionT], FunctionT]:
        """A function that changes nothing, and so may be tried again."""
        return self._decorator(name, {**options, "kind": "query"})

    def action(self, name: str, /, **options: Json) -> Callable[[FunctionT], FunctionT]:
        """A function that has an effect."""
        return self._decorator(name, {**options, "kind": "action"})

    def task(
        self, name: str, /, *, review: Callable[..., Any] | None = None, stateful: bool = False, **options: Json
    ) -> Callable[[FunctionT], FunctionT]:
        """Work that this agent takes from others, after a handshake.

        `review` is given the offered `Task` and its parameters. It returns the `Terms` as it understands them or None
        to accept them as they stand, or raises `Refused`.
        """
        return self._decorator(name, {**options, "kind": "action", "task": {"stateful": stateful}}, review)

    async def serve(self, *, drain: float = 25.0) -> None:
        """Serves until it is cancelled, then finishes its work for up to `drain` seconds. Raises `ReachError`."""
        instance = Instance(self.address, dict(self._provided), self.ready.set)
        try:
            await instance.serve()
        finally:
            self.ready.clear()
            await instance.close(drain)

    def run(self, *, drain: float = 25.0) -> None:
        """Like `serve`, in the main thread, until SIGTERM or Ctrl-C."""

        async def until_signalled() -> None:
            serving = asyncio.create_task(self.serve(drain=drain))
            with _cancelled_by_signals(serving), contextlib.suppress(asyncio.CancelledError):
                await serving

        asyncio.run(until_signalled())

    def _decorator(
        self, name: str, options: JsonObject, review: Callable[..., Any] | None = None
    ) -> Callable[[FunctionT], FunctionT]:
        if not isinstance(name, str):
            raise TypeError('Name the capability, as in @provider.query("rooms.list").')

        def register(function: FunctionT) -> FunctionT:
            signature = Signature(function)
            entry = {"description": inspect.getdoc(function), "input": signature.input, "output": signature.output}
            entry |= options
            if name in self._provided:
                raise ValueError(f"{name} is provided twice. Give each function its own name.")
            if not entry["description"]:
                raise ValueError(f"{name} needs a docstring or a description, by which agents will find it.")
            if task := options.get("task"):
                entry["task"] = {**task, "output": entry.pop("output")}
                entry["description"] = f"{entry['description']} {_STATEFUL * task['stateful']}".rstrip()
            self._provided[name] = Provided(function, signature, entry, review)
            return function

        return register


@contextlib.contextmanager
def _cancelled_by_signals(task: asyncio.Task[None]) -> Iterator[None]:
    """Windows has no `loop.add_signal_handler`, and with it a signal to a forked child would stop the parent."""
    process = os.getpid()

    def handle(number: int, frame: object) -> None:
        if os.getpid() == process:
            task.get_loop().call_soon_threadsafe(task.cancel)
        else:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    previous = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
