"""Sums over calls, from which reports are made with few records read.

Calls are tallied in steps of several lengths. The short ones are kept only while a report could still choose them, so
the number of tallies that a report reads depends on neither the number of calls nor the length of its period.
"""

import math
from collections.abc import Callable, Sequence
from typing import Self

import msgspec

from agent_reach.core.audit.outcomes import DEGRADED, DENIED
from agent_reach.core.audit.record import CHANGE, SEQUEL, Record

MINUTE = 60_000_000
DAY = 1440 * MINUTE
WEEK = 7 * DAY
STEPS = (MINUTE, 10 * MINUTE, 60 * MINUTE, DAY, WEEK)
MAX_STEPS = 62
UNKNOWN = "(unknown)"  # one name for every capability that a model makes up

# A histogram is one integer with a lane of bits for each bucket, so that adding two merges them.
_LANE_BYTES = 5
PER_DOUBLING = 4
_ONE_IN = [1 << (8 * _LANE_BYTES * bucket) for bucket in range(54 * PER_DOUBLING)]


class Tally(msgspec.Struct, gc=False):
    calls: int = 0
    admitted: int = 0
    degraded: int = 0
    denied: int = 0
    cost_micros: int = 0
    tokens_saved: int = 0
    causes: dict[str, int] = {}
    histogram: int = 0

    def add(self, other: "Tally") -> None:
        self.calls += other.calls
        self.admitted += other.admitted
        self.degraded += other.degraded
        self.denied += other.denied
        self.cost_micros += other.cost_micros
        self.tokens_saved += other.tokens_saved
        self.histogram += other.histogram
        for code, calls in other.causes.items():
            self.causes[code] = self.causes.get(code, 0) + calls

    def count_outcome(self, status: str, code: str, calls: int = 1) -> None:
        """A negative number takes calls back, for their outcome has changed."""
        if code:
            self.causes[code] = self.causes.get(code, 0) + calls
            self.denied += calls * (status == DENIED)
        elif status == DEGRADED:
            self.degraded += calls

    def count_latency(self, bucket: int, calls: int) -> None:
        self.histogram += _ONE_IN[bucket] * calls

    def percentile(self, share: float) -> int:
        """The latency at a percentile: the middle of its bucket, in microseconds."""
        lanes, wanted = self._lanes(), math.ceil(share * self.calls)
        for start in range(0, len(lanes), _LANE_BYTES):
            wanted -= int.from_bytes(lanes[start : start + _LANE_BYTES], "little")
            if wanted <= 0:
                return round(math.exp2((start // _LANE_BYTES + 0.5) / PER_DOUBLING))
        return 0

    def encode(self) -> bytes:
        return msgspec.msgpack.encode((*msgspec.structs.astuple(self)[:-1], self._lanes()))

    @classmethod
    def decode(cls, data: bytes) -> Self:
        fields = msgspec.msgpack.decode(data)
        fields[-1] = int.from_bytes(fields[-1], "little")
        return cls(*fields)

    def _lanes(self) -> bytes:
        return self.histogram.to_bytes((self.histogram.bit_length() + 7) // 8, "little")


def by_minute(records: Sequence[Record], is_known: Callable[[str], bool]) -> dict[tuple[int, str, int], Tally]:
    """The records' tallies, by the minute's number, the capability, and whether the calls were nested."""
    tallies: dict[tuple[int, str, int], Tally] = {}
    for record in records:
        if record.kind in (CHANGE, SEQUEL):
            continue
        name = record.capability if record.grants or is_known(record.capability) else UNKNOWN
        key = (record.time_us // MINUTE, name, record.nested)
        tally = tallies.get(key) or tallies.setdefault(key, Tally())
        tally.calls += 1
        tally.admitted += record.grants != ""
        tally.histogram += _ONE_IN[int(math.log2(record.latency_us or 1) * PER_DOUBLING)]
        tally.tokens_saved += record.tokens_saved
        if record.cost_micros > record.nested_micros:
            tally.cost_micros += record.cost_micros - record.nested_micros
        if record.status != "STATUS_OK":
            tally.count_outcome(record.status, record.code)
    return tallies


def kept_since(step: int, now: int) -> int:
    return 0 if step >= DAY else now - (MAX_STEPS + 5) * step


def step_for(since: int, until: int, now: int) -> int:
    """The shortest step that covers the period in few steps."""
    return next((step for step in STEPS if (until if step >= DAY else now) - since <= MAX_STEPS * step), WEEK)
