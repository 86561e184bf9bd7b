"""Runs a script in a pydantic-monty worker: a process with no environment, whose Python has no files or sockets.

A script is given its answers in the order in which it asked, whichever is ready first. Its clock stands still, and its
random numbers are seeded. So the same answers make it ask the same things, which is what lets it be resumed.

Only a sidecar that runs a script imports this module.
"""

import asyncio
import re
from collections.abc import Iterator
from contextlib import AsyncExitStack
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

import pydantic_monty as monty

from agent_reach.common.built_ins import SCRIPT_ERROR
from agent_reach.common.exact_json import Json, dumps
from agent_reach.common.failure import Code, Failure
from agent_reach.common.params.reading import MAX_DIGITS, MAX_PARAMS_DEPTH
from agent_reach.replies.values import bytes_value
from agent_reach.runtime.offload import offload
from sidecar.features.scripts.dialect import Program, fix_for, program_of
from sidecar.features.scripts.steps import FUNCTIONS, MAX_SCRIPT_CALLS, SLEEP, Raised, Stop

COMPUTE_SECONDS = 5.0  # not counting the time that a script waits for its calls
MAX_PRINTED = 100_000  # characters
MAX_JSON_BYTES = 32 * 2**20  # of a result, or of one call's parameters

_LONGEST_ERROR = 10_000  # characters
_SMALL_BYTES = 2**16
_BYTES_A_MEMBER = 32
_TOO_LONG = 10**MAX_DIGITS
# What the worker sends for values that it cannot.
_UNAWAITED = re.compile(r"<coroutine (external_future\(\d+\)|object \w+)>")
_LAZY = re.compile(r"<(map|filter) object>")


class Host(Protocol):
    """What a script reaches through its functions. `ask` and `answer` may raise `Stop`."""

    def ask(self, function: str, args: list[Json], kwargs: dict[str, Json], line: int, size: int) -> None: ...

    async def answer(self) -> Json:
        """To the oldest question that has had none. Raises `Raised` for an exception that the script may catch."""

    async def sleep(self, seconds: float) -> None: ...


class Printed:
    def __init__(self) -> None:
        self.text = ""
        self.is_cut = False

    def add(self, stream: str, text: str) -> None:
        room = MAX_PRINTED - len(self.text)
        self.text, self.is_cut = self.text + text[:room], self.is_cut or len(text) > room


class Script(NamedTuple):
    code: str
    host: Host
    printed: Printed
    seed: str
    now: float


class Sandbox:
    def __init__(self, workers: int, memory_mb: int) -> None:
        self._pool = monty.AsyncMonty(min_processes=0, max_processes=workers)
        self._free, self._workers = asyncio.Semaphore(workers), workers
        self._opened: asyncio.Future[object] | None = None
        self._limits = monty.ResourceLimits(
            max_feed_duration_secs=COMPUTE_SECONDS, max_memory=memory_mb * 2**20, max_suspensions=10 * MAX_SCRIPT_CALLS
        )

    async def close(self) -> None:
        if self._opened:
            await self._pool.__aexit__(None, None, None)

    async def run(self, script: Script, patience: float) -> Json:
        """Waits for a worker for up to `patience` seconds. Raises `Stop`. Cancelling it kills the worker."""
        program = program_of(script.code)
        policy = monty.OSPolicy(
            datetime=datetime.fromtimestamp(script.now, UTC), random_start={"seed": script.seed}, sleep="call_host"
        )
        async with AsyncExitStack() as held:
            await self._take_turn(patience)
            held.callback(self._free.release)
            self._opened = self._opened or asyncio.ensure_future(self._pool.__aenter__())
            try:
                await asyncio.shield(self._opened)
                session = await held.enter_async_context(self._pool.checkout(limits=self._limits, os_policy=policy))
                return await _Interpreter(program, script).run(session)
            except monty.MontyError as error:
                raise _stop_for(error, program) from None

    async def _take_turn(self, patience: float) -> None:
        try:
            async with asyncio.timeout(patience):
                await self._free.acquire()
        except TimeoutError:
            message = f"The sidecar is at its limit of {self._workers} scripts at once."
            raise Stop(Failure(Code.OVERLOADED, message, "Try again shortly.", retryable=True, retry_after=1)) from None


