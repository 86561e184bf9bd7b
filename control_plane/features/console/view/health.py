"""Whether agents can work just now, and if not, why."""

from dataclasses import dataclass
from typing import Any

import msgspec

from agent_reach.catalog.model import Catalog
from agent_reach.core.policy.pauses import Pause
from agent_reach.v1.fleet_pb2 import FleetStatus, GetStatusRequest
from control_plane.features.console.view.formats import counted
from control_plane.features.console.view.visit import Visit
from control_plane.features.console.view.words import Verdict
from control_plane.features.registry.pauses import PAUSES


@dataclass(frozen=True)
class Health:
    catalog: Catalog
    fleet: FleetStatus
    pauses: list[Pause]

    def pause_on(self, scope: str, name: str) -> Pause | None:
        return next((pause for pause in self.pauses if (pause.scope, pause.name) == (scope, name)), None)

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
    stored: Any = await visit.backend.redis.hgetall(PAUSES)
    pauses = [msgspec.json.decode(value, type=Pause) for name, value in stored.items() if name]
    return Health(visit.backend.registry.current.catalog, fleet, pauses)
