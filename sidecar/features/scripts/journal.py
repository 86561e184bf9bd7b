"""What lets a script be sent again without repeating an action. Every attempt at a script belongs to one execution.

- A call finds its execution by its key, or else by its code, run and context. One that is found by its code is closed
  once its caller has heard of its success, and an identical call is then a deliberate repeat.
- An action's key follows from the execution, so a later attempt meets the action's claim.
- Before an action is sent, what the script has read is kept. A later attempt reads the same, and so asks for the same.
- Kept readings can expire or be evicted. So each action is also marked with its place in the order, and an attempt that
  asks for another action in that place is stopped. No action rests on the readings alone.
"""

import asyncio
import secrets
import time
import zlib
from collections.abc import Awaitable
from contextlib import suppress

import msgspec

from agent_reach.common import exact_json
from agent_reach.common.background import Background, wait_for_event
from agent_reach.common.built_ins import RUN
from agent_reach.common.exact_json import digest
from agent_reach.common.failure import Code, Failure, unavailable
from agent_reach.core.actions.duplicates import Keys
from agent_reach.core.policy.end_users import (
    WITHHELD_FROM_ANOTHER,
    access_label_for,
    belongs_to_another,
    policy_hash_in,
)
from agent_reach.core.results.gate import MAX_RESULT_BYTES
from agent_reach.runtime.memory import decoded
from agent_reach.runtime.offload import offload_if_large
from agent_reach.v1 import actions_pb2, actions_pb2_grpc, results_pb2, results_pb2_grpc
from sidecar.features.actions.duplicates import chosen_key_of
from sidecar.features.actions.receipts import DELAY
from sidecar.features.actions.refusals import key_reused
from sidecar.features.credentials.end_users import EndUsers
from sidecar.features.results.refs import policy_hash_of
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Handler, Recorded, Result
from sidecar.pipeline.plan import Plan

_JOINED = "+"  # after an execution's name in a mark: a second attempt has come
_MARK_LENGTH = 64
_CHECK_LENGTH = 16
_decode = msgspec.msgpack.Decoder(dict[str, Recorded]).decode


class Journals:
    def __init__(self, link: Link, end_users: EndUsers, work: Background) -> None:
        self.link, self._end_users, self._work = link, end_users, work
        self._actions, self._results = (
            actions_pb2_grpc.ActionsStub(link.channel),
            results_pb2_grpc.ResultsStub(link.channel),
        )
        self._closing: dict[str, tuple[asyncio.Event, asyncio.Task[None]]] = {}

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        """Answers a resumed script's call as it was answered before, if the agent may still see that answer."""

        async def replay(call: Call, recorded: Recorded) -> Result:
            await self._end_users.check(call, plan.name, access_label=recorded.access_label)
            if belongs_to_another(recorded.access_label, call.end_user):
                raise Failure(Code.NOT_ALLOWED, WITHHELD_FROM_ANOTHER)
            if policy_hash_in(recorded.access_label) != policy_hash_of(plan):
                call.recorded = None
                return await inner(call)
            call.notes["replayed"] = True
            if recorded.code:
                raise Failure(recorded.code, recorded.text, recorded.suggestion)
            data = await decoded(recorded.data, exact_json.loads)
            return Result(data, summary=recorded.text, degraded=recorded.degraded)

        def handle(call: Call) -> Awaitable[Result]:
            return replay(call, call.recorded) if call.recorded else inner(call)

        may_run_scripts = any((grant.capability or "").startswith("reach.") for grant in plan.agent.allow)
        return handle if may_run_scripts else inner

    async def mark(self, name: str, value: str, replacing: str = "") -> str:
        """Sets a mark that is empty or `replacing`. Returns the value that stood in the way, if any."""
        mark = actions_pb2.ActionMark(name=name, value=value, replacing=replacing)
        return str((await self.link.retry(self._actions.Mark, mark)).value)

    async def keep(self, key: str, content: bytes) -> None:
        await self.link.retry(self._results.Keep, results_pb2.KeptResult(key=key, content=content))

    async def load(self, key: str) -> bytes:
        return bytes((await self.link.retry(self._results.Load, results_pb2.LoadResultRequest(key=key))).content)

    async def join(self, name: str, execution: str) -> str:
        """The execution that the mark leads to, which is `execution` if there was none."""
        if closing := self._closing.get(name):
            closing[0].set()
            await asyncio.wait([closing[1]])
        while (standing := await self.mark(name, execution)) not in ("", execution):
            if standing.endswith(_JOINED):
                return standing
            await self.mark(name, standing + _JOINED, standing)
        return execution

    def close_once_heard(self, call: Call, names: list[str], execution: str, *, if_joined: bool) -> None:
        """As with an action's receipt, a moment passes first, in which word can come that the caller has gone."""

        async def close() -> None:
            await wait_for_event(hurry, DELAY)
            with suppress(Failure):
                for name in names if call.was_heard(time.monotonic()) else ():
                    if await self.mark(name, "", execution) and if_joined:
                        await self.mark(name, "", execution + _JOINED)
            for name in names:
                if self._closing.get(name) is closing:
                    del self._closing[name]

        hurry = asyncio.Event()
        closing = hurry, self._work.spawn(close())
        self._closing |= dict.fromkeys(names, closing)


