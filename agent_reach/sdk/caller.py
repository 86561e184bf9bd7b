"""What a provided function knows of the call that it serves."""

import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar

from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.providers import Terms
from agent_reach.v1.provide_pb2 import Invocation
from agent_reach.v1.sidecar_pb2 import Lineage


class Refused(Exception):
    """Raise this to say no, having changed nothing. The caller is shown the message, and may use the same key again."""

    def __init__(self, message: str, *, code: str = "", suggestion: str = "") -> None:
        super().__init__(message)
        self.code, self.suggestion = code, suggestion


class Caller:
    """Given to a parameter that is annotated with it."""

    def __init__(self, invocation: Invocation) -> None:
        self.agent: str = invocation.lineage.hops[-1].agent  # stamped by the control plane
        self.run_id: str = invocation.run_id
        self.context: Mapping[str, str] = dict(invocation.context)
        self.key: str = invocation.idempotency_key  # the same each time that an action or a task is delivered
        self.cancelled = False  # for a function that blocks, and so cannot be interrupted
        self._invocation = invocation
        self._deadline = time.monotonic() + invocation.lineage.time_left_ms / 1000

    @property
    def time_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.0)

    def inherited_by(self, options: JsonObject) -> JsonObject:
        """The options of a call that is made while this one is served."""
        given = self._invocation.lineage
        lineage = Lineage(hops=given.hops, max_hops=given.max_hops, owner=given.owner, task=given.task)
        lineage.time_left_ms, lineage.delegation = int(self.time_left * 1000), given.delegation
        inherited = {"run_id": self.run_id, "traceparent": self._invocation.traceparent, "lineage": lineage}
        return inherited | options | {"context": {**self.context, **options.get("context", {})}}


class Task(Caller):
    """A task that is offered or running."""

    def __init__(self, invocation: Invocation, report: Callable[[Json], None]) -> None:
        super().__init__(invocation)
        self.terms = Terms.read(invocation.terms_json)
        self.replaced: bool = invocation.replaced  # another instance had this run's earlier tasks
        self._report = report

    def progress(self, value: Json) -> None:
        """Shows `value` to a sender that waits for the task. It may be called from any thread."""
        self._report(value)


serving: ContextVar[Caller | None] = ContextVar("serving", default=None)
