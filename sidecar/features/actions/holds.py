"""One call's claim, from taking it to settling it.

Once an action has been claimed and sent, its audit record travels with the claim and not through the recorder. The
claim carries the record that stands if nothing more is heard, and the settlement replaces it.
"""

import asyncio

import msgspec

from agent_reach.common.clock import Clock
from agent_reach.common.failure import Effect, Failure, outcome_unknown, unavailable
from agent_reach.core.actions.duplicates import Key
from agent_reach.v1 import actions_pb2 as pb
from sidecar.features.actions.writer import Writer
from sidecar.features.audit.records import record_of
from sidecar.pipeline.call import Call, Result

SETTLE_TIMEOUT = 2.0  # after which the caller gets its answer, and the settlement follows when it can
_TIME_TO_ANSWER = 0.05

_SILENCE = outcome_unknown("No answer came by the call's deadline.")
_EFFECTS = {
    Effect.NONE: pb.ACTION_EFFECT_NONE,
    Effect.APPLIED: pb.ACTION_EFFECT_APPLIED,
    Effect.UNKNOWN: pb.ACTION_EFFECT_UNSPECIFIED,
}


class Hold:
    """With no key, for a query, it holds only the call's approvals."""

    def __init__(self, writer: Writer, clock: Clock, call: Call, key: Key | None, fingerprint: str) -> None:
        self.call, self.key, self.fingerprint = call, key, fingerprint
        self.id = ""
        self.token = writer.token()
        self._writer, self._clock = writer, clock

    @property
    def time_left(self) -> float:
        return self.call.deadline - self._clock.now()

    async def take(self, *, repeat: bool = False, cost: int = 0) -> pb.Verdict:
        """Raises `Failure` if there is no verdict."""
        self._writer.check_room()
        write = self._write()
        claim = write.claim
        claim.repeat, claim.due_ms = repeat, max(0, int(self.time_left * 1000))
        if self.key:
            record = record_of(self.call, _SILENCE)
            record.cost_micros += cost
            claim.record = msgspec.json.encode(record)
            claim.idempotency_key, claim.keyless = self.key.upstream, self.key.made_up
            claim.is_step = self.call.step_compensations is not None
            claim.run_id, claim.past = self.call.request.run_id, self.call.past_duplicate
        verdict = None
        try:
            verdict = await self._writer.submit(write)
        finally:
            if verdict is None or not verdict.kind:  # it may have been granted all the same
                self.submit(Effect.NONE)
        if verdict is None:
            raise unavailable("The control plane could not record this call.")
        if not verdict.kind:  # its batch arrived twice, and the first verdict was lost
            return await self.take(repeat=repeat, cost=cost)
        self.id = verdict.id
        if verdict.approved_by:
            self.call.notes["approved_by"] = ", ".join(verdict.approved_by)
        return verdict

    async def probe(self, *, required: bool = False) -> pb.Verdict | None:
        """The verdict that `take` would get, if a claim is known to be in the way. `required` raises in doubt."""
        self._writer.check_room()
        write = self._write()
        write.claim.probe, write.claim.repeat = True, self.call.request.repeat
        verdict = await self._writer.submit(write)
        if required and verdict is None:
            raise unavailable("The control plane could not record this call.")
        self.id = verdict.id if verdict else ""
        return verdict if self.id else None

    def submit(
        self, effect: Effect, answer: Result | Failure | None = None, outcome: bytes = b""
    ) -> asyncio.Future[pb.Verdict | None]:
        """Queues the settlement. `answer` is for the audit record."""
        write = self._write()
        settle = write.settle
        settle.effect, settle.outcome = _EFFECTS[effect], outcome
        if answer is not None:
            settle.record, settle.late = msgspec.json.encode(record_of(self.call, answer)), self.call.answered
        return self._writer.submit(write)

    async def settle(self, effect: Effect, answer: Result | Failure | None = None, outcome: bytes = b"") -> None:
        """Waits if there is time, so that the caller's next call finds the claim settled on any sidecar."""
        settled = self.submit(effect, answer, outcome)
        timeout = min(SETTLE_TIMEOUT, self.time_left - _TIME_TO_ANSWER)
        if timeout > 0:
            timer = asyncio.get_running_loop().call_later(timeout, _stop_waiting, settled)
            await settled
            timer.cancel()

    def _write(self) -> pb.ActionWrite:
        key = self.key.digest if self.key else ""
        return pb.ActionWrite(key=key, fingerprint=self.fingerprint, token=self.token, approvals=self.call.approvals)


def _stop_waiting(settled: asyncio.Future[pb.Verdict | None]) -> None:
    if not settled.done():
        settled.set_result(None)
