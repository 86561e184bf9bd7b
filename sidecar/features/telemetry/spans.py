"""A span for each call, by the GenAI conventions for tools. Parameters and results are never put in one."""

from opentelemetry.trace import Span, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agent_reach.common.failure import Failure
from sidecar.pipeline.call import Call, Result
from sidecar.pipeline.table import Table

_W3C = TraceContextTextMapPropagator()


class Spans:
    def __init__(self, tracer: Tracer, table: Table) -> None:
        self._tracer, self._table = tracer, table
        self._open: dict[Call, Span] = {}

    def start(self, call: Call) -> None:
        """Makes the new span the parent of the call's requests, and of the calls that it makes."""
        carrier = {"traceparent": call.traceparent}
        name = (
            f"execute_tool {call.request.capability}"
            if call.request.capability in self._table.plans
            else "execute_tool"
        )
        span = self._open[call] = self._tracer.start_span(name, _W3C.extract(carrier))
        _W3C.inject(carrier, set_span_in_context(span))
        call.traceparent, call.trace_id = carrier["traceparent"], f"{span.get_span_context().trace_id:032x}"
        call.id = f"{span.get_span_context().span_id:016x}"

    def finish(self, call: Call, answer: Result | Failure) -> None:
        span = self._open.pop(call)
        if span.is_recording():
            attributes: dict[str, str | int] = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": call.request.capability[:256],
                "gen_ai.tool.type": "extension",
                "gen_ai.tool.description": call.plan.capability.description[:256] if call.plan else "",
                "gen_ai.agent.name": self._table.agent,
                "gen_ai.conversation.id": call.request.run_id[:256],
                "reach.status": answer.status,
                "reach.attempts": len(call.attempts),
                "reach.cost_micros": call.cost,
            }
            if isinstance(answer, Failure):
                attributes["error.type"] = str(answer.code)
                span.set_status(StatusCode.ERROR)
            span.set_attributes({key: value for key, value in attributes.items() if value != ""})
        span.end()
