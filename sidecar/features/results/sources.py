"""An outcome's source line: who produced it, and when."""

import time
from functools import lru_cache

from agent_reach.common.clock import rfc3339
from sidecar.pipeline.call import Call
from sidecar.pipeline.plan import Plan


def producer_of(plan: Plan) -> str:
    return f"{plan.name} via {plan.upstream.name}" if plan.upstream else plan.name


def source_now(producer: str) -> str:
    return _source(producer, int(time.time()))


def source_of_failure(call: Call) -> str:
    return source_now(producer_of(call.plan) if call.plan and call.attempts else "Agent-Reach")


@lru_cache(maxsize=256)
def _source(producer: str, second: int) -> str:
    return f"{producer}, {rfc3339(second)}"
