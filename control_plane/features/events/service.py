"""The `Events` service, through which sidecars read subscriptions and mailboxes."""

from collections.abc import Iterable
from typing import Any, cast

import grpc

from agent_reach.common import exact_json
from agent_reach.common.built_ins import MESSAGES, mailbox_of
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1 import events_pb2 as pb
from control_plane.features.memory.memory import Memory
from control_plane.features.queues.messages import Delivery, Fault, Member, queue_of
from control_plane.features.queues.queues import Queues, keys_of_group
from control_plane.features.registry.registry import Registry
from control_plane.state.rpc import Refusal, allow
from control_plane.state.seal import Seal

WAIT = 1.0
MAX_TAKEN = 1024


class EventsService:
    def __init__(self, registry: Registry, queues: Queues, mail_seal: Seal, memory: Memory) -> None:
        self._registry, self._queues, self._mail_seal, self._memory = registry, queues, mail_seal, memory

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
        async with self._memory.reserving(caller.name, len(request.about_json), *keys_of_group(queue, member.group)):
            await self._queues.settle(queue, member, request.acks, faults, request.leave)
        return pb.EventsSettled()

    @allow(Role.AGENT)
    async def take(self, request: pb.TakeRequest, caller: Identity) -> pb.StoredEvents:
        name, count = request.reader.capability, min(max(request.count, 1), MAX_TAKEN)
        await self._granted(name, caller)
        queue, member = _queue(name, caller), _member(request.reader, caller)
        async with self._memory.reserving(caller.name, 0, *keys_of_group(queue, member.group), under_way=True):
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
            deliveries = [each._replace(data=self._mail_seal.decrypt(each.data)) for each in deliveries]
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
