"""Approvals: asked for by sidecars, and decided by people from any interface. A claim uses one up, in write.lua.

An approval sits in a slot, named for the exact call. Its id is the slot and a random ending, so that the same call
finds its approval without quoting it, and yet a decision can never land on a later request.
"""

import secrets
from dataclasses import dataclass
from typing import Any

import grpc
import msgspec
from redis.asyncio import Redis

from agent_reach.common.exact_json import preview
from agent_reach.common.failure import Code
from control_plane.features.actions import keyspace
from control_plane.features.actions.entries import MAX_NOTE_LENGTH, Entry
from control_plane.features.inbox.decisions import Decided, already
from control_plane.features.inbox.inbox import Inbox, notice_id
from control_plane.state.redis import load_script, server_time
from control_plane.state.rpc import Refusal
from control_plane.state.seal import NAME_LENGTH, Seal

MAX_PENDING = 1000  # for one agent
NOTICE_KIND = "approval"


class Request(msgspec.Struct):
    call: Entry
    scope: str
    reason: str
    lifetime_ms: int
    end_user: str = ""
    whole_params: str = ""  # if those of `call` are cut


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

    def key_of(self, agent: str, subject: str) -> str:
        return keyspace.approval(self._seal.name(agent, subject))

    async def ask(self, subject: str, request: Request) -> Approval | None:
        """The standing request for this subject, which may be new. None if the agent has too many pending."""
        agent, record = request.call.agent, request.call.record
        slot = self._seal.name(agent, subject)
        sealed = self._seal.encrypt_marked(msgspec.json.encode(request))
        arguments = [slot, slot + secrets.token_hex(4), sealed, request.lifetime_ms, MAX_PENDING]
        if not await self._ask(_keys(slot, agent), arguments):
            return None
        approval = await self._in_slot(slot)
        if approval and approval.state == "pending":
            message = (
                f"{agent} asks to call {record.capability}. {request.reason} "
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

    async def undecided(self, approval_id: str) -> Approval:
        """Raises `Refusal` unless the request is pending."""
        approval = await self.find(approval_id)
        if approval is None:
            message = f"No request has the id {preview(approval_id)}. It may have expired."
            raise await self._inbox.decisions.explained(approval_id, Refusal(message, grpc.StatusCode.NOT_FOUND))
        if approval.state != "pending":
            how = "denied" if approval.state == "denied" else "approved"
            decided = Decided(how, approval.decided_by, approval.expires - approval.request.lifetime_ms / 1000)
            raise Refusal(already(decided), grpc.StatusCode.FAILED_PRECONDITION)
        return approval

    async def decide(self, approval_id: str, *, approve: bool, by: str, note: str = "") -> Approval | None:
        """Raises `Refusal` unless the request is pending."""
        approval = await self.undecided(approval_id)
        request, slot, note = approval.request, approval_id[:NAME_LENGTH], note[:MAX_NOTE_LENGTH]
        state, code = ("approved", Code.APPROVAL_REQUIRED) if approve else ("denied", Code.NOT_ALLOWED)
        # Never STATUS_OK, which in the audit log means that the call was made.
        entry = request.call.sequel("STATUS_DENIED", code, approval=approval_id, decision=state, by=by, note=note)
        keys = [*_keys(slot, entry.agent), keyspace.JOURNAL]
        decision = [state, by, self._seal.encrypt_marked(note.encode()), request.lifetime_ms, entry.encode(self._seal)]
        if not await self._decide(keys, [slot, approval_id, *decision]):
            await self.undecided(approval_id)  # which raises, since it has just been decided or has expired
        await self._inbox.dismiss(notice_id(NOTICE_KIND, approval_id))
        return await self.find(approval_id)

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


def _last_use(fields: dict[bytes, bytes]) -> Decided | None:
    if b"last_used_at" not in fields:
        return None
    return Decided("sent after approval", fields[b"last_approver"].decode(), int(fields[b"last_used_at"]) / 1000)


def _keys(slot: str, agent: str) -> list[str]:
    return [keyspace.approval(slot), keyspace.PENDING, keyspace.pending_of(agent)]
