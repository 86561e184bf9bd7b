"""The `Actions` service: sidecars' claims, and what operators see of them and decide about them."""

import logging
from typing import Any

import grpc
import msgspec

from agent_reach.common import exact_json
from agent_reach.core.actions.attempts import claim_of
from agent_reach.runtime.tokens import APPROVERS, READERS, Identity, Role
from agent_reach.v1 import actions_pb2 as pb
from control_plane.features.actions import keyspace
from control_plane.features.actions.charges import NO_ROOM, Charges
from control_plane.features.actions.claims import ClaimMetadata, Claims, Effect, Sender, StoredClaim, Timing, Write
from control_plane.features.actions.entries import MAX_NOTE_LENGTH, NOT_APPLIED, Entry
from control_plane.features.actions.settlements import public_id
from control_plane.features.inbox.decisions import already
from control_plane.features.memory.memory import Memory
from control_plane.state.rpc import Refusal, allow
from control_plane.state.seal import Seal

MAX_MARK_LENGTH = 64

_EFFECTS: dict[int, Effect] = {pb.ACTION_EFFECT_NONE: "none", pb.ACTION_EFFECT_APPLIED: "applied"}

log = logging.getLogger(__name__)


class ActionsService:
    def __init__(self, claims: Claims, seal: Seal, charges: Charges, memory: Memory) -> None:
        self._claims, self._seal, self._charges, self._memory = claims, seal, charges, memory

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
        for write, made, (kind, named) in zip(request.writes, writes, written.verdicts, strict=True):
            if kind == NO_ROOM:
                reply.verdicts.add(kind=pb.Verdict.KIND_WRITES_LOST, no_room=str(self._memory.refusal()))
                continue
            if named and write.HasField("settle"):
                self._charges.charge_settlement(caller.name, named)
            unapproved = kind == pb.Verdict.KIND_UNAPPROVED
            reply.verdicts.add(kind=kind, id=write.approvals[int(named) - 1] if unapproved else named)
            if write.approvals and kind == pb.Verdict.KIND_GRANTED:
                reply.verdicts[-1].approved_by.extend(await self._claims.approvers(made))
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
            metadata = ClaimMetadata(
                claim.keyless,
                agent,
                fingerprint,
                approvals,
                seal.encrypt(claim.idempotency_key.encode()),
                self._run(agent, claim.run_id),
            )
            entry = Entry.sent_by(agent, claim.record).encode(seal) if action_id else b""
            arguments = (claim.due_ms, repeats, entry, msgspec.json.encode(metadata))
            return Write("claim", write.number, action_id, write.token, fingerprint, approvals, arguments)
        settle = write.settle
        effect = _EFFECTS.get(settle.effect, "unknown")
        timing: Timing = "late" if settle.late else "prompt"
        entry = Entry.sent_by(agent, settle.record).encode(seal) if settle.record or effect == "unknown" else b""
        own = (effect, timing, entry, seal.encrypt(settle.outcome))
        return Write("settle", write.number, action_id, write.token, fingerprint, approvals, own)

    @allow(Role.AGENT)
    async def inspect(self, request: pb.ActionId, caller: Identity) -> pb.HeldAction:
        fingerprint = self._seal.name(caller.name, request.fingerprint)
        run = self._run(caller.name, request.run_id) if request.HasField("run_id") else None
        found = await self._claims.read(request.id)
        if run is not None and found and found[0].metadata.run != run:
            found = [held for held in await self._claims.duplicates(fingerprint) if held.metadata.run == run] or found
        for held in found:
            if held.metadata.agent == caller.name:
                identical = held.metadata.fingerprint == fingerprint
                return pb.HeldAction(
                    id=held.id,
                    state=held.state,
                    age_ms=int(held.age * 1000),
                    identical=identical,
                    same_run=held.metadata.run == run,
                    token=held.token,
                    idempotency_key=self._seal.decrypt(held.metadata.sealed_key).decode() if identical else "",
                    outcome=self._seal.decrypt(held.sealed_outcome) if identical else b"",
                )
        return pb.HeldAction(state="free")

    def _run(self, agent: str, run_id: str) -> str:
        return run_id and self._seal.name(agent, run_id)

    @allow(Role.AGENT)
    async def mark(self, request: pb.ActionMark, caller: Identity) -> pb.ActionMark:
        name, value = self._seal.name(caller.name, request.name), request.value[:MAX_MARK_LENGTH]
        async with self._memory.reserving(caller.name, len(value), keyspace.mark(name)):
            return pb.ActionMark(value=await self._claims.mark(name, value, request.replacing))

    @allow(*APPROVERS, Role.AGENT)
    async def conclude(self, request: pb.Conclusion, caller: Identity) -> pb.HeldAction:
        if caller.role is Role.AGENT:
            held, by = await self._verified(request, caller.name), "verify"
        else:
            held, by = await self._find(request.id.strip()), caller.name
        agent = held.metadata.agent
        outcome = await self._charges.fitted(agent, request.outcome)
        await self._settle(held, request, by, outcome)
        self._charges.charge(Sender(agent=agent), [held.settlement("none")])
        self._charges.charge_settlement(agent, held.id)
        return pb.HeldAction(id=held.id, state="done" if request.applied else "free")

    @allow(*READERS)
    async def list(self, request: pb.ListActionsRequest, caller: Identity) -> pb.HeldActions:
        lost = (await self._claims.write([])).writes_lost or bool(await self._claims.reporters())
        reply = pb.HeldActions(writes_lost=lost)
        for held in await self._claims.unsettled():
            entry = Entry.decode(held.sealed_entry, self._seal) or Entry.blank(held.metadata.agent)
            earlier = await self._claims.settlements.of(held.id)
            reply.actions.add(
                id=public_id(held.attempt, earlier),
                attempt=held.attempt,
                state=held.state,
                age_ms=int(held.age * 1000),
                call_json=exact_json.dumps(entry.readable()),
                history=[f"An earlier attempt was {settlement.decided}." for settlement in earlier.values()],
            )
        return reply

    @allow(Role.ADMIN)
    async def acknowledge_loss(self, request: pb.AcknowledgeLossRequest, caller: Identity) -> pb.LossAcknowledged:
        was_lost = await self._claims.acknowledge_loss()
        if was_lost:
            log.warning("%s acknowledged that Redis lost writes. Actions run again.", caller.name)
        return pb.LossAcknowledged(was_lost=was_lost)

    async def _verified(self, conclusion: pb.Conclusion, agent: str) -> StoredClaim:
        for held in await self._claims.read(conclusion.id):
            if (held.metadata.agent, held.token) == (agent, conclusion.token):
                return held
        raise Refusal("That is not the claim which was verified.")

    async def _find(self, named: str) -> StoredClaim:
        """The attempt that an operator names. Raises `Refusal` if it is settled, even if another has its claim."""
        claim_id = claim_of(named)
        held, settled = next(iter(await self._claims.read(claim_id)), None), await self._claims.settlements.of(claim_id)
        attempt = next(reversed(settled), held.attempt if held else "") if named == claim_id else named
        if settlement := settled.get(attempt):
            message = already(settlement.decided)
            if held and held.attempt != attempt:
                message += " The agent has since made another attempt, which needs a decision of its own if it is lost."
            raise Refusal(message, grpc.StatusCode.FAILED_PRECONDITION if held else grpc.StatusCode.NOT_FOUND)
        if held is None or held.attempt != attempt:
            raise Refusal(f"No action has the id {named!r}. It may have been settled.", grpc.StatusCode.NOT_FOUND)
        return held

    async def _settle(self, held: StoredClaim, conclusion: pb.Conclusion, by: str, outcome: bytes) -> None:
        """Raises `Refusal` unless the claim's outcome is still unknown."""
        if held.state != "unknown":
            message = f"The action {held.id} is {held.state}, and only an unknown outcome can be settled."
            raise Refusal(message, grpc.StatusCode.FAILED_PRECONDITION)
        status, code = ("STATUS_OK", "") if conclusion.applied else ("STATUS_ERROR", NOT_APPLIED)
        call, note = Entry.decode(held.sealed_entry, self._seal), conclusion.note[:MAX_NOTE_LENGTH]
        entry = call.sequel(status, code, settled_by=by, note=note).encode(self._seal) if call else b""
        effect: Effect = "applied" if conclusion.applied else "none"
        written = await self._claims.write([held.settlement(effect, entry, self._seal.encrypt(outcome))], settled_by=by)
        if not written.verdicts[0][0]:
            await self._find(held.attempt)  # which says who settled it
            raise Refusal(f"The action {held.id} has just been settled.", grpc.StatusCode.FAILED_PRECONDITION)
