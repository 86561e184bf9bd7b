"""Waiting for work that can outlast its call: a job, a workflow, or another agent's task or response."""

from agent_reach.common.failure import Failure
from sidecar.core import Core
from sidecar.pipeline.call import Call, Result
from sidecar.series.time_left import time_left


def can_wait(core: Core, call: Call) -> bool:
    return time_left(call) > 0 and not core.runner.draining


def still_running(call: Call, running: Failure, source: str = "") -> Result:
    """The answer that hands out a handle. `running` has it in its data, under "job"."""
    if call.parent:  # which would take the handle for the result
        handle = {"job": running.data["job"]}
        raise Failure(running.code, running.message, running.suggestion, effect=running.effect, data=handle)
    return Result(running.data, summary=f"{running.message} {running.suggestion}", degraded=True, source=source)
