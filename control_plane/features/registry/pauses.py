"""The `Pauses` service. Pauses are kept apart from the catalog, so that no apply or rollback lifts one."""

import grpc
import msgspec

from agent_reach.common.problems import suggest
from agent_reach.core.policy.pauses import Pause, pause_stopping
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1 import registry_pb2 as pb
from control_plane.features.inbox.decisions import Decisions
from control_plane.features.registry.registry import Registry
from control_plane.state.mirror import Mirror
from control_plane.state.rpc import Refusal, allow

_SECTIONS = {"agent": "agents", "connector": "connectors", "capability": "capabilities"}

PAUSES = "reach:{catalog}:pauses"


def why_paused(pauses: Mirror[Pause], registry: Registry, agent: str, *capabilities: str) -> str:
    """Who paused what, if that stops the agent's call to any of these. Otherwise empty."""
    pause = pause_stopping(pauses.values.values(), registry.current.catalog, agent, *capabilities)
    return pause.described() if pause else ""


class PauseService:
    def __init__(self, pauses: Mirror[Pause], registry: Registry, decisions: Decisions) -> None:
        self._pauses, self._registry, self._decisions = pauses, registry, decisions

    def render(self, agent: str) -> bytes | None:
        """The pauses that are pushed to the agent's sidecars."""
        if not self._registry.current.number:
            return None  # Redis may have lost everything, and a sidecar that keeps its snapshot keeps its pauses
        return msgspec.json.encode([p for p in self._pauses.values.values() if p.scope != "agent" or p.name == agent])

    def notes(self) -> list[str]:
        pauses = self._pauses.values.values()
        return [f"Paused by {p.author}: {p}{f' ({p.reason})' if p.reason else ''}" for p in pauses]

    @allow(Role.ADMIN, Role.TEAM)
    async def pause(self, request: pb.Stop, caller: Identity) -> pb.Stops:
        pause = _parse(request, caller)
        self._check_overruling(pause, caller)
        if pause.scope != "actions":
            # A mistyped name would look like a pause, and stop nothing.
            await self._registry.refresh()
            names = self._registry.current.document[_SECTIONS[pause.scope]]
            if pause.name not in names:
                message = f"No {pause.scope} is named {pause.name!r}. {suggest(pause.name, names)}"
                raise Refusal(message, grpc.StatusCode.NOT_FOUND)
        await self._pauses.put(f"{pause.scope}:{pause.name}", pause)
        return self._in_force()

    @allow(Role.ADMIN, Role.TEAM)
    async def resume(self, request: pb.Stop, caller: Identity) -> pb.Stops:
        pause = _parse(request, caller)
        self._check_overruling(pause, caller)
        if not await self._pauses.remove(f"{pause.scope}:{pause.name}"):
            refusal = Refusal(f"There is no pause on {pause}. `reach status` lists them.", grpc.StatusCode.NOT_FOUND)
            raise await self._decisions.explained(str(pause), refusal)
        await self._decisions.record(str(pause), "resumed", caller.name)
        return self._in_force()

    def _check_overruling(self, pause: Pause, caller: Identity) -> None:
        standing = self._pauses.values.get(f"{pause.scope}:{pause.name}", pause)
        if caller.team and not (caller.team.owns(pause.name) and standing.author == caller.name):
            message = "A team may pause only its own names, and change only its own pauses."
            raise Refusal(message, grpc.StatusCode.PERMISSION_DENIED)

    def _in_force(self) -> pb.Stops:
        return pb.Stops(stops=[pb.Stop(**msgspec.structs.asdict(pause)) for pause in self._pauses.values.values()])


def _parse(request: pb.Stop, caller: Identity) -> Pause:
    name = "" if request.scope == "actions" else request.name
    try:
        return msgspec.convert(
            {"scope": request.scope, "name": name, "reason": request.reason, "author": caller.name}, Pause
        )
    except msgspec.ValidationError:
        raise Refusal("The scope is one of: agent, connector, capability, actions.") from None
