"""One process's side of `Provide`.

A call is answered on the stream that brought it. A task belongs to the process: its answer is kept, and sent on each
new stream, until the control plane says that it is stored.
"""

import asyncio
import functools
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

from agent_reach.common import exact_json
from agent_reach.common.background import Background, wait_for_event
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import Code
from agent_reach.sdk import rpc
from agent_reach.sdk.caller import Caller, Task
from agent_reach.sdk.execution import Execution, Provided
from agent_reach.sdk.outcome import Error, ReachError
from agent_reach.v1 import provide_pb2 as pb

RETRY_AFTER = 0.2
MAX_PROGRESS_BYTES = 2**14

log = logging.getLogger(__name__)


class _Stream:
    def __init__(self) -> None:
        self.reports: asyncio.Queue[pb.Report | None] = asyncio.Queue()  # None ends them
        self.heartbeat: float | None = None  # seconds, known once the stream is registered
        self.retired = asyncio.Event()  # set when another stream should be opened
        self.refusal = ""

    async def outgoing(self) -> AsyncIterator[pb.Report]:
        while report := await self.reports.get():
            yield report

    def send_heartbeat(self) -> None:
        if self.heartbeat:
            self.reports.put_nowait(pb.Report())
            asyncio.get_running_loop().call_later(self.heartbeat, self.send_heartbeat)


class Instance:
    def __init__(self, address: str, provided: Mapping[str, Provided], on_ready: Callable[[], object]) -> None:
        self._name = secrets.token_hex(8)
        self._address, self._provided, self._on_ready = address, provided, on_ready
        self._loop = asyncio.get_running_loop()
        self._channel = rpc.open_channel(address)
        self._background = Background()
        self._stream = _Stream()
        self._running: dict[str, Execution] = {}  # tasks, by id
        self._unstored: dict[str, pb.Answer] = {}
        self._last_error = ""

    async def serve(self) -> None:
        """Until it is cancelled. Raises `ReachError` if the registration is refused."""
        entries = exact_json.dumps({name: provided.entry for name, provided in self._provided.items()})
        while True:
            stream = self._stream = _Stream()
            tasks = [*self._running, *self._unstored]
            registration = pb.Registration(instance=self._name, capabilities_json=entries, tasks=tasks)
            stream.reports.put_nowait(pb.Report(registration=registration))
            for answer in self._unstored.values():
                stream.reports.put_nowait(pb.Report(answer=answer))
            self._background.spawn(self._follow(stream))
            await stream.retired.wait()
            if stream.refusal:
                raise ReachError(Error(Code.NOT_ALLOWED, f"The registration was refused: {stream.refusal}"))
            if not stream.heartbeat:
                await asyncio.sleep(RETRY_AFTER)

    async def close(self, drain: float) -> None:
        """Gives the work in hand `drain` seconds to finish."""
        try:
            if self._stream.heartbeat:
                self._stream.reports.put_nowait(pb.Report(leaving=True))
                await wait_for_event(self._stream.retired, drain)
        finally:
            for execution in self._running.values():
                execution.cancel()
            await self._channel.close()
            await self._background.close()

    async def _follow(self, stream: _Stream) -> None:
        orders: Any = rpc.ProviderStub(self._channel).Provide(stream.outgoing())
        try:
            async for order in orders:
                self._handle(stream, order)
        except rpc.AioRpcError as error:
            reason = error.details() or error.code().name
            if error.code() in (rpc.StatusCode.INVALID_ARGUMENT, rpc.StatusCode.UNIMPLEMENTED):
                stream.refusal = reason
            elif not stream.heartbeat and reason != self._last_error:
                log.warning("Cannot register through %s, and will go on trying: %s", self._address, reason)
                self._last_error = reason
        finally:
            stream.heartbeat = None
            stream.reports.put_nowait(None)
            stream.retired.set()

    def _handle(self, stream: _Stream, order: pb.Order) -> None:
        if order.heartbeat_ms:
            stream.heartbeat, self._last_error = order.heartbeat_ms / 1000, ""
            stream.send_heartbeat()
            self._on_ready()
        if order.HasField("invocation"):
            self._begin(stream, order.invocation)
        for task in self._running.keys() & order.cancel:
            self._running[task].cancel()
        for task in order.stored:
            self._unstored.pop(task, None)
        if order.move:
            stream.retired.set()

    def _begin(self, stream: _Stream, invocation: pb.Invocation) -> None:
        task_id, provided = invocation.id, self._provided[invocation.capability]
        if task_id in self._unstored:  # an idempotent task, which this process was thought to have lost
            stream.reports.put_nowait(pb.Report(answer=self._unstored[task_id]))
        if task_id in self._running or task_id in self._unstored:
            return
        is_call = invocation.step == pb.Invocation.STEP_CALL
        caller = Caller(invocation) if is_call else Task(invocation, functools.partial(self._progress, task_id))
        execution = Execution(provided, invocation, caller)
        if invocation.step == pb.Invocation.STEP_RUN:
            self._running[task_id] = execution
        self._background.spawn(self._answer(stream, execution))

    async def _answer(self, stream: _Stream, execution: Execution) -> None:
        answer = await execution.answer()
        if self._running.pop(answer.id, None):
            self._unstored[answer.id], stream = answer, self._stream
        stream.reports.put_nowait(pb.Report(answer=answer))

    def _progress(self, task: str, value: Json) -> None:
        data = exact_json.encode(value)
        if len(data) > MAX_PROGRESS_BYTES:
            raise ValueError(f"Progress is at most {MAX_PROGRESS_BYTES:,} bytes of JSON.")
        report = pb.Report(answer=pb.Answer(id=task, kind=pb.Answer.KIND_RUNNING, data_json=data.decode()))
        self._loop.call_soon_threadsafe(lambda: self._stream.reports.put_nowait(report))
