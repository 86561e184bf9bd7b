"""The `Fleet` service."""

import asyncio
import time
from collections.abc import AsyncIterator

import grpc

from agent_reach.common.background import wait_for_event
from agent_reach.runtime.tokens import READERS, Identity, Role
from agent_reach.v1 import fleet_pb2 as pb
from control_plane.features.fleet.fleet import Fleet, Session
from control_plane.features.fleet.roster import Roster
from control_plane.features.inbox.inbox import Inbox
from control_plane.features.registry.registry import Registry
from control_plane.state.bus import Bus
from control_plane.state.rpc import Refusal, allow

HEARTBEAT = 5.0
MAX_DISABLED = 100
MAX_TEXT_LENGTH = 300


class FleetService:
    def __init__(self, fleet: Fleet, roster: Roster, registry: Registry, inbox: Inbox, bus: Bus) -> None:
        self._fleet, self._roster, self._registry, self._inbox, self._bus = fleet, roster, registry, inbox, bus

    @allow(Role.AGENT)
    async def watch(self, states: AsyncIterator[pb.SidecarState], caller: Identity) -> AsyncIterator[pb.Push]:
        session = Session(caller.name)
        self._fleet.sessions.add(session)
        listening = asyncio.create_task(self._listen(session, states))
        try:
            while not self._fleet.closed:
                if not self._bus.current:
                    # This replica may not know of a revocation, so the sidecar must not take it for current.
                    raise Refusal("The control plane cannot reach Redis.", grpc.StatusCode.UNAVAILABLE)
                async for push in self._fleet.pushes(session):
                    yield push
                yield pb.Push()
                await wait_for_event(session.wake, min(HEARTBEAT, caller.expires - time.time()))
        finally:
            listening.cancel()
            self._fleet.sessions.discard(session)
            self._roster.changed.set()

    async def _listen(self, session: Session, states: AsyncIterator[pb.SidecarState]) -> None:
        async for state in states:
            session.state = _bounded(state, session.state.agent)
            if state.version and not self._registry.current.number:
                message = "Redis holds no catalog, and sidecars serve the last one that they had. Apply it again."
                await self._inbox.post("redis", "catalog lost", message)
            self._roster.changed.set()

    @allow(*READERS, Role.TEAM)
    async def get_status(self, request: pb.GetStatusRequest, caller: Identity) -> pb.FleetStatus:
        faults = await self._registry.faults()
        return pb.FleetStatus(
            version=self._registry.current.number,
            sidecars=await self._roster.sidecars(),
            notes=[line for notes in self._fleet.status_notes for line in notes()],
            problems=[line for problems in self._fleet.status_problems for line in problems()] + faults,
        )


def _bounded(state: pb.SidecarState, agent: str) -> pb.SidecarState:
    """A sidecar's state, cut short: all states go to Redis every few seconds, and to `reach status` in one message."""
    names = sorted(state.disabled)
    disabled = {name[:MAX_TEXT_LENGTH]: state.disabled[name][:MAX_TEXT_LENGTH] for name in names[:MAX_DISABLED]}
    if len(names) > MAX_DISABLED:
        disabled[f"Each of {len(names) - MAX_DISABLED:,} more"] = f"see the log of a sidecar of {agent}"
    down = {name[:MAX_TEXT_LENGTH]: state.down[name][:MAX_TEXT_LENGTH] for name in sorted(state.down)[:MAX_DISABLED]}
    name = state.name[:MAX_TEXT_LENGTH]
    return pb.SidecarState(name=name, version=state.version, disabled=disabled, agent=agent, down=down)
