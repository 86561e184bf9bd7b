"""The `Workflows` service: what is left of each entry as things stand, and an operator's decisions about it.

An entry's journal knows only what its sidecar saw. Unknown outcomes are settled elsewhere, so each look at an entry
adds what has been settled since, and a retry journals that.
"""

import time
from contextlib import suppress
from typing import Any, NamedTuple

import grpc
from redis.exceptions import RedisError

from agent_reach.common import exact_json
from agent_reach.common.clock import rfc3339
from agent_reach.common.exact_json import JsonObject
from agent_reach.core.actions.attempts import claim_of
from agent_reach.core.audit.secrets import SecretValues
from agent_reach.core.policy.pauses import Pause
from agent_reach.core.workflows.outcome import report_of
from agent_reach.core.workflows.progress import Progress
from agent_reach.core.workflows.records import Head, Retried, decode_event, decode_head, encode
from agent_reach.runtime.tokens import APPROVERS, READERS, Identity
from agent_reach.v1 import workflows_pb2 as pb
from control_plane.features.actions.settlements import Settlements
from control_plane.features.inbox.inbox import Inbox, notice_id
from control_plane.features.registry.pauses import why_paused
from control_plane.features.registry.registry import Registry
from control_plane.features.workflows.service import FLAGGED, STALLED
from control_plane.features.workflows.store import Entry, Store
from control_plane.state.mirror import Mirror
from control_plane.state.rpc import Refusal, allow

_NO_UNDO = "No undo can be sent for {}. Settle what is unknown with `reach actions`, or deal with it and close it."


class Review(NamedTuple):
    """A flagged entry as things stand."""

    report: JsonObject
    history: list[str]  # how its unknown outcomes were settled
    retried: Retried
    undos: list[str]  # the capabilities that a retry would call
    needs_a_person: bool


