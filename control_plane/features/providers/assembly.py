"""Functions and tasks, which share their instances and the way to them."""

import msgspec

from agent_reach.core.providers import CONNECTOR_PREFIX
from agent_reach.v1 import provide_pb2, relay_pb2
from control_plane.app.core import Core
from control_plane.features.providers.calls import RelayService
from control_plane.features.providers.directory import Directory
from control_plane.features.providers.streams import ProviderService
from control_plane.features.providers.switchboard import Switchboard
from control_plane.features.tasks.board import Board
from control_plane.features.tasks.handshake import Handshake
from control_plane.features.tasks.service import TasksService
from control_plane.features.tasks.strays import Strays
from control_plane.state.seal import Seal


async def install(core: Core) -> None:
    directory, seal = Directory(core.redis, core.bus, core.memory), Seal(await core.vault.data_key("providers"))
    switchboard = Switchboard(core.redis, directory, core.background, seal)
    board = Board(core.redis, core.replicas, core.background, seal, core.memory)
    handshake = Handshake(core.redis, switchboard, seal, core.memory)
    core.services.add(provide_pb2, "Provider", ProviderService(core, directory, board))
    core.services.add(relay_pb2, "Relay", RelayService(core, switchboard))
    core.services.add(relay_pb2, "Tasks", TasksService(core, switchboard, board, handshake))
    core.background.repeat(directory.keep_fresh)
    core.background.repeat(Strays(core, switchboard, board, handshake).sweep)

    def unreachable(connectors: dict[str, object]) -> list[str]:
        up = {CONNECTOR_PREFIX + agent for agent in directory.reachable}
        return [name for name in connectors if name.startswith(CONNECTOR_PREFIX) and name not in up]

    def unreachable_for(agent: str) -> bytes:
        return msgspec.json.encode(unreachable(core.registry.current.slice_for(agent)["connectors"]))

    def notes() -> list[str]:
        names = unreachable(core.registry.current.document["connectors"])
        return [f"The provider {name.removeprefix(CONNECTOR_PREFIX)} is unreachable." for name in names]

    core.fleet.add_topic("providers", unreachable_for)
    core.fleet.status_notes.append(notes)
    for listeners in (directory.listeners, core.registry.listeners):
        listeners.append(lambda: core.fleet.changed("providers"))
