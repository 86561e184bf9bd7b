"""Whether agents can work just now, and if not, why."""

from dataclasses import dataclass
from functools import cached_property

from agent_reach.catalog.model import Catalog
from agent_reach.core.policy.grants import GrantIndex
from agent_reach.core.policy.pauses import Pause
from agent_reach.v1.fleet_pb2 import FleetStatus, GetStatusRequest
from control_plane.features.console.view.formats import counted
from control_plane.features.console.view.visit import Visit
from control_plane.features.console.view.words import Verdict


@dataclass(frozen=True)
class Health:
    catalog: Catalog
    fleet: FleetStatus
    pauses: list[Pause]

    @cached_property
    def _stopped(self) -> dict[Pause, list[str]]:
        """The capabilities that each pause stops for every agent."""
        capabilities = self.catalog.capabilities.items()
        return {pause: [name for name, each in capabilities if pause.stops("", name, each)] for pause in self.pauses}

    def of_agent(self, name: str) -> Verdict:
        for pause in self.pauses:
            if (pause.scope, pause.name) == ("agent", name):
                return Verdict("Paused", "warn", pause.described())
        for pause, stopped in self._stopped.items():
            grants = GrantIndex(self.catalog.agents[name])
            if any(grants.matching(each, self.catalog.capabilities[each]) for each in stopped):
                return Verdict("Partly paused", "warn", pause.described())
        versions = [sidecar.version for sidecar in self.fleet.sidecars if sidecar.agent == name]
        if not versions:
            return Verdict("Not connected", "quiet")
        if behind := sum(version < self.fleet.version for version in versions):
            return Verdict("Catching up", "warn", f"The latest catalog has not reached {counted(behind, 'sidecar')}.")
        return Verdict("Connected", "good")


async def health_of(visit: Visit) -> Health:
    fleet = await visit.call("Fleet.GetStatus", GetStatusRequest())
    return Health(visit.backend.registry.current.catalog, fleet, visit.pauses)