class Journal:
    """One attempt's view of its execution. Until it has been opened, it allows no action."""

    def __init__(self, journals: Journals, call: Call) -> None:
        self._journals, self._call = journals, call
        self._code = digest([call.params["code"], dict(call.request.context)])
        self.execution = f"{self._code[:8]}-{time.time_ns() // 10**6:x}-{secrets.token_hex(12)}"
        self.is_resumed = False
        self._by_code = self._by_key = ""  # the names of the marks that lead to the execution
        self._trouble: Failure | None = unavailable("The script could not be recorded, so it may not act.")
        self._recorded: dict[str, Recorded] = {}
        self._given: dict[str, Recorded] = {}  # since the last commit
        self._unkept: dict[str, Recorded] = {}
        self._marked: dict[str, bool] = {}  # by key, with whether an earlier attempt had done so
        self._chunks = self._bytes = 0
        self._in_order = asyncio.Lock()

    @property
    def began(self) -> float:
        return int(self.execution.split("-")[1], 16) / 1000

    @property
    def is_open(self) -> bool:
        return self._trouble is None

    async def open(self) -> None:
        """Raises `Failure` if the key is another script's. With no control plane, queries can still be made."""
        call, request, fresh = self._call, self._call.request, self.execution
        key = Keys(RUN, None).of(call.params, request.context, request.idempotency_key)
        call.chosen_key = chosen_key_of(call, key)
        self._by_key = "" if key.made_up else digest([RUN, key.digest])
        self._by_code = "" if call.chosen_key or request.repeat else digest([RUN, self._code, request.run_id])
        if not self._journals.link.connected:
            return
        try:
            by_code = await self._journals.join(self._by_code, fresh) if self._by_code else fresh
            joined = await self._journals.join(self._by_key, by_code) if self._by_key else by_code
            if self._by_code and by_code == fresh != joined:
                await self._journals.mark(self._by_code, "", fresh)  # the key has led to an earlier one
            self.execution, self.is_resumed = joined.removesuffix(_JOINED), joined != fresh
            while self.is_resumed and (chunk := await self._journals.load(self._name("readings", self._chunks))):
                self._recorded |= _decode(await offload_if_large(len(chunk), lambda: zlib.decompress(chunk)))
                self._chunks += 1
        except Failure as failure:
            self._trouble = failure
            return
        if not self.execution.startswith(self._code[:8]):
            raise key_reused()
        self._trouble = None

    def key_of(self, fingerprint: str, occurrence: int) -> str:
        return self._name("key", fingerprint, occurrence)

    def recorded(self, question: str) -> Recorded | None:
        return self._recorded.pop(question, None)

    def record(self, question: str, call: Call, answer: Result | Failure) -> None:
        """`answer` has been given to the script."""
        if call.plan is None or self._bytes > MAX_RESULT_BYTES:
            return
        label = access_label_for(policy_hash_of(call.plan), call.end_user)
        if isinstance(answer, Failure):
            recorded = Recorded(label, b"", answer.message, code=str(answer.code), suggestion=answer.suggestion)
        else:
            recorded = Recorded(label, answer.encoded(), answer.summary, answer.degraded)
        self._bytes += len(recorded.data)
        if self._bytes <= MAX_RESULT_BYTES:
            self._given[question] = recorded

    def commit(self) -> None:
        """The script goes on from what it has been given. A failure that ends it is not kept, and so is tried again."""
        self._unkept, self._given = self._unkept | self._given, {}

    async def keep_readings(self) -> None:
        """Keeping them can fail, and the marks then stand alone."""
        if (readings := dict(self._unkept)) and self.is_open:
            content = msgspec.msgpack.encode(readings)
            packed = await offload_if_large(len(content), lambda: zlib.compress(content, 1))
            with suppress(Failure):
                await self._journals.keep(self._name("readings", self._chunks), packed)
                self._chunks += 1
                self._unkept = {question: each for question, each in self._unkept.items() if question not in readings}

    async def before_action(self, capability: str, key: str) -> bool:
        """Whether an earlier attempt came this far. Raises `Failure` unless the action may be sent.

        Actions must come here in the script's order. A retry keeps its place, as a later attempt may need none.
        """
        async with self._in_order:
            if self._trouble:
                raise self._trouble
            await self.keep_readings()
            if key in self._marked:
                return self._marked[key]
            value = f"{self._name(key)[:_CHECK_LENGTH]}{capability}"[:_MARK_LENGTH]
            try:
                earlier = await self._journals.mark(self._name("action", len(self._marked)), value)
                if earlier not in ("", value):
                    raise _diverged()
            except Failure as failure:
                self._trouble = failure
                raise
            return self._marked.setdefault(key, self.is_resumed and bool(earlier))

    async def unreached(self) -> list[str]:
        """The capabilities of the actions that an earlier attempt went on to, and that this one has not."""
        names: list[str] = []
        with suppress(Failure, TimeoutError):
            async with asyncio.timeout(self._call.remaining / 2):
                while self.is_resumed and (
                    value := await self._journals.mark(self._name("action", len(self._marked) + len(names)), "")
                ):
                    names.append(value[_CHECK_LENGTH:])
        return names

    def close(self) -> None:
        """The script has succeeded. Once its caller has heard so, only its key leads to this execution."""
        if self._by_code:
            self._journals.close_once_heard(self._call, [self._by_code], self.execution, if_joined=True)

    def discard(self) -> None:
        """This attempt had no effect. Unless there has been another, which may have had one, the next starts afresh."""
        if names := list(filter(None, (self._by_code, self._by_key))):
            self._journals.close_once_heard(self._call, names, self.execution, if_joined=False)

    def _name(self, *parts: str | int) -> str:
        return digest([self._code, self.execution, *parts])


def _diverged() -> Failure:
    message = "This script was sent before and did not finish, and this time it asks for a different action."
    advice = "Check what was done, and write a script for the rest."
    return Failure(Code.DUPLICATE_ACTION, f"{message} That action was not sent.", advice)
