"""The sidecar's memory for what calls carry, and what each kind of call may do to get some."""

from collections.abc import Iterator
from contextlib import contextmanager

from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Effect, Failure
from agent_reach.common.params.reading import MAX_PARAMS_BYTES, parse_params
from agent_reach.core.limits import footprint
from agent_reach.runtime.memory import LARGEST_SHARE, MemoryPool, Reservation, current_reservation
from sidecar.pipeline.call import Call
from sidecar.pipeline.exchange import LATE_REPLY_GRACE

_ANSWER_FIRST = 0.2  # so that a query which gets no memory is told that, and its upstream is not blamed for a time-out


class Memory:
    """Each kind has a budget of its own, because a call holds one kind while it waits for the next."""

    def __init__(self, megabytes: int) -> None:
        size = megabytes * 2**20 // LARGEST_SHARE
        self.http_bodies, self.parameters, self.replies = MemoryPool(size), MemoryPool(size), MemoryPool(size)
        self.events = MemoryPool(size // 2)
        self.unread_bytes = size // 2

    @contextmanager
    def for_nested(self, call: Call) -> Iterator[None]:
        """A call may pass a nested one's result on, and so takes over its memory. A workflow does not."""
        parent = call.parent and call.parent.plan
        outer = current_reservation.get() if parent and not parent.is_journaled else None
        reservation = ReplyReservation(call, pool=self.replies, root=outer and (outer.root or outer))
        token = current_reservation.set(reservation)
        try:
            yield
        finally:
            current_reservation.reset(token)
            if outer:
                outer.inherit(reservation)
            else:
                reservation.release()


class ReplyReservation(Reservation):
    call: Call

    def timeout(self) -> float:
        return self.call.remaining + (-_ANSWER_FIRST if self.can_start_over() else LATE_REPLY_GRACE)

    def copies(self) -> int:
        if self.call.plan is None:
            return 0
        capability = self.call.plan.capability
        result = capability.result
        return int(bool(capability.output or capability.mapping or result.redact or result.fields is not None))

    def can_start_over(self) -> bool:
        return not (self.call.plan and self.call.plan.capability.is_action)


class RequestReservation(Reservation):
    seconds: float

    def timeout(self) -> float:
        return self.seconds

    async def parse(self, params_json: str) -> JsonObject:
        """Like `parse_params`, once there is room for the parameters and a cleaned copy."""
        if len(params_json) <= MAX_PARAMS_BYTES:
            data = params_json.encode()
            size, length = footprint.of_json(data).with_copies(1), len(data)
            del data
            try:
                await self.reserve(size + 2 * length, has=2 * length)
            except Failure as failure:
                failure.effect, failure.suggestion = Effect.NONE, f"Nothing was sent. {failure.suggestion}"
                raise
        return parse_params(params_json)
