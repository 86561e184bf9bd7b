"""The `Approvals` service."""

from msgspec import convert
from msgspec.structs import asdict, replace

from agent_reach.common import exact_json
from agent_reach.common.clock import rfc3339
from agent_reach.common.failure import Failure
from agent_reach.core.policy.end_users import user_id_of
from agent_reach.core.policy.pauses import Pause
from agent_reach.runtime.tokens import APPROVERS, READERS, Identity, Role
from agent_reach.v1 import approvals_pb2 as pb
from control_plane.features.actions.entries import Entry
from control_plane.features.approvals.store import Approval, ApprovalStore, Question, Request
from control_plane.features.inbox.decisions import Decisions
from control_plane.features.memory.memory import Memory
from control_plane.features.portal.links import Links, Person
from control_plane.features.registry.pauses import why_paused
from control_plane.features.registry.registry import Registry
from control_plane.features.users.service import Users
from control_plane.state.mirror import Mirror
from control_plane.state.rpc import allow

CONFIRM = "confirm"  # the kind of link


class ApprovalsService:
    def __init__(
        self,
        store: ApprovalStore,
        memory: Memory,
        registry: Registry,
        pauses: Mirror[Pause],
        decisions: Decisions,
        users: Users,
        links: Links,
    ) -> None:
        self._store, self._memory, self._registry = store, memory, registry
        self._pauses, self._decisions = pauses, decisions
        self._users, self._links = users, links

    @allow(Role.AGENT)
    async def ask(self, request: pb.ApprovalRequest, caller: Identity) -> pb.Approval:
        if request.unowned_subject and (unowned := await self._store.standing(caller.name, request.unowned_subject)):
            return _message(unowned)
        call = Entry.sent_by(caller.name, request.record)
        asked = Request(call, request.scope, request.reason, request.lifetime_ms, request.end_user)
        if request.whole_params:
            whole = replace(call.record, params=request.whole_params)
            self._registry.current.secrets.mask(whole)
            asked.whole_params = whole.params
        self._registry.current.secrets.mask(asked.call.record)
        person = await self._person(caller.name, request.user_proof)
        if request.HasField("question") and (person or not request.or_operator):
            asked.question = convert(request.question, Question, from_attributes=True)
        keys = self._store.keys_of(request.subject, asked)
        async with self._memory.reserving(caller.name, request.ByteSize(), *keys):
            approval = await self._store.ask(request.subject, asked)
        return await self._for_user(approval, person) if approval and approval.request.question else _message(approval)

    @allow(Role.AGENT)
    async def check(self, request: pb.ApprovalId, caller: Identity) -> pb.Approval:
        approval = await self._store.find(request.id)
        is_own = approval and (approval.request.call.agent, approval.request.scope) == (caller.name, request.scope)
        return _message(approval if is_own else None)

    @allow(Role.AGENT)
    async def confirm(self, request: pb.UserAnswer, caller: Identity) -> pb.Approval:
        approval = await self._store.find(request.id)
        question = approval.request.question if approval and approval.request.call.agent == caller.name else None
        if not (approval and question and question.conversation == request.conversation):
            return _message(None)
        return _message(await self._store.answer(approval, approve=request.approve, through="host"))

    @allow(Role.AGENT)
    async def awaited(self, request: pb.Conversation, caller: Identity) -> pb.PendingApprovals:
        awaited = await self._store.awaited(caller.name, request.id)
        person = await self._person(caller.name, request.user_proof) if awaited else None
        return pb.PendingApprovals(approvals=[await self._for_user(approval, person) for approval in awaited])

    @allow(*READERS)
    async def list(self, request: pb.ListApprovalsRequest, caller: Identity) -> pb.PendingApprovals:
        return pb.PendingApprovals(approvals=map(self._for_operator, await self._store.pending()))

    @allow(*READERS)
    async def get(self, request: pb.ApprovalId, caller: Identity) -> pb.Approval:
        approval = await self._store.undecided(request.id.strip())
        approval.request.unabridge()
        return self._for_operator(approval)

    @allow(*APPROVERS)
    async def decide(self, request: pb.Decision, caller: Identity) -> pb.Approval:
        approval_id = request.id.strip()
        approval = await self._store.decide(approval_id, approve=request.approve, by=caller.name, note=request.note)
        await self._decisions.record(approval_id, "approved" if request.approve else "denied", caller.name)
        return self._for_operator(approval)

    async def _person(self, agent: str, proof: str) -> Person | None:
        """Whom a link could be for. Without a sign-in there is none, since the model that read it could open it."""
        entry = self._registry.current.catalog.agents.get(agent)
        if not (proof and self._links.url and entry and entry.identity_provider):
            return None
        try:
            user = await self._users.verify(agent, proof)
        except Failure:
            return None
        return Person(user.id, user.context["user"], entry.identity_provider)

    async def _for_user(self, approval: Approval, person: Person | None) -> pb.Approval:
        asked = approval.request
        asked.unabridge()
        message = _message(approval)
        if person and approval.state == "pending" and person.id == user_id_of(asked.end_user):
            lifetime = asked.lifetime_ms / 1000  # it is of no use to anybody else, so it need not be brief
            link = await self._links.offer(asked.call.agent, CONFIRM, person, approval.id, lifetime)
            message.url = self._links.url_of(link)
        return message

    def _for_operator(self, approval: Approval | None) -> pb.Approval:
        message = _message(approval)
        if approval and approval.state != "denied":
            call = approval.request.call
            message.paused = why_paused(self._pauses, self._registry, call.agent, call.record.capability)
            if approval.last_use:
                message.repeats = f"An identical call was already {approval.last_use}. This one would be another."
        return message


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
        question=pb.Question(**asdict(question)) if (question := approval.request.question) else None,
        call_json=exact_json.dumps(approval.request.call.readable()),
        is_abridged=bool(approval.request.whole_params),
    )