class _Interpreter:
    def __init__(self, program: Program, script: Script) -> None:
        self._program, self._host, self._printed = program, script.host, script.printed
        self._source = program.source.encode()
        self._unanswered: list[int] = []  # the worker's ids of the script's questions

    async def run(self, session: monty.AsyncMontySession) -> Json:
        paused = await session.feed_start(self._program.source, print_callback=self._printed.add)
        while not isinstance(paused, monty.MontyComplete):
            if isinstance(paused, monty.AsyncFutureSnapshot):
                paused = await paused.resume({self._unanswered.pop(0): await self._answer()})
            elif isinstance(paused, monty.AsyncFunctionSnapshot):
                paused = await self._call(paused)
            elif paused.variable_name in FUNCTIONS:
                paused = await paused.resume(value=_function(paused.variable_name))
            else:
                paused = await paused.resume()
        return (await _as_json(paused.output, "The result", 0))[0]

    async def _call(self, paused: monty.AsyncFunctionSnapshot) -> monty.AsyncSnapshot:
        name = paused.function_name
        if paused.is_os_function and name == "time.sleep":
            await self._host.sleep(paused.args[0])
            return await paused.resume({"return_value": None})
        if name not in ((SLEEP,) if paused.is_os_function else FUNCTIONS):
            return await paused.resume_auto()  # with no handler, mount or module to find, this refuses it
        line = self._program.line_of(self._source.count(b"\n", 0, paused.position.start) + 1)
        (args, kwargs), size = await _as_json([paused.args, paused.kwargs], "A parameter", line)
        self._host.ask(name, args, kwargs, line, size)
        self._unanswered.append(paused.call_id)
        return await paused.resume({"future": ...})

    async def _answer(self) -> monty.ExternalSettledResult:
        try:
            return {"return_value": await self._host.answer()}
        except Raised as raised:
            return {"exc_type": "RuntimeError", "message": str(raised)}


def _function(name: str) -> object:
    """What a script gets when it names a function without calling it. The worker knows it by name alone."""

    def function() -> None: ...

    function.__name__ = name
    return function


def _stop_for(error: monty.MontyError, program: Program) -> Stop:
    if isinstance(error, monty.MontySyntaxError | monty.MontyRuntimeError):
        said = error.display("type-msg")[:_LONGEST_ERROR]
        line = next(filter(None, (program.line_of(frame.line) for frame in reversed(error.traceback()))), 0)
        if not said.startswith("TimeoutError: feed time limit"):
            return Stop(Failure(SCRIPT_ERROR, said, fix_for(said)), line)
    elif not (isinstance(error, monty.MontyCrashedError) and error.timed_out):
        message = "The script's worker process died."
        return Stop(Failure(Code.UNAVAILABLE, message, "Send the script again.", retryable=True))
    message = f"The script computed for more than {COMPUTE_SECONDS:g} s."
    return Stop(Failure(Code.DEADLINE_EXCEEDED, message, fix_for("TimeoutError")))


async def _as_json(value: object, what: str, line: int) -> tuple[Json, int]:
    """With its size, roughly."""
    try:
        try:
            return _Converter(_SMALL_BYTES).sized(value)
        except OverflowError:
            return await offload(lambda: _Converter(MAX_JSON_BYTES).sized(value))
    except OverflowError:
        message = f"{what} is larger than {MAX_JSON_BYTES >> 20} MiB."
        raise Stop(Failure(Code.TOO_LARGE, message, "Keep only what you need."), line) from None
    except ValueError as error:
        problem, fix = error.args
        raise Stop(Failure(SCRIPT_ERROR, f"{what} {problem}.", fix), line) from None


class _Converter:
    """Counts as it goes, because a small value that holds one list many times is a huge one as JSON."""

    def __init__(self, most: int) -> None:
        self._most, self._size = most, 0

    def sized(self, value: object) -> tuple[Json, int]:
        return self._convert(value, MAX_PARAMS_DEPTH), self._size

    def _convert(self, value: object, depth: int) -> Json:
        self._size += _BYTES_A_MEMBER + (len(value) if isinstance(value, str | bytes) else 0)
        if self._size > self._most:
            raise OverflowError
        if depth < 0:
            raise ValueError(f"is nested more than {MAX_PARAMS_DEPTH} deep", "Flatten it.")
        if isinstance(value, monty.MontyClassProxy):
            value = value.attributes
        if isinstance(value, dict):
            return self._object(value, depth - 1)
        if isinstance(value, set | frozenset):
            return sorted(self._members(value, depth - 1), key=repr)
        return list(self._members(value, depth - 1)) if isinstance(value, list | tuple) else _scalar(value)

    def _members(self, values: Any, depth: int) -> Iterator[Json]:
        return (self._convert(each, depth) for each in values)

    def _object(self, value: dict[object, object], depth: int) -> Json:
        keys = (key if isinstance(key, str) else dumps(key) for key in self._members(value, depth))
        members = dict(zip(keys, self._members(value.values(), depth), strict=True))
        if len(members) < len(value):
            raise ValueError("has two keys that are the same as text", "Use strings as keys.")
        return members


def _scalar(value: object) -> Json:
    if isinstance(value, str):
        if _UNAWAITED.fullmatch(value):
            raise ValueError("holds a call that was not awaited", "Put await before it.")
        if _LAZY.fullmatch(value):
            raise ValueError("holds an iterator", "Wrap it in list().")
        return value
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float | Decimal):
        return _number(value)
    if isinstance(value, bytes):
        return bytes_value(value)
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _number(value: int | float | Decimal) -> Json:
    if isinstance(value, int):
        if abs(value) < _TOO_LONG:
            return value
    elif not (number := Decimal(str(value))).is_finite():
        return str(number)
    elif max(abs(number.adjusted()), len(number.as_tuple().digits)) <= MAX_DIGITS:
        return number
    raise ValueError(f"has a number of more than {MAX_DIGITS} digits", "Round it.")
