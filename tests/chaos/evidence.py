"""What a run leaves for the checker. Every time is on the test's own clock, which is never skewed."""

from functools import cached_property
from typing import Any

import msgspec

from agent_reach.common import exact_json
from tests.support.careless import Effect


class Told(msgspec.Struct):
    """One call, and what its caller heard."""

    purpose: str  # the method of `Load` that made it
    capability: str = ""
    params_json: str = "{}"
    user: str = ""
    run: str = ""
    sidecar: str = ""
    trace: str = ""
    began: float = 0
    ended: float = 0
    code: str = ""  # empty for a success
    retryable: bool = False
    degraded: bool = False
    truncated: bool = False
    summary: str = ""
    data_json: str = "null"
    key: str = ""  # if the caller's code chose one
    replayed: bool = False

    @property
    def ok(self):
        return not self.code

    @property
    def params(self):
        return exact_json.loads(self.params_json)

    @property
    def data(self):
        return exact_json.loads(self.data_json)


class Arrival(msgspec.Struct):
    """One request in an upstream's own log."""

    time: float
    trace: str
    target: str
    headers: dict[str, str] = {}
    body: str = ""


class Fault(msgspec.Struct):
    """It was in force at least from `began` to `lifted`, and at most from `asked` to `healed`."""

    kind: str
    victim: str
    asked: float
    began: float
    lifted: float
    healed: float

    def overlap(self, start, end):
        return max(0, min(end, self.healed) - max(start, self.asked))


class Sample(msgspec.Struct):
    time: float
    process: str
    pid: int
    megabytes: float
    files: int


class Evidence(msgspec.Struct, dict=True):
    calls: list[Told] = []
    arrivals: list[Arrival] = []
    elsewhere: list[Arrival] = []  # at the origin to which the upstream redirects
    effects: list[Effect] = []
    faults: list[Fault] = []
    samples: list[Sample] = []
    audit: list[dict[str, Any]] = []
    files_with_secrets: list[str] = []

    def made(self, *purposes):
        return [call for call in self.calls if call.purpose in purposes]

    def answered(self, *purposes):
        return [call for call in self.made(*purposes) if call.ok]

    def sent_for(self, call):
        return self._by_trace.get(call.trace, [])

    @cached_property
    def _by_trace(self):
        return grouped(self.arrivals, lambda arrival: arrival.trace)


def grouped(items, key):
    groups = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
