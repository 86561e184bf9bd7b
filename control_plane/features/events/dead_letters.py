"""The `DeadLetters` service. The inbox holds one notice for each subscription that has any."""

from collections.abc import AsyncIterator

import grpc

from agent_reach.catalog.model import Capability
from agent_reach.common import exact_json
from agent_reach.common.built_ins import mailbox_of
from agent_reach.common.clock import rfc3339
from agent_reach.common.failure import Failure
from agent_reach.common.params.secrets import SecretParams
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.runtime.tokens import APPROVERS, READERS, Identity
from agent_reach.v1 import events_pb2 as pb
from control_plane.features.inbox.inbox import Inbox, notice_id
from control_plane.features.queues.messages import DeadLetter, Member, queue_of
from control_plane.features.queues.queues import Queues
from control_plane.features.registry.registry import Registry
from control_plane.state.rpc import Refusal, allow
from control_plane.state.seal import Seal

NOTICE = "dead-letter"
_MAILBOX = Capability(kind="subscription", description="An agent's messages.")


class DeadLettersService:
    def __init__(self, registry: Registry, queues: Queues, mail_seal: Seal, inbox: Inbox) -> None:
        self._registry, self._queues, self._mail_seal, self._inbox = registry, queues, mail_seal, inbox
        queues.on_dead_letter.append(self._on_dead_letter)

    @allow(*READERS)
    async def list(self, request: pb.ListDeadLettersRequest, caller: Identity) -> AsyncIterator[pb.DeadLetter]:
        names = await self._subscriptions()
        if request.capability and request.capability not in names:
            raise Refusal(f"No subscription is named {request.capability!r}.", grpc.StatusCode.NOT_FOUND)
        of_context = self._registry.current.secrets.context.marked
        for name in (request.capability,) if request.capability else names:
            output_filter = OutputFilter(capability) if (capability := names[name]) else None
            secrets = SecretParams(*((capability.input, capability.output) if capability else ()), names=of_context)
            async for letter in self._queues.dead_letters(queue_of(name)):
                data = self._mail_seal.decrypt(letter.data) if capability is _MAILBOX else letter.data
                yield _message(name, letter._replace(data=data), output_filter, secrets)

    @allow(*APPROVERS)
    async def decide(self, request: pb.DeadLetterDecision, caller: Identity) -> pb.DeadLetterDecided:
        if request.retry == request.discard:
            raise Refusal("Choose exactly one of retry and discard.")
        for name in await self._subscriptions():
            for key in await self._queues.dead_letter_keys(queue_of(name)):
                if _id(key) == request.id.strip() and await self._queues.decide(
                    queue_of(name), key, retry=request.retry
                ):
                    how = "queued for another delivery" if request.retry else "discarded"
                    await self._inbox.decisions.record(_id(key), how, caller.name)
                    await self._update_notice(name, stalled=False)
                    return pb.DeadLetterDecided()
        refusal = Refusal(f"No dead letter has the id {request.id!r}.", grpc.StatusCode.NOT_FOUND)
        raise await self._inbox.decisions.explained(request.id.strip(), refusal)

    async def _subscriptions(self) -> dict[str, Capability | None]:
        """Every subscription by name. One that has left the catalog, and that only a notice remembers, is None."""
        noticed = [notice.subject for notice in await self._inbox.notices() if notice.kind == NOTICE]
        catalog = self._registry.current.catalog
        declared = {name: each for name, each in catalog.capabilities.items() if each.kind == "subscription"}
        return {**dict.fromkeys(noticed), **declared, **dict.fromkeys(map(mailbox_of, catalog.agents), _MAILBOX)}

    async def _on_dead_letter(self, queue: str, member: Member, stalled: bool) -> None:
        if queue.startswith(queue_of("")):
            await self._update_notice(queue.removeprefix(queue_of("")), stalled)

    async def _update_notice(self, name: str, stalled: bool) -> None:
        if count := len(await self._queues.dead_letter_keys(queue_of(name))):
            full = " There is no room for more, so a consumer is held up." if stalled else ""
            message = f"Events that could not be delivered: {count}.{full} See `reach dead-letters`."
            await self._inbox.post(NOTICE, name, message)
        else:
            await self._inbox.dismiss(notice_id(NOTICE, name))


def _id(key: str) -> str:
    return exact_json.digest(key)[:12]


def _message(name: str, letter: DeadLetter, output_filter: OutputFilter | None, secrets: SecretParams) -> pb.DeadLetter:
    try:
        data_json = (
            exact_json.dumps(secrets.masked(output_filter.result(exact_json.loads(letter.data))))
            if output_filter
            else ""
        )
    except (Failure, ValueError):  # ValueError if the event's encryption key is lost
        data_json = ""
    return pb.DeadLetter(
        id=_id(letter.key),
        time=rfc3339(letter.time),
        capability=name,
        agent=letter.about.get("agent", ""),
        consumer=letter.about.get("consumer", ""),
        context_json=exact_json.dumps(secrets.masked(letter.about.get("context", {}))),
        params_json=exact_json.dumps(secrets.masked(letter.about.get("params", {}))),
        reason=letter.reason,
        data_json=data_json,
    )
