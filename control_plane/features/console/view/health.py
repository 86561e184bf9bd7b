"""Whether capabilities and agents can work just now, and if not, why."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from agent_reach.catalog.model import Catalog
from agent_reach.core.policy.pauses import Pause
from agent_reach.v1.audit_pb2 import Figures
from agent_reach.v1.fleet_pb2 import FleetStatus, GetStatusRequest
from control_plane.features.console.view.activity import failed
from control_plane.features.console.view.formats import counted, share
from control_plane.features.console.view.visit import Visit
from control_plane.features.console.view.words import Verdict
from control_plane.features.health.probes import OUTAGES, Outage, current_outages
from control_plane.features.registry.pauses import PAUSES

SHAKY, FAILING = 0.05, 0.25  # shares of the calls that were not refused


@dataclass(frozen=True)
class Health:
    catalog: Catalog
    fleet: FleetStatus
    pauses: list[Pause]
    outages: dict[str, Outage]  # by connector

    @cached_property
    def disabled(self) -> dict[str, str]:
        return {name: why for sidecar in self.fleet.sidecars for name, why in sidecar.disabled.items()}

    def pause_on(self, scope: str, name: str) -> Pause | None:
        return next((pause for pause in self.pauses if (pause.scope, pause.name) == (scope, name)), None)

    def of_capability(self, name: str, figures: Figures | None) -> Verdict:
        capability = self.catalog.capabilities[name]
        for pause in self.pauses:
            if pause.stops("", name, capability):
                return paused(pause)
        if name in self.disabled:
            return Verdict("Not working", "bad", f"It cannot be started: {self.disabled[name]}")
        if outage := self.outages.get(capability.connector or ""):
            return Verdict("System down", "bad", f"{capability.connector} is down: {outage.reason}.")
        tried = figures.calls - figures.denied if figures else 0
        if not (figures and tried):
            return Verdict("Quiet", "quiet")
        if failed(figures) < SHAKY * tried:
            return Verdict("Healthy", "good")
        meaning = f"{share(failed(figures), tried)} of the calls that were let through failed."
        is_failing = failed(figures) >= FAILING * tried
        return Verdict("Failing", "bad", meaning) if is_failing else Verdict("Some failures", "warn", meaning)

    def of_agent(self, name: str) -> Verdict:
        if pause := self.pause_on("agent", name):
            return paused(pause)
        versions = [sidecar.version for sidecar in self.fleet.sidecars if sidecar.agent == name]
        if not versions:
            return Verdict("Not connected", "quiet")
        if behind := sum(version < self.fleet.version for version in versions):
            return Verdict("Catching up", "warn", f"The latest catalog has not reached {counted(behind, 'sidecar')}.")
        return Verdict("Connected", "good")


def paused(pause: Pause) -> Verdict:
    return Verdict("Paused", "warn", f"{pause.author} paused {pause}{f': {pause.reason}' if pause.reason else '.'}")


async def health_of(visit: Visit) -> Health:
    fleet = await visit.call("Fleet.GetStatus", GetStatusRequest())
    pauses, outages = await _stored(visit, PAUSES, Pause), await _stored(visit, OUTAGES, Outage)
    version = visit.backend.registry.current
    return Health(version.catalog, fleet, list(pauses.values()), dict(current_outages(outages, version)))


async def _stored(visit: Visit, mirror: str, kind: type) -> dict[str, Any]:
    fields: Any = await visit.backend.redis.hgetall(mirror)
    return {name.decode(): msgspec.json.decode(value, type=kind) for name, value in fields.items() if name}
