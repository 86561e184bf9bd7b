"""Approvals: asked for by sidecars, and decided by people from any interface. A claim uses one up, in write.lua.

An approval sits in a slot, named for the exact call. Its id is the slot and a random ending, so that the same call
finds its approval without quoting it, and yet a decision can never land on a later request.

A request with a question is its end user's, and no operator sees or decides it. Any other is an operator's alone.
"""

import secrets
from dataclasses import dataclass
from typing import Any

import grpc
import msgspec
from redis.asyncio import Redis

from agent_reach.common.exact_json import loads, preview
from agent_reach.common.failure import Code
from control_plane.features.actions import keyspace
from control_plane.features.actions.entries import MAX_NOTE_LENGTH, Entry
from control_plane.features.inbox.decisions import Decided, already
from control_plane.features.inbox.inbox import Inbox, notice_id
from control_plane.state.redis import load_script, server_time
from control_plane.state.rpc import Refusal
from control_plane.state.seal import NAME_LENGTH, Seal

MAX_PENDING = 1000  # for one agent's operators, or in one conversation
DECLINE_STANDS = 60  # seconds, after which an end user who has changed their mind can be asked again
END_USER = "the end user"  # as a decider's name, which is stored in the clear. The call's context names them.
NOTICE_KIND = "approval"


class Question(msgspec.Struct):
    """See approvals.proto."""

    conversation: str
    description: str
    nested: bool
    of_step: bool


class Request(msgspec.Struct):
    call: Entry
    scope: str
    reason: str
    lifetime_ms: int
    end_user: str = ""
    whole_params: str = ""  # if those of `call` are cut
    question: Question | None = None

    def unabridge(self) -> None:
        self.call.record.params, self.whole_params = self.whole_params or self.call.record.params, ""


@dataclass(frozen=True)
class Approval:
    id: str
    state: str  # pending, approved, denied or used
    request: Request
    expires: float
    decided_by: str
    note: str
    last_use: Decided | None  # of an earlier approval of the same call


