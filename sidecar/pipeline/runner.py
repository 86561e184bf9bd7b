"""The way into the pipeline, for every interface and for calls that stages make. Each call leaves one audit record."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Protocol

from agent_reach.common.failure import Code, Failure, invalid_params, outcome_unknown, shutting_down
from agent_reach.runtime.logs import trace_id
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Request, Result, Unfinished
from sidecar.pipeline.memory import Memory
from sidecar.pipeline.plan import Plan, Superseded
from sidecar.pipeline.table import Table
from sidecar.pipeline.users import Users

DEFAULT_TIMEOUT = 15.0
MAX_TIMEOUT = 3600.0
MAX_ID_LENGTH = 256
MAX_CONTEXT_LENGTH = 4096

log = logging.getLogger(__name__)


class Recorder(Protocol):
    """Where audit records go."""

    @property
    def is_full(self) -> bool: ...

    async def wait_for_room(self, seconds: float) -> None: ...

    def record(self, call: Call, answer: Result | Failure) -> None: ...

    def record_refusal(self, call: Call, failure: Failure) -> None: ...


class Runner:
    def __init__(
        self, table: Table, link: Link, users: Users, recorder: Recorder, memory: Memory, max_in_flight: int
    ) -> None:
        self.users = users
        self.in_flight = 0
        self.draining = False
        self.on_start: list[Callable[[Call], None]] = []  # told of every call, also refused and nested ones
        self.on_answer: list[Callable[[Call, Result | Failure], None]] = []
        self._table, self._link, self._recorder, self._memory = table, link, recorder, memory
        self.max_in_flight = max_in_flight

    async def answer(self, call: Call) -> Result | Failure:
        """Makes a call for the agent. Run it in a task that neither a caller nor a shutdown cuts short."""
        if self.draining:
            return self.refuse(call, shutting_down())
        if self.in_flight >= self.max_in_flight:
            message = f"The sidecar is at its limit of {self.max_in_flight} calls at once."
            advice = "Nothing was sent. Try again shortly."
            return self.refuse(call, Failure(Code.OVERLOADED, message, advice, retryable=True, retry_after=0.1))
        self.in_flight += 1
        try:
            if self._recorder.is_full and (refusal := await self._hold_back(call)):
                return refusal
            return await self._recorded(call)
        finally:
            self.in_flight -= 1

    def refuse(self, call: Call, failure: Failure) -> Failure:
        """Records a call that never entered the pipeline."""
        self._begin(call)
        self._announce(call, failure)
        self._recorder.record_refusal(call, failure)
        return failure

    async def nested(self, call: Call, *, may_be_unfinished: bool = False) -> Result:
        """Makes a `Call.child`, under its own grant. Its cost and attempts are added to its parent's.

        Work that is `Unfinished` is raised as a failure, unless the caller says that it can pass a handle on.
        """
        assert call.parent is not None
        try:
            with self._memory.for_nested(call):
                answer = await self._recorded(call)
        finally:
            call.parent.cost += call.cost
            call.parent.nested_cost += call.cost
            call.parent.attempts += call.attempts
        if isinstance(answer, Failure):
            raise answer
        if isinstance(answer, Unfinished) and not may_be_unfinished:
            raise answer.as_failure()
        return answer

    async def _hold_back(self, call: Call) -> Failure | None:
        """Until the call can be recorded, for up to half of its time."""
        timeout = timeout_of(call.request, self._table.plans.get(call.request.capability))
        try:
            await self._recorder.wait_for_room(call.started + timeout / 2 - time.monotonic())
        except Failure as failure:
            return self.refuse(call, failure.with_traceback(None))
        return None

    async def _recorded(self, call: Call) -> Result | Failure:
        answer: Result | Failure
        self._begin(call)
        try:
            answer = await self._run(call)
        except Failure as failure:
            answer = failure.with_traceback(None)  # or its frames and the call would keep each other alive
        except asyncio.CancelledError:
            self._record(call, _cut_short(call, "The call was cancelled."))
            raise
        except Exception:
            answer = crashed(call)
        self._record(call, answer)
        return answer

    def _begin(self, call: Call) -> None:
        for listener in self.on_start:
            listener(call)
        trace_id.set(call.trace_id)

    def _announce(self, call: Call, answer: Result | Failure) -> None:
        call.answered = True
        for listener in self.on_answer:
            listener(call, answer)

    def _record(self, call: Call, answer: Result | Failure) -> None:
        self._announce(call, answer)
        if not call.action.was_sent_under_claim:
            self._recorder.record(call, answer)

    async def _run(self, call: Call) -> Result:
        request = call.request
        check_sizes(request)
        if not self._table.version:
            await self._table.first_snapshot((request.timeout or DEFAULT_TIMEOUT) / 2)
        while True:
            if self._link.trouble:
                raise self._link.trouble()
            if self._table.agent_entry.identity_provider and call.parent is None:
                await self.users.identify(call)
            call.catalog_version, call.secret_names, call.admitted = self._table.version, self._table.secrets, False
            plan = call.plan = self._table.look_up(request.capability, direct=call.is_direct)
            capability = plan.capability
            if plan.handler is None:
                raise invalid_params(f"{plan.name} is a subscription: use Subscribe.")
            if request.only_if_query and capability.is_action:
                raise outcome_unknown("The connection to the sidecar broke after the call was sent.")
            if request.all_pages and capability.is_action:
                raise invalid_params(f"{plan.name} is an action, and only a query has pages. Make a plain call.")
            call.deadline = call.started + timeout_of(request, plan)
            if call.user:
                await self.users.outlast(call, plan)
            try:
                return await plan.handler(call)
            except Superseded:
                if call.action.may_have_happened:
                    raise
                await self._table.settled(call.remaining)


def timeout_of(request: Request, plan: Plan | None) -> float:
    usual = plan.capability.timeout if plan else None
    timeout = request.timeout or (usual.seconds if usual else DEFAULT_TIMEOUT)
    if request.lineage:
        timeout = min(timeout, request.lineage.time_left_ms / 1000)
    return min(timeout, MAX_TIMEOUT)


def check_sizes(request: Request) -> None:
    if len(request.run_id) > MAX_ID_LENGTH or len(request.idempotency_key) > MAX_ID_LENGTH:
        raise Failure(Code.TOO_LARGE, f"A run id or an idempotency key is at most {MAX_ID_LENGTH} characters.")
    if request.context and sum(len(key) + len(value) for key, value in request.context.items()) > MAX_CONTEXT_LENGTH:
        raise Failure(Code.TOO_LARGE, f"The context is at most {MAX_CONTEXT_LENGTH} characters in all.")


def crashed(call: Call) -> Failure:
    """Logs the exception that is being handled. Its text may hold anything, and so stays out of the answer."""
    log.exception("A call to %s crashed (trace %s)", call.request.capability, call.trace_id)
    return _cut_short(call, f"The sidecar hit an internal error (trace {call.trace_id}).")


def _cut_short(call: Call, what_happened: str) -> Failure:
    if call.action.may_have_happened:
        return outcome_unknown(what_happened)
    return Failure(Code.UNAVAILABLE, f"{what_happened} Nothing was changed.", "Tell the operator.")
