"""Attaches whatever telemetry is switched on. What is off adds nothing to a call."""

from agent_reach.runtime.telemetry import start_telemetry
from sidecar.core import Core
from sidecar.telemetry.metrics import Metrics


def attach_telemetry(core: Core) -> None:
    telemetry = start_telemetry("reach-sidecar", core.cleanup)
    if telemetry.tracer:
        from sidecar.telemetry.spans import Spans

        spans = Spans(telemetry.tracer, core.table)
        core.runner.on_start.append(spans.start)
        core.runner.on_answer.append(spans.finish)
    if telemetry.meter:
        metrics = Metrics(telemetry, core)
        core.runner.on_answer.append(metrics.count_call)
        core.resolver.on_intent.append(metrics.count_intent)
