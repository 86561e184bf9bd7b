"""Spans reach a real OTLP receiver, and logs carry their trace."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from aiohttp import web
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agent_reach.runtime import logs
from tests.support.processes import eventually

W3C = TraceContextTextMapPropagator()


class Spans(list):
    def Export(self, request, context):
        self += [span for of in request.resource_spans for scope in of.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()


class MetricNames(list):
    def Export(self, request, context):
        self += [m.name for of in request.resource_metrics for scope in of.scope_metrics for m in scope.metrics]
        return metrics_service_pb2.ExportMetricsServiceResponse()


@pytest.fixture
def receiver():
    server, spans, metrics = grpc.server(ThreadPoolExecutor(2)), Spans(), MetricNames()
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(spans, server)
    metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(metrics, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"http://127.0.0.1:{port}", spans, metrics
    server.stop(0)


def test_a_receiver_sees_one_trace_from_agent_to_upstream(stack, upstream, receiver):
    endpoint, spans, metrics = receiver
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(endpoint)))
    tracer = provider.get_tracer("test")

    def traced(request):
        tracer.start_span("upstream", W3C.extract(request.headers), SpanKind.SERVER).end()
        return {"id": 7}

    upstream.on("/spare", traced)
    upstream.on("/down", lambda request: web.Response(status=503))
    stack.apply(f"""
        connectors: {{api: {{http: {{base_url: "{upstream.url}"}}}}}}
        capabilities:
          spare: &query {{kind: query, connector: api, description: Read., request: {{path: /spare}}, cost: 0.01}}
          main: {{<<: *query, request: {{path: /down}}, fallback: [{{capability: spare}}]}}
        agents: {{support: {{allow: [{{capability: "*"}}]}}}}
    """)
    sidecar = stack.start_sidecar("support", "--log-format", "json", env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
    with tracer.start_as_current_span("agent"):
        W3C.inject(carrier := {})
        outcome = stack.client(sidecar).call("main", run_id="chat-1", traceparent=carrier["traceparent"])
    assert sidecar.stop() == 0

    eventually(lambda: len(spans) == 4, "four spans")
    named = {span.name: span for span in spans}
    chain = [named[name] for name in ("agent", "execute_tool main", "execute_tool spare", "upstream")]
    assert [span.parent_span_id for span in chain[1:]] == [span.span_id for span in chain[:-1]]
    assert {span.trace_id.hex() for span in chain} == {outcome.trace_id}
    assert {(a.key, a.value.string_value) for a in chain[1].attributes} >= {
        ("gen_ai.operation.name", "execute_tool"),
        ("gen_ai.tool.name", "main"),
        ("gen_ai.conversation.id", "chat-1"),
    }
    assert {"reach.call.duration", "reach.spend", "reach.breaker.open"} <= set(metrics)
    assert "Draining 0 calls" in [json.loads(line)["message"] for line in sidecar.log.splitlines() if line[0] == "{"]


def test_a_json_log_line_carries_the_trace_of_its_call(caplog):
    caplog.handler.setFormatter(logs.JsonLines())
    token = logs.trace_id.set("ab" * 16)
    logs.logging.getLogger("sidecar").warning("two\nlines")
    logs.trace_id.reset(token)
    assert json.loads(caplog.text).items() >= {"message": "two\nlines", "trace_id": "ab" * 16}.items()
