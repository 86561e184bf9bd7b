"""OpenTelemetry, set up by the standard OTEL_* variables. Unless they name somewhere to export to, none of it loads."""

import asyncio
import os
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import Any, NamedTuple

_SCOPE = "agent_reach"


class Telemetry(NamedTuple):
    tracer: Any  # None unless spans are exported
    meter: Any  # None unless metrics are

    def gauge(self, name: str, description: str, read: Callable[[], float], unit: str = "") -> None:
        """`read` runs on an exporter's thread."""
        self.gauges(name, description, "", lambda: {"": read()}, unit)

    def gauges(
        self, name: str, description: str, label: str, read: Callable[[], Mapping[str, float]], unit: str = ""
    ) -> None:
        from opentelemetry.metrics import Observation

        def observe(_: object) -> list[Observation]:
            return [Observation(value, {label: key} if label else {}) for key, value in read().items()]

        self.meter.create_observable_gauge(name, [observe], unit, description)


def start_telemetry(service: str, cleanup: AsyncExitStack) -> Telemetry:
    traces, metrics = _is_exported("TRACES"), _is_exported("METRICS")
    if not (traces or metrics):
        return Telemetry(None, None)

    from opentelemetry.distro import OpenTelemetryConfigurator
    from opentelemetry.metrics import get_meter_provider
    from opentelemetry.trace import get_tracer_provider

    if "service.name" not in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""):
        os.environ.setdefault("OTEL_SERVICE_NAME", service)
    try:
        OpenTelemetryConfigurator().configure()  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        raise ValueError(f"The OTEL_* variables are wrong: {error}") from None
    providers: list[Any] = [get_tracer_provider(), get_meter_provider()]
    for provider in providers:
        cleanup.push_async_callback(asyncio.to_thread, provider.shutdown)
    return Telemetry(
        providers[0].get_tracer(_SCOPE) if traces else None, providers[1].get_meter(_SCOPE) if metrics else None
    )


def _is_exported(signal: str) -> bool:
    env = os.environ
    if env.get("OTEL_EXPORTER_OTLP_ENDPOINT") or env.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT"):
        env.setdefault(f"OTEL_{signal}_EXPORTER", "otlp")  # the specification's default, which the SDK leaves to us
    disabled = env.get("OTEL_SDK_DISABLED", "").lower() == "true"
    return not disabled and env.get(f"OTEL_{signal}_EXPORTER", "").lower() not in ("", "none")
