"""The `Actions` service, and the work that keeps claims moving."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from redis.exceptions import RedisError

from agent_reach.common import exact_json
from agent_reach.runtime.tokens import APPROVERS, READERS, Identity, Role
from agent_reach.v1 import actions_pb2 as pb
from agent_reach.v1 import approvals_pb2
from control_plane.app.core import Core
from control_plane.features.actions import keyspace
from control_plane.features.actions.charges import NO_ROOM, Charges
from control_plane.features.actions.claims import Claims, Effect, Sender, Terms, Timing, Write
from control_plane.features.actions.desk import ActionDesk
from control_plane.features.actions.entries import Entry
from control_plane.features.actions.journal import Journal
from control_plane.features.actions.witness import Witness
from control_plane.features.approvals.desk import ApprovalDesk
from control_plane.features.approvals.service import ApprovalsService
from control_plane.features.memory.memory import Memory
from control_plane.state.rpc import Refusal, allow
from control_plane.state.seal import Seal

JOURNAL_INTERVAL = 0.2
WATCH_INTERVAL = 1.0
MAX_MARK_LENGTH = 64

_EFFECTS: dict[int, Effect] = {pb.ACTION_EFFECT_NONE: "none", pb.ACTION_EFFECT_APPLIED: "applied"}

log = logging.getLogger(__name__)


async def install(core: Core) -> None:
    claims, seal = Claims(core.redis, core.replicas), await core.vault.seal("actions")
    witness = Witness(claims, core.inbox, core.settings.state_dir / "redis-position")
    journal = Journal(core.redis, core.audit, core.inbox, seal)
    approvals = ApprovalDesk(core.redis, seal, core.inbox)
    charges = Charges(core.redis, seal, core.memory)
    core.memory.evictors["outcomes"] = charges.evict

    async def drain() -> None:
        with contextlib.suppress(Refusal):  # the audit database is away, which has an alarm
            await journal.drain()
            await core.memory.ledger.clear_backlog()

    core.services.add(pb, "Actions", ActionsService(claims, seal, charges, core.memory))
    core.services.add(approvals_pb2, "Approvals", ApprovalsService(approvals, core.memory, core.registry))
    core.cleanup.callback(witness.save)
    core.background.repeat(lambda: _every(WATCH_INTERVAL, witness.check))
    core.duties.run("action-journal", lambda: _every(JOURNAL_INTERVAL, drain))
    core.duties.run("action-lapses", lambda: _every(WATCH_INTERVAL, claims.lapse_overdue, approvals.tidy))


async def _every(seconds: float, *steps: Callable[[], Awaitable[None]]) -> None:
    while True:
        for step in steps:
            with contextlib.suppress(RedisError):  # the bus reports that Redis is away
                await step()
        await asyncio.sleep(seconds)


class ActionsService:
    def __init__(self, claims: Claims, seal: Seal, charges: Charges, memory: Memory) -> None:
        self._claims, self._seal, self._charges, self._memory = claims, seal, charges, memory
        self._desk = ActionDesk(claims, seal)

    @allow(Role.AGENT)
    async def write(self, request: pb.ActionWrites, caller: Identity) -> pb.Verdicts:
        sender = Sender(f"{caller.name}/{request.sender}", request.answered, request.position, caller.name)
        self._memory.admit(caller.name, len(sender.name), under_way=True)
        writes = [await self._admitted(write, caller.name) for write in request.writes]
        try:
            written = await self._claims.write(writes, sender)
        finally:
            self._charges.charge(sender, writes)
        reply = pb.Verdicts(position=written.position)
        kind: Any
        for write, (kind, named) in zip(request.writes, written.verdicts, strict=True):
            if kind == NO_ROOM:
                reply.verdicts.add(kind=pb.Verdict.KIND_WRITES_LOST, no_room=str(self._memory.refusal()))
                continue
            unapproved = kind == pb.Verdict.KIND_UNAPPROVED
            reply.verdicts.add(kind=kind, id=write.approvals[int(named) - 1] if unapproved else named)
        return reply

    async def _admitted(self, write: pb.ActionWrite, agent: str) -> Write:
        if write.settle.outcome:
            write.settle.outcome = await self._charges.fitted(agent, write.settle.outcome)
        return self._charges.admitted(agent, self._write_of(write, agent), under_way=write.claim.is_step)

    def _write_of(self, write: pb.ActionWrite, agent: str) -> Write:
        seal, kind = self._seal, write.WhichOneof("write")
        fingerprint = seal.name(agent, write.fingerprint)
        if kind == "told":
            return Write("told", write.number, write.told, write.token, fingerprint)
        action_id = write.key and seal.name(agent, write.key)
        approvals = [seal.name(agent, subject) for subject in write.approvals]
        if kind == "claim":
            claim = write.claim
            repeats = 1 if claim.repeat else claim.past or 0
            if claim.probe:
                return Write("probe", write.number, action_id, "", fingerprint, (), (0, repeats, "", ""))
            terms = Terms(
                claim.keyless,
                agent,
                fingerprint,
                approvals,
                seal.close(claim.idempotency_key.encode()),
                self._run(agent, claim.run_id),
            )
            entry = Entry.sent_by(agent, claim.record).encode(seal) if action_id else b""
            arguments = (claim.due_ms, repeats, entry, msgspec.json.encode(terms))
            return Write("claim", write.number, action_id, write.token, fingerprint, approvals, arguments)
        settle = write.settle
        effect = _EFFECTS.get(settle.effect, "unknown")
        timing: Timing = "late" if settle.late else "prompt"
        entry = Entry.sent_by(agent, settle.record).encode(seal) if settle.record or effect == "unknown" else b""
        own = (effect, timing, entry, seal.close(settle.outcome))
        return Write("settle", write.number, action_id, write.token, fingerprint, approvals, own)

    @allow(Role.AGENT)
    async def inspect(self, request: pb.ActionId, caller: Identity) -> pb.HeldAction:
        fingerprint = self._seal.name(caller.name, request.fingerprint)
        run = self._run(caller.name, request.run_id) if request.HasField("run_id") else None
        found = await self._claims.read(request.id)
        if run is not None and found and found[0].terms.run != run:
            found = [held for held in await self._claims.twins(fingerprint) if held.terms.run == run] or found
        for held in found:
            if held.terms.agent == caller.name:
                identical = held.terms.fingerprint == fingerprint
                return pb.HeldAction(
                    id=held.id,
                    state=held.state,
                    age_ms=int(held.age * 1000),
                    identical=identical,
                    same_run=held.terms.run == run,
                    token=held.token,
                    idempotency_key=self._seal.open(held.terms.sealed_key).decode() if identical else "",
                    outcome=self._seal.open(held.sealed_outcome) if identical else b"",
                )
        return pb.HeldAction(state="free")

    def _run(self, agent: str, run_id: str) -> str:
        return run_id and self._seal.name(agent, run_id)

    @allow(Role.AGENT)
    async def mark(self, request: pb.ActionMark, caller: Identity) -> pb.ActionMark:
        name, value = self._seal.name(caller.name, request.name), request.value[:MAX_MARK_LENGTH]
        async with self._memory.keeping(caller.name, len(value), keyspace.mark(name)):
            return pb.ActionMark(value=await self._claims.mark(name, value, request.replacing))

    @allow(*APPROVERS, Role.AGENT)
    async def conclude(self, request: pb.Conclusion, caller: Identity) -> pb.HeldAction:
        held, by = await self._desk.find(request.id.strip()), caller.name
        if caller.role is Role.AGENT:
            by = "verify"
            if (held.terms.agent, held.token) != (caller.name, request.token):
                raise Refusal("That is not the claim which was verified.")
        agent = held.terms.agent
        outcome = await self._charges.fitted(agent, request.outcome)
        await self._desk.settle(held, applied=request.applied, by=by, note=request.note, outcome=outcome)
        self._charges.charge(Sender(agent=agent), [held.settlement("none")])
        return pb.HeldAction(id=held.id, state="done" if request.applied else "free")

    @allow(*READERS)
    async def list(self, request: pb.ListActionsRequest, caller: Identity) -> pb.HeldActions:
        reply = pb.HeldActions(writes_lost=await self._desk.writes_lost())
        for held in await self._desk.unsettled():
            entry = Entry.decode(held.sealed_entry, self._seal) or Entry.blank(held.terms.agent)
            call_json = exact_json.dumps(entry.readable())
            reply.actions.add(id=held.id, state=held.state, age_ms=int(held.age * 1000), call_json=call_json)
        return reply

    @allow(Role.ADMIN)
    async def acknowledge_loss(self, request: pb.AcknowledgeLossRequest, caller: Identity) -> pb.LossAcknowledged:
        was_lost = await self._desk.acknowledge_loss()
        if was_lost:
            log.warning("%s acknowledged that Redis lost writes. Actions run again.", caller.name)
        return pb.LossAcknowledged(was_lost=was_lost)
