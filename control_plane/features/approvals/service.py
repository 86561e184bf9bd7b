"""The `Approvals` service."""

from agent_reach.common import exact_json
from agent_reach.common.clock import rfc3339
from agent_reach.runtime.tokens import APPROVERS, READERS, Identity, Role
from agent_reach.v1 import approvals_pb2 as pb
from control_plane.features.actions.entries import Entry
from control_plane.features.approvals.store import Approval, ApprovalStore, Request
from control_plane.features.memory.memory import Memory
from control_plane.features.registry.registry import Registry
from control_plane.state.rpc import allow


class ApprovalsService:
    def __init__(self, store: ApprovalStore, memory: Memory, registry: Registry) -> None:
        self._store, self._memory, self._registry = store, memory, registry

    @allow(Role.AGENT)
    async def ask(self, request: pb.ApprovalRequest, caller: Identity) -> pb.Approval:
        if request.unowned_subject and (unowned := await self._store.standing(caller.name, request.unowned_subject)):
            return _message(unowned)
        call = Entry.sent_by(caller.name, request.record)
        asked = Request(call, request.scope, request.reason, request.lifetime_ms, request.end_user)
        self._registry.current.secrets.mask(asked.call.record)
        async with self._memory.reserving(
            caller.name, request.ByteSize(), self._store.key_of(caller.name, request.subject)
        ):
            return _message(await self._store.ask(request.subject, asked))

    @allow(Role.AGENT)
    async def check(self, request: pb.ApprovalId, caller: Identity) -> pb.Approval:
        approval = await self._store.find(request.id)
        is_own = approval and (approval.request.call.agent, approval.request.scope) == (caller.name, request.scope)
        return _message(approval if is_own else None)

    @allow(*READERS)
    async def list(self, request: pb.ListApprovalsRequest, caller: Identity) -> pb.PendingApprovals:
        return pb.PendingApprovals(approvals=map(_message, await self._store.pending()))

    @allow(*APPROVERS)
    async def decide(self, request: pb.Decision, caller: Identity) -> pb.Approval:
        return _message(
            await self._store.decide(request.id.strip(), approve=request.approve, by=caller.name, note=request.note)
        )


def _message(approval: Approval | None) -> pb.Approval:
    if approval is None:
        return pb.Approval(state="expired")
    return pb.Approval(
        id=approval.id,
        state=approval.state,
        reason=approval.request.reason,
        expires=rfc3339(approval.expires),
        decided_by=approval.decided_by,
        note=approval.note,
        end_user=approval.request.end_user,
        call_json=exact_json.dumps(approval.request.call.readable()),
    )
