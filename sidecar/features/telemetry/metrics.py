"""The sidecar's metrics. Every label comes from the catalog, so that no caller can make a new series."""

import time

from agent_reach.common.failure import Failure
from agent_reach.runtime.telemetry import Telemetry
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Result
from sidecar.pipeline.runner import Runner
from sidecar.pipeline.table import Table
from sidecar.pipeline.upstreams import Upstreams

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self, telemetry: Telemetry, runner: Runner, table: Table, link: Link, upstreams: Upstreams) -> None:
        self._table, meter = table, telemetry.meter
        self._duration = meter.create_histogram(
            "reach.call.duration", "s", "Calls by the agent.", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._spend = meter.create_counter("reach.spend", description="What calls cost, in the catalog's currency.")
        self._saved = meter.create_counter("reach.tokens.saved", description="Tokens that the gate kept from a model.")
        self._intents = meter.create_counter("reach.resolve.intents", description="Intents, answered or not.")
        telemetry.gauge("reach.calls.in_flight", "Calls running now.", lambda: runner.in_flight)
        telemetry.gauge("reach.snapshot.version", "The catalog version in use.", lambda: table.version)
        telemetry.gauge("reach.control_plane.connected", "1 while up to date.", lambda: int(link.connected))
        telemetry.gauges(
            "reach.breaker.open",
            "1 while a connector's breaker or health probe refuses its calls.",
            "connector",
            lambda: {upstream.name: int(bool(upstream.faults)) for upstream in list(upstreams.live.values())},
        )

    def count_call(self, call: Call, answer: Result | Failure) -> None:
        if call.parent:
            return  # its cost is part of its parent's
        labels = {"agent": self._table.agent, "capability": call.plan.name if call.plan else "(unknown)"}
        if call.cost:
            self._spend.add(call.cost / 1e6, labels)
        if call.tokens_saved:
            self._saved.add(call.tokens_saved, labels)
        outcome = {"status": answer.status, "code": str(answer.code) if isinstance(answer, Failure) else ""}
        self._duration.record(time.monotonic() - call.started, labels | outcome)

    def count_intent(self, answered: bool) -> None:
        self._intents.add(1, {"agent": self._table.agent, "answered": str(answered).lower()})
