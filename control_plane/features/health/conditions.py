"""How each capability is just now, and why: the `Conditions` service.

What is known to stop calls comes first, and otherwise the newest calls decide.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from agent_reach.catalog.model import Catalog
from agent_reach.core.audit.outcomes import DENIED
from agent_reach.core.policy.pauses import Pause
from agent_reach.runtime.tokens import READERS, Identity, Role
from agent_reach.v1 import fleet_pb2 as pb
from agent_reach.v1.audit_pb2 import ReportRequest
from control_plane.features.audit.log import AuditLog
from control_plane.features.audit.report import Period, tallied
from control_plane.features.audit.search import BRIEF, newest
from control_plane.features.audit.sequels import IS_CALL, described
from control_plane.features.audit.store import AuditStore
from control_plane.features.audit.tables import calls
from control_plane.features.audit.tally import MINUTE, Tally
from control_plane.features.fleet.roster import Roster
from control_plane.features.health.probes import Health
from control_plane.features.health.verdicts import CALLERS_OWN, JUDGED, UNTROUBLED, Condition, State, combined, judge
from control_plane.features.registry.registry import Registry
from control_plane.features.vault.vault import Vault
from control_plane.state.mirror import Mirror
from control_plane.state.rpc import Refusal, allow

RECENT = 60 * MINUTE
READ = 5 * JUDGED  # since some calls turn out to say nothing, such as those answered from a cache
AUDIT_TIMEOUT = 5.0  # what stops calls must be told even while the audit database hangs


@dataclass(frozen=True)
class Obstacles:
    """What is known to stop calls."""

    catalog: Catalog
    pauses: Sequence[Pause]
    outages: Mapping[str, str]  # why the control plane takes each connector to be down
    sidecars: Sequence[pb.SidecarState]

    @cached_property
    def _disabled(self) -> dict[str, str]:
        return {name: why for sidecar in self.sidecars for name, why in sidecar.disabled.items()}

    @cached_property
    def _down(self) -> dict[str, str]:
        return {name: why for sidecar in self.sidecars for name, why in sidecar.down.items()} | dict(self.outages)

    def condition(self, name: str, agent: str = "") -> Condition | None:
        capability = self.catalog.capabilities[name]
        if pause := next((pause for pause in self.pauses if pause.stops(agent, name, capability)), None):
            return Condition("paused", pause.described())
        if name in self._disabled:
            return Condition("disabled", f"It cannot be started: {self._disabled[name]}")
        if reason := self._down.get(capability.connector or ""):
            return Condition("down", f"{capability.connector} cannot be called: {reason.rstrip('.')}.")
        return None


class ConditionService:
    def __init__(
        self, registry: Registry, pauses: Mirror[Pause], health: Health, vault: Vault, roster: Roster, log: AuditLog
    ) -> None:
        self._registry, self._pauses, self._health, self._vault = registry, pauses, health, vault
        self._roster, self._log = roster, log

    async def troubles_of(self, agent: str) -> Callable[[str], str | None]:
        """Says of a capability why the agent's own sidecars would not offer it, if they would not."""
        obstacles = self._obstacles([each for each in await self._roster.sidecars() if each.agent == agent])

        def trouble(name: str) -> str | None:
            condition = obstacles.condition(name, agent) if name in obstacles.catalog.capabilities else None
            return condition and condition.reason

        return trouble

    @allow(*READERS, Role.TEAM)
    async def list(self, request: pb.ListConditionsRequest, caller: Identity) -> pb.CapabilityConditions:
        obstacles, judged = self._obstacles(await self._roster.sidecars()), None
        if caller.role in READERS:  # a reason quotes the audit log
            with suppress(Refusal, TimeoutError):
                async with asyncio.timeout(AUDIT_TIMEOUT):
                    await self._log.fold()
                    judged = await self._log.read(by_recent_calls, self._log.store, request.capability)
        return await asyncio.to_thread(_listed, obstacles, judged, request.capability)

    def _obstacles(self, sidecars: Sequence[pb.SidecarState]) -> Obstacles:
        catalog = self._registry.current.catalog
        problems = {name: self._vault.peek(name, spec).problem for name, spec in catalog.credentials.items()}
        outages = {name: outage.reason for name, outage in self._health.current()}
        outages |= {
            name: why for name, spec in catalog.connectors.items() if (why := problems.get(spec.credential or ""))
        }
        return Obstacles(catalog, tuple(self._pauses.values.values()), outages, sidecars)


def _listed(obstacles: Obstacles, judged: Mapping[str, Condition] | None, only: str) -> pb.CapabilityConditions:
    found = [
        pb.CapabilityCondition(capability=name, state=condition.state, reason=condition.reason)
        for name in obstacles.catalog.capabilities
        if only in ("", name) and (condition := combined(obstacles.condition(name), (judged or {}).get(name)))
    ]
    found.sort(key=lambda each: (get_args(State).index(each.state), each.capability))
    return pb.CapabilityConditions(conditions=found, calls_unread=judged is None)


def by_recent_calls(store: AuditStore, only: str = "") -> dict[str, Condition]:
    """It blocks, and so is called from a thread. Records are read only where the tallies show some trouble."""
    now = store.now_us
    minutes: dict[str, dict[int, Tally]] = defaultdict(lambda: defaultdict(Tally))
    for part in tallied(store, ReportRequest(capability=only), Period(now - RECENT, now + MINUTE, MINUTE)):
        minutes[part.capability][part.time].add(part.tally)
    return {name: condition for name in minutes if (condition := _judged(store, name, dict(_newest(minutes[name]))))}


def _newest(minutes: Mapping[int, Tally]) -> Iterator[tuple[int, Tally]]:
    """The newest minutes, which between them have enough calls that were let through."""
    wanted = READ
    for start, tally in sorted(minutes.items(), reverse=True):
        if tried := tally.calls - tally.denied - sum(tally.causes.get(code, 0) for code in CALLERS_OWN):
            yield start, tally
            if (wanted := wanted - tried) <= 0:
                return


def _judged(store: AuditStore, name: str, minutes: Mapping[int, Tally]) -> Condition | None:
    if not minutes:
        return None
    if not any(tally.degraded or sum(tally.causes.values()) > tally.denied for tally in minutes.values()):
        return UNTROUBLED
    recent = calls.c.time_us.between(min(minutes), max(minutes) + MINUTE - 1)
    tried = [calls.c.capability == name, calls.c.status != DENIED, calls.c.code.not_in(sorted(CALLERS_OWN)), IS_CALL]
    return judge(described(store.engine, newest(store.engine, BRIEF, [recent, *tried], READ)))
