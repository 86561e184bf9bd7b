"""Wires what reaches an agent from elsewhere: events, calls to its functions, tasks, and other agents' messages."""

from agent_reach.v1 import events_pb2, peers_pb2, provide_pb2, relay_pb2
from control_plane.app.core import Core
from control_plane.features.events.dead_letters import DeadLettersService
from control_plane.features.events.service import EventsService
from control_plane.features.peers.mail import Mail
from control_plane.features.peers.service import PeersService
from control_plane.features.peers.shared_state import SharedState
from control_plane.features.providers.calls import Admission, RelayService
from control_plane.features.providers.directory import Directory
from control_plane.features.providers.registrar import Registrar
from control_plane.features.providers.router import Router
from control_plane.features.providers.streams import ProviderService
from control_plane.features.registry.version import Version
from control_plane.features.sources.ingest import SourceContext
from control_plane.features.sources.listening import keep_listening, webhook_problems
from control_plane.features.tasks.handshake import Handshake
from control_plane.features.tasks.orphans import Orphans
from control_plane.features.tasks.service import TasksService
from control_plane.features.tasks.store import TaskStore
from control_plane.state.seal import Seal


async def install_events(core: Core) -> None:
    registry, queues, mail_seal = core.registry, core.queues, await _mail_seal(core)
    core.services.add(events_pb2, "Events", EventsService(registry, queues, mail_seal, core.memory))
    core.services.add(events_pb2, "DeadLetters", DeadLettersService(registry, queues, mail_seal, core.inbox))

    context, address = SourceContext(core.redis, core.bus, queues, core.vault, core.inbox), core.settings.webhook_listen

    def problems(version: Version) -> list[str]:
        return webhook_problems(version, core.vault, is_served=bool(address))

    core.leader.run("events", lambda: keep_listening(context, registry))
    registry.advisers.append(problems)
    core.fleet.status_notes.append(lambda: problems(registry.current))
    if address:
        from agent_reach.runtime.web import serving_http
        from control_plane.features.sources.webhooks import Webhooks

        await registry.refresh()  # or the first webhooks would be answered with 404
        app, certificate = Webhooks(context, registry).app, core.settings.certificate_for(address)
        await core.cleanup.enter_async_context(serving_http("webhooks", app, address, certificate))


async def install_providers(core: Core) -> None:
    """Functions and tasks share their instances, and the router that reaches them."""
    redis, registry, memory, background = core.redis, core.registry, core.memory, core.background
    directory, seal = Directory(redis, core.bus, registry, memory), Seal(await core.vault.data_key("providers"))
    router, admission = Router(redis, directory, background, seal), Admission(redis, registry, core.users)
    tasks, handshake = TaskStore(redis, core.replicas, core.bus, seal, memory), Handshake(redis, router, seal, memory)

    registrar, heartbeat = Registrar(registry, directory), core.settings.provider_heartbeat.seconds
    streams = ProviderService(directory, registrar, tasks, memory, core.fleet, background, heartbeat)
    core.services.add(provide_pb2, "Provider", streams)
    core.services.add(relay_pb2, "Relay", RelayService(admission, router))
    service = TasksService(admission, router, tasks, handshake, memory, core.inbox, background)
    core.services.add(relay_pb2, "Tasks", service)
    background.repeat(directory.keep_fresh)
    background.repeat(Orphans(redis, core.bus, registry, core.inbox, router, tasks, handshake).sweep)
    core.fleet.add_topic("providers", directory.unreachable_for, directory, registry)
    core.fleet.status_notes.append(directory.notes)


async def install_peers(core: Core) -> None:
    seal = await _mail_seal(core)
    mail = Mail(core.redis, core.bus, core.registry, core.queues, seal, core.memory)
    state = SharedState(core.redis, core.replicas, seal, core.memory)
    core.services.add(peers_pb2, "Peers", PeersService(mail, state))


async def _mail_seal(core: Core) -> Seal:
    return Seal(await core.vault.data_key("peers"))
