"""The stdio transport. Unlike the SDK's own, it bounds a message, keeps numbers exact and passes on no variable."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from agent_reach.connectors.base import Credential
from agent_reach.connectors.mcp.numbers import mark_text, unmark_text
from agent_reach.connectors.mcp.spec import McpSettings
from agent_reach.connectors.mcp.streamable import SDK_COPIES
from agent_reach.connectors.processes import STDERR, Child, running
from agent_reach.runtime.memory import is_too_dense, largest_value

_GRACE = 2.0  # seconds between closing a server's input and killing it
_KEPT_ERROR_BYTES = 2**17  # far more than is logged, so that a secret is masked before it is cut


class _Input(ObjectSendStream[SessionMessage]):
    def __init__(self, child: Child) -> None:
        self._child = child

    async def send(self, item: SessionMessage) -> None:
        self._child.write(unmark_text(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode()) + b"\n")

    async def aclose(self) -> None:
        self._child.close_input()


class Stdio:
    def __init__(self, settings: McpSettings, credential: Credential | None) -> None:
        self._settings = settings
        self._credential = credential
        self._inbox, self._messages = anyio.create_memory_object_stream[SessionMessage](math.inf)
        self._line = bytearray()
        self._largest = largest_value()
        self.last_errors = b""
        self.has_overflowed = False

    @asynccontextmanager
    async def streams(self, on_exit: Callable[[], None]) -> AsyncIterator[Any]:
        argv = [str(word) for word in self._settings.command or ()]
        with self._inbox, self._messages:
            async with running(argv, self._settings, self._credential, self._on_output) as child:
                watching = asyncio.create_task(self._watch(child, on_exit))
                try:
                    yield self._messages, _Input(child)
                finally:
                    child.close_input()
                    await asyncio.wait([watching], timeout=_GRACE)
                    child.stop()
                    await watching

    async def _watch(self, child: Child, on_exit: Callable[[], None]) -> None:
        await child.exited.wait()
        on_exit()
        await child.exit_code()
        self._inbox.close()

    def _on_output(self, stream: int, chunk: bytes) -> bool:
        if stream == STDERR:
            self.last_errors = (self.last_errors + chunk)[-_KEPT_ERROR_BYTES:]
            return True
        *endings, rest = chunk.split(b"\n")
        for ending in endings:
            if self._append(ending):
                self._deliver(bytes(self._line))
            self._line.clear()
        return self._append(rest)

    def _append(self, piece: bytes) -> bool:
        self.has_overflowed |= len(self._line) + len(piece) > self._settings.max_message_bytes
        if not self.has_overflowed:
            self._line += piece
        return not self.has_overflowed

    def _deliver(self, line: bytes) -> None:
        if is_too_dense(line, self._largest, SDK_COPIES):
            self.has_overflowed = True
            return
        # Many servers log to their output by mistake, so a line that is no message is passed over.
        with suppress(ValueError, anyio.ClosedResourceError, anyio.BrokenResourceError):
            self._inbox.send_nowait(
                SessionMessage(jsonrpc_message_adapter.validate_json(mark_text(line), by_name=False))
            )