class WorkflowsService:
    def __init__(
        self, store: Store, inbox: Inbox, settlements: Settlements, registry: Registry, pauses: Mirror[Pause]
    ) -> None:
        self._store, self._inbox, self._settlements = store, inbox, settlements
        self._registry, self._pauses = registry, pauses

    @allow(*READERS)
    async def list(self, request: pb.ListWorkflowsRequest, caller: Identity) -> pb.OpenWorkflows:
        stalled = {entry.id for entry in await self._store.stalled()}
        entries = {entry.id: entry for entry in [*await self._store.flagged(), *await self._store.running()]}
        reply = pb.OpenWorkflows()
        for entry in sorted(entries.values(), key=lambda entry: entry.about.time):
            reply.workflows.append(await self._shown(entry, "stalled" if entry.id in stalled else entry.state))
        return reply

    @allow(*APPROVERS)
    async def retry(self, request: pb.WorkflowDecision, caller: Identity) -> pb.OpenWorkflow:
        entry = await self._find(request)
        review, shown = await self._review(entry), await self._shown(entry, "running")
        if review and review.needs_a_person and not review.undos:
            raise Refusal(_NO_UNDO.format(entry.id), grpc.StatusCode.FAILED_PRECONDITION)
        if not (review and await self._store.retry(entry, encode(review.retried))):
            raise await self._not_now(entry, "flagged can be retried")
        await self._inbox.decisions.record(_subject(entry.id, entry.revision), "retried", caller.name)
        return shown

    @allow(*APPROVERS)
    async def close(self, request: pb.WorkflowDecision, caller: Identity) -> pb.OpenWorkflow:
        entry = await self._find(request)
        if not await self._store.close(entry):
            raise await self._not_now(entry, "flagged or stalled can be closed")
        await self._inbox.decisions.record(_subject(entry.id, entry.revision), "closed", caller.name)
        for kind in (FLAGGED, STALLED):
            await self._inbox.dismiss(notice_id(kind, entry.id, entry.about.agent))
        return await self._shown(entry._replace(state="closed"), "closed")

    async def follow_change(self, caller: Identity, method: str, request: Any, outcome: Any) -> None:
        if method == "Actions.Conclude" and not isinstance(outcome, Exception):
            with suppress(RedisError):  # the periodic look makes up for it
                await self.release_settled()

    async def release_settled(self) -> None:
        """Has a sidecar end each flagged entry that settlements have left nothing to decide about. Nothing is sent."""
        for entry in await self._store.flagged():
            if exact_json.loads(await self._store.report(entry) or "{}").get("unknown"):
                review = await self._review(entry)
                if review and not review.needs_a_person:
                    await self._store.retry(entry, encode(review.retried))

    async def _find(self, request: pb.WorkflowDecision) -> Entry:
        entry = await self._store.find(request.id.strip())
        if entry is None:
            raise Refusal(f"No workflow has the id {request.id!r}.", grpc.StatusCode.NOT_FOUND)
        if request.revision not in ("", entry.revision):
            message = "It has changed since it was shown, so nothing was changed. Look at it again."
            refusal = Refusal(message, grpc.StatusCode.FAILED_PRECONDITION)
            raise await self._inbox.decisions.explained(_subject(entry.id, request.revision), refusal)
        return entry

    async def _not_now(self, entry: Entry, rule: str) -> Refusal:
        message = f"{entry.id} is {entry.state}, and only what is {rule}."
        refusal = Refusal(message, grpc.StatusCode.FAILED_PRECONDITION)
        return await self._inbox.decisions.explained(_subject(entry.id, entry.revision), refusal)

    async def _review(self, entry: Entry) -> Review | None:
        if entry.state != "flagged" or not (journal := await self._store.read(entry, whole=True)).head:
            return None
        progress = Progress(decode_head(journal.head), map(decode_event, journal.events))
        retried, history = Retried(time.time()), []
        for attempt, action in progress.unknown_attempts().items():
            if settlement := (await self._settlements.of(claim_of(attempt))).get(attempt):
                retried.settled[attempt] = settlement.applied
                history.append(f"{action} was {settlement.decided}.")
        progress.settle(retried.settled)
        report, needs_a_person = report_of(progress), progress.state == "flagged"
        progress.apply(retried)
        due = [*(task.undoes for task in progress.running.values() if task.undoes), *progress.compensations]
        undos = [each.undo for each in due if not each.undo_attempt]  # one that is still unknown would not be sent
        return Review(report, history, retried, undos, needs_a_person)

    async def _shown(self, entry: Entry, state: str) -> pb.OpenWorkflow:
        about, review = entry.about, await self._review(entry)
        shown = pb.OpenWorkflow(
            id=entry.id,
            state=state,
            agent=about.agent,
            capability=about.capability,
            run_id=about.run_id,
            trace_id=about.trace_id,
            time=rfc3339(about.time),
            report_json=exact_json.dumps(review.report) if review else await self._store.report(entry),
            revision=entry.revision,
        )
        if head := await self._store.head(entry):
            shown.params_json, shown.context_json = self._masked(decode_head(head))
        if review:
            shown.history.extend(review.history)
            shown.can_retry = bool(review.undos)
            shown.paused = why_paused(self._pauses, self._registry, about.agent, *review.undos)
        return shown

    def _masked(self, head: Head) -> tuple[str, str]:
        """The parameters and the context. Once a capability is gone, nothing says which parameters are secret."""
        version = self._registry.current
        of_params, of_context = version.secrets.for_call_to(head.capability), version.secrets.context
        echoes = SecretValues([*head.secrets, *of_params.values_in(head.params), *of_context.values_in(head.context)])
        params = exact_json.dumps(echoes.hide_in(of_params.masked(head.params)))
        is_known = head.capability in version.catalog.capabilities
        return params if is_known else "", exact_json.dumps(of_context.masked(head.context))


def _subject(entry_id: str, revision: str) -> str:
    return f"{entry_id}:{revision}"
