"""Messages. Each agent has a mailbox, which it reads as the subscription `reach.messages`.

A response goes to no mailbox. It is kept for the request that awaits it, and only that request's addressee can give it.
"""

import time
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.common import exact_json
from agent_reach.common.background import wait_for_event
from agent_reach.common.built_ins import mailbox_of
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Code, Failure, invalid_params
from agent_reach.core.events import labels_for
from agent_reach.core.policy.end_users import names_unverified_user, scoped, unverified_sender
from agent_reach.core.providers import covered
from control_plane.features.memory.memory import Memory
from control_plane.features.providers.calls import LIFETIME
from control_plane.features.queues.messages import MAILBOX_RETENTION, Message, queue_of
from control_plane.features.queues.queues import Queues
from control_plane.features.registry.registry import Registry
from control_plane.state.bus import Bus
from control_plane.state.redis import NoRoomError
from control_plane.state.seal import Seal

MAX_MESSAGE_BYTES = 2**18


class Envelope(msgspec.Struct, kw_only=True):
    id: str = ""
    kind: str
    sender: str = msgspec.field(default="", name="from")
    to: str = ""
    task: str = ""
    payload: Json = None
    dependencies: list[str] = []
    source: str = ""
    in_reply_to: str = ""
    run_id: str = ""
    context: dict[str, str] = {}
    traceparent: str = ""


class Mail:
    def __init__(self, redis: Redis, bus: Bus, registry: Registry, queues: Queues, seal: Seal, memory: Memory) -> None:
        self._redis, self._bus, self._registry, self._queues = redis, bus, registry, queues
        self._seal, self._memory = seal, memory

    async def send(self, envelope: Envelope) -> JsonObject:
        """Raises `Failure` or `NoRoomError`, having stored no message."""
        if len(data := exact_json.encode(envelope)) > MAX_MESSAGE_BYTES:
            message = f"The message is {len(data):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}."
            raise Failure(Code.TOO_LARGE, message, "Send less. Nothing was sent.")
        if envelope.kind == "response":
            return await self._respond(envelope)
        recipients = self._recipients(envelope)
        if envelope.kind == "request":
            parties = [scoped(envelope.sender, envelope.context), envelope.sender, envelope.to]
            async with self._memory.reserving(envelope.sender, 0, key := _key(envelope.id, "parties")):
                await self._redis.set(key, " ".join(parties), ex=LIFETIME, nx=True)
        filters = {"kind": envelope.kind, "from": envelope.sender, "task": envelope.task, "context": envelope.context}
        stored = Message(self._seal.encrypt(data), f"{envelope.sender}/{envelope.id}", labels_for(filters))
        for agent in recipients:
            try:
                await self._queues.append(queue_of(mailbox_of(agent)), [stored], MAILBOX_RETENTION)
            except NoRoomError as error:
                raise error if agent == recipients[0] else RedisError("Redis filled up during a broadcast") from None
        return {"id": envelope.id, "to": recipients}

    async def response(self, request: str, sender: str, context: Mapping[str, str], wait: float) -> bytes | None:
        """The response to a request, or None if none comes within `wait` seconds. Raises `Failure`."""
        if (await self._parties(request))[0] != scoped(sender, context):
            raise invalid_params("job: no request has this handle. One is kept for a day.")
        give_up, key = time.monotonic() + wait, _key(request, "response")
        with self._bus.watching(key) as woken:
            while True:
                response: Any = await self._redis.get(key)
                if response or time.monotonic() >= give_up:
                    return self._seal.decrypt(response) if response else None
                await wait_for_event(woken, min(give_up - time.monotonic(), 1.0))

    def _recipients(self, envelope: Envelope) -> list[str]:
        agents, sender = self._registry.current.catalog.agents, envelope.sender
        named = [envelope.to] if envelope.to in agents else []
        if envelope.kind == "broadcast":
            named = [name for name in agents if fnmatchcase(name, envelope.to or "*") and name != sender]
        if allowed := sorted(name for name in named if sender in agents and covered(name, agents[sender].writes_to)):
            catalog = self._registry.current.catalog
            if willing := [
                name for name in allowed if not names_unverified_user(catalog, sender, name, envelope.context)
            ]:
                return willing
            raise unverified_sender(allowed[0])
        message = f"This agent may write to no agent named {exact_json.preview(envelope.to or '*')}."
        raise Failure(Code.NOT_ALLOWED, message, "Check the name. Nothing was sent.")

    async def _respond(self, envelope: Envelope) -> JsonObject:
        """The first response stands, since a request may be delivered twice."""
        _, envelope.to, addressee = await self._parties(envelope.in_reply_to)
        if addressee != envelope.sender:
            raise invalid_params("in_reply_to: no request with this id was sent to this agent in the last day.")
        key, sealed = _key(envelope.in_reply_to, "response"), self._seal.encrypt(exact_json.encode(envelope))
        # A response is charged to the agent that asked, so that requests cannot use up their addressee's share.
        async with self._memory.reserving(envelope.to, len(sealed), key, under_way=True):
            await self._redis.set(key, sealed, ex=LIFETIME, nx=True)
        await self._bus.try_signal(key)
        return {"id": envelope.id, "to": [envelope.to]}

    async def _parties(self, request: str) -> list[str]:
        stored: Any = await self._redis.get(_key(request, "parties"))
        return (stored or b"  ").decode().split(" ")


def _key(request: str, part: str) -> str:
    return f"reach:{{request:{exact_json.digest(request)}}}:{part}"