class ApprovalStore:
    def __init__(self, redis: Redis, seal: Seal, inbox: Inbox) -> None:
        self._redis, self._seal, self._inbox = redis, seal, inbox
        self._ask = load_script(redis, __file__, "ask.lua")
        self._decide = load_script(redis, __file__, "decide.lua")

    def keys_of(self, subject: str, request: Request) -> list[str]:
        """Those that a request adds to its agent's memory."""
        approval = keyspace.approval(self._seal.name(request.call.agent, subject))
        return [approval, self._pending_key(request)] if request.question else [approval]

    async def ask(self, subject: str, request: Request) -> Approval | None:
        """The standing request for this subject, which may be new. None if the agent has too many pending."""
        agent, record = request.call.agent, request.call.record
        slot = self._seal.name(agent, subject)
        sealed = self._seal.encrypt_marked(msgspec.json.encode(request))
        arguments = [slot, slot + secrets.token_hex(4), sealed, request.lifetime_ms, MAX_PENDING]
        if not await self._ask(self._keys(slot, request), [*arguments, int(request.question is None)]):
            return None
        approval = await self._in_slot(slot)
        if approval and approval.state == "pending" and approval.request.question is None:
            # A notice is stored in the clear and sent to a webhook, and a held call's reason quotes its values.
            is_held = "held" in loads(record.details or "{}")
            reason = "Untrusted content may have steered it." if is_held else request.reason
            message = (
                f"{agent} asks to call {record.capability}. {reason} "
                f"See it with `reach approvals`, then run: reach approvals approve {approval.id} (or deny)"
            )
            await self._inbox.post(NOTICE_KIND, approval.id, message)
        return approval

    async def standing(self, agent: str, subject: str) -> Approval | None:
        approval = await self._in_slot(self._seal.name(agent, subject))
        return approval if approval and approval.state != "used" else None

    async def find(self, approval_id: str) -> Approval | None:
        approval = await self._in_slot(approval_id[:NAME_LENGTH])
        return approval if approval and approval.id == approval_id else None

    async def pending(self) -> list[Approval]:
        """The requests that wait for a decision, oldest first."""
        ids: Any = await self._redis.zrangebyscore(keyspace.PENDING, 1, "+inf")
        found = [await self.find(approval_id.decode()) for approval_id in ids]
        waiting = [approval for approval in found if approval and approval.state == "pending"]
        return sorted(waiting, key=lambda approval: approval.request.call.record.time_us)

    async def awaited(self, agent: str, conversation: str) -> list[Approval]:
        """The questions for whose answers a conversation's workflows wait."""
        slots: Any = await self._redis.zrange(self._conversation_key(agent, conversation, of_step=True), 0, -1)
        found = [await self._in_slot(slot.decode()) for slot in slots]
        return [approval for approval in found if approval and approval.state == "pending"]

    async def undecided(self, approval_id: str) -> Approval:
        """Raises `Refusal` unless the request is pending, and an operator's."""
        approval = await self.find(approval_id)
        if approval is None:
            message = f"No request has the id {preview(approval_id)}. It may have expired."
            raise await self._inbox.decisions.explained(approval_id, Refusal(message, grpc.StatusCode.NOT_FOUND))
        if approval.request.question:
            raise Refusal(f"Only its end user can decide the request {approval_id}.", grpc.StatusCode.PERMISSION_DENIED)
        if approval.state != "pending":
            how = "denied" if approval.state == "denied" else "approved"
            decided = Decided(how, approval.decided_by, approval.expires - approval.request.lifetime_ms / 1000)
            raise Refusal(already(decided), grpc.StatusCode.FAILED_PRECONDITION)
        return approval

    async def decide(self, approval_id: str, *, approve: bool, by: str, note: str = "") -> Approval | None:
        """An operator's decision. Raises `Refusal` as `undecided` does."""
        approval = await self.undecided(approval_id)
        if not await self._settle(approval, approve, approval.request.lifetime_ms, by, note[:MAX_NOTE_LENGTH]):
            await self.undecided(approval_id)  # which raises, since it has just been decided or has expired
        await self._inbox.dismiss(notice_id(NOTICE_KIND, approval_id))
        return await self.find(approval_id)

    async def answer(self, approval: Approval, *, approve: bool, through: str) -> Approval | None:
        """The answer of the end user whose question it is. Only the first counts."""
        request = approval.request
        assert request.question is not None
        stands_ms = request.lifetime_ms if approve else min(request.lifetime_ms, DECLINE_STANDS * 1000)
        user = request.call.readable()["context"].get("user", "")
        await self._settle(approval, approve, stands_ms, END_USER, "", user=user, through=through)
        return await self.find(approval.id)

    async def _settle(self, approval: Approval, approve: bool, stands_ms: int, by: str, note: str, **more: str) -> bool:
        request, slot = approval.request, approval.id[:NAME_LENGTH]
        state, code = ("approved", Code.APPROVAL_REQUIRED) if approve else ("denied", Code.NOT_ALLOWED)
        # Never STATUS_OK, which in the audit log means that the call was made.
        details = {"approval": approval.id, "decision": state, "by": by, "note": note, **more}
        entry = request.call.sequel("STATUS_DENIED", code, **details)
        decision = [state, by, self._seal.encrypt_marked(note.encode()), stands_ms, entry.encode(self._seal)]
        return bool(await self._decide([*self._keys(slot, request), keyspace.JOURNAL], [slot, approval.id, *decision]))

    async def tidy(self) -> None:
        """Takes requests that have expired or been decided out of the inbox."""
        over: Any = await self._redis.zrangebyscore(keyspace.PENDING, 0, await server_time(self._redis) * 1000)
        for approval_id in over:
            await self._inbox.dismiss(notice_id(NOTICE_KIND, approval_id.decode()))
            await self._redis.zrem(keyspace.PENDING, approval_id)

    async def _in_slot(self, slot: str) -> Approval | None:
        fields: Any = await self._redis.hgetall(keyspace.approval(slot))
        request = self._seal.decrypt_marked(fields.get(b"request", b""))
        if not request:
            return None
        return Approval(
            fields[b"id"].decode(),
            fields[b"state"].decode(),
            msgspec.json.decode(request, type=Request),
            int(fields[b"expires"]) / 1000,
            fields.get(b"decided_by", b"").decode(),
            self._seal.decrypt_marked(fields.get(b"note", b"")).decode(),
            _last_use(fields),
        )

    def _keys(self, slot: str, request: Request) -> list[str]:
        return [keyspace.approval(slot), keyspace.PENDING, self._pending_key(request)]

    def _pending_key(self, request: Request) -> str:
        """Questions are counted by conversation, so that those left unanswered hold up nobody else's."""
        agent, question = request.call.agent, request.question
        if question is None:
            return keyspace.pending_of(agent)
        return self._conversation_key(agent, question.conversation, of_step=question.of_step)

    def _conversation_key(self, agent: str, conversation: str, *, of_step: bool) -> str:
        return keyspace.pending_of(self._seal.name(agent, f"{conversation} {of_step}"))


def _last_use(fields: dict[bytes, bytes]) -> Decided | None:
    if b"last_used_at" not in fields:
        return None
    return Decided("sent after approval", fields[b"last_approver"].decode(), int(fields[b"last_used_at"]) / 1000)
