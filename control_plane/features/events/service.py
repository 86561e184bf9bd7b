"""The `Events` service, and the start of everything that receives events."""

from collections.abc import Iterable
from typing import Any, cast

import grpc

from agent_reach.common import exact_json
from agent_reach.common.built_ins import MESSAGES, mailbox_of
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1 import events_pb2 as pb
from control_plane.app.core import Core
from control_plane.features.events.dead_letters import DeadLettersService
from control_plane.features.peers.mail import seal_for_peers
from control_plane.features.queues.messages import Delivery, Fault, Member
from control_plane.features.queues.queues import keys_of_group
from control_plane.features.registry.version import Version
from control_plane.features.sources.inlet import queue_of
from control_plane.features.sources.listening import keep_listening
from control_plane.features.vault.problems import SecretError
from control_plane.state.rpc import Refusal, allow
from control_plane.state.seal import Seal

WAIT = 1.0
MAX_TAKEN = 1024


async def install(core: Core) -> None:
    mail_seal = await seal_for_peers(core)
    core.services.add(pb, "Events", EventsService(core, mail_seal))
    core.services.add(pb, "DeadLetters", DeadLettersService(core, mail_seal))
    core.duties.run("events", lambda: keep_listening(core))
    core.registry.advisers.append(lambda version: _webhook_troubles(core, version))
    core.fleet.status_notes.append(lambda: _webhook_troubles(core, core.registry.current))
    if address := core.settings.webhook_listen:
        from agent_reach.runtime.web import serving_http
        from control_plane.features.sources.webhooks import Webhooks

        await core.registry.refresh()  # or the first webhooks would be answered with 404
        certificate = core.settings.certificate_for(address)
        await core.cleanup.enter_async_context(serving_http("webhooks", Webhooks(core).app, address, certificate))


def _webhook_troubles(core: Core, version: Version) -> list[str]:
    troubles = []
    for name, connector in version.catalog.connectors.items():
        if connector.kind == "webhook":
            try:
                core.vault.peek_secret(connector.settings.signature.secret)
            except SecretError as error:
                troubles += [] if error.delivery.transient else [f"The webhook {name} is disabled: {error}."]
            if not core.settings.webhook_listen:
                troubles.append(f"The webhook {name} receives nothing: the control plane has no --webhook-listen.")
    return troubles


class EventsService:
    def __init__(self, core: Core, mail_seal: Seal) -> None:
        self._registry, self._queues, self._mail_seal = core.registry, core.queues, mail_seal
        self._memory = core.memory

    @allow(Role.AGENT)
    async def settle(self, request: pb.SettleEventsRequest, caller: Identity) -> pb.EventsSettled:
        reader = request.reader
        if request.start != "resume":  # what was dealt with before a revocation is still acknowledged
            await self._granted(reader.capability, caller)
        elif reader.capability != MESSAGES and reader.capability not in self._registry.current.catalog.capabilities:
            raise Refusal("This agent has no such subscription.", grpc.StatusCode.NOT_FOUND)
        about = {**exact_json.loads(request.about_json), "agent": caller.name}
        member = _member(reader, caller)._replace(about=about, start=cast(Any, request.start))
        faults = [Fault(each.cursor, each.reason, each.final) for each in request.failures]
        queue = _queue(reader.capability, caller)
        async with self._memory.keeping(caller.name, len(request.about_json), *keys_of_group(queue, member.group)):
            await self._queues.settle(queue, member, request.acks, faults, request.leave)
        return pb.EventsSettled()

    @allow(Role.AGENT)
    async def take(self, request: pb.TakeRequest, caller: Identity) -> pb.StoredEvents:
        name, count = request.reader.capability, min(max(request.count, 1), MAX_TAKEN)
        await self._granted(name, caller)
        queue, member = _queue(name, caller), _member(request.reader, caller)
        async with self._memory.keeping(caller.name, 0, *keys_of_group(queue, member.group), under_way=True):
            taken = await self._queues.take(queue, member, request.turn, count, WAIT)
        await self._granted(name, caller)
        return self._stored(name, taken)

    @allow(Role.AGENT)
    async def search(self, request: pb.EventSearch, caller: Identity) -> pb.StoredEvents:
        await self._granted(request.capability, caller)
        queue, wanted = _queue(request.capability, caller), [each.any_of for each in request.wanted]
        after = request.after or await self._queues.cursor_before(request.lookback_ms / 1000)
        return self._stored(request.capability, *await self._queues.search(queue, wanted, after, WAIT))

    def _stored(self, name: str, deliveries: Iterable[Delivery], cursor: str = "") -> pb.StoredEvents:
        if name == MESSAGES:
            deliveries = [each._replace(data=self._mail_seal.open(each.data)) for each in deliveries]
        events = [
            pb.StoredEvent(cursor=at, data=data, failures=failed, gap=gap) for at, data, failed, gap in deliveries
        ]
        return pb.StoredEvents(events=events, cursor=cursor)

    async def _granted(self, name: str, caller: Identity) -> None:
        if name == MESSAGES:
            return
        if not self._registry.current.grants(caller.name, name):
            await self._registry.refresh()  # the sidecar may have heard of the grant from another replica
        if not self._registry.current.grants(caller.name, name):
            raise Refusal("This agent has no such subscription.", grpc.StatusCode.NOT_FOUND)


def _queue(name: str, caller: Identity) -> str:
    return queue_of(mailbox_of(caller.name) if name == MESSAGES else name)


def _member(reader: pb.Reader, caller: Identity) -> Member:
    group = exact_json.digest([caller.name, reader.consumer])
    return Member(group, reader.name[:64], {"agent": caller.name}, [each.any_of for each in reader.wanted])
