"""Splits a batch into parts, and records what became of each part."""

import math

from agent_reach.catalog.multistep import BatchSpec
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Code, Effect, Failure

MAX_PARTS = 1000

_TROUBLES = {
    "unknown": "May or may not have taken effect, so do not repeat",
    "applied": "Took effect, but with no result",
    "failed": "Failed",
    "not_sent": "Not sent",
}


class Parts:
    """`records` is the call's result, and is true at every moment: a part is `not_sent` until it is tried."""

    def __init__(self, param: str, total: int, size: int, is_action: bool) -> None:
        self._param, self._is_action = param, is_action
        self.records: list[JsonObject] = [
            {"offset": offset, "count": min(size, total - offset), "status": "not_sent"}
            for offset in range(0, total, size)
        ]

    def sending(self, record: JsonObject) -> None:
        record["status"] = "unknown"

    def succeeded(self, record: JsonObject, result: Json, note: str) -> None:
        record |= {"status": "ok", "result": result} | ({"note": note} if note else {})

    def failed(self, record: JsonObject, failure: Failure, was_sent: bool) -> None:
        status = "failed" if was_sent else "not_sent"
        if self._is_action and failure.effect is not Effect.NONE:
            status = "unknown" if failure.effect is Effect.UNKNOWN else "applied"
        record |= {"status": status, "error": failure.message}

    def count(self, *statuses: str) -> int:
        return sum(record["status"] in statuses for record in self.records)

    def summary(self) -> str:
        """Names the items in trouble as slices of the parameter, the gravest first."""
        troubles = [f"{words}: {spans}." for status, words in _TROUBLES.items() if (spans := self._spans(status))]
        return " ".join([f"{self.count('ok')} of {len(self.records)} parts succeeded.", *troubles])

    def _spans(self, status: str) -> str:
        spans: list[list[int]] = []
        for record in self.records:
            if record["status"] == status:
                if not spans or spans[-1][1] != record["offset"]:
                    spans.append([record["offset"]] * 2)
                spans[-1][1] += record["count"]
        return ", ".join(f"{self._param}[{start}:{end}]" for start, end in spans)


def count_parts(batch: BatchSpec | None, params: JsonObject) -> int:
    """How many requests a call is split into."""
    if batch and (items := params.get(batch.param)) and isinstance(items, list):
        return math.ceil(len(items) / batch.size)
    return 1


def check_parts(batch: BatchSpec | None, params: JsonObject) -> None:
    if batch and count_parts(batch, params) > MAX_PARTS:
        message = f"{batch.param} has {len(params[batch.param]):,} items, and the limit is {MAX_PARTS * batch.size:,}."
        raise Failure(Code.TOO_LARGE, message, "Send fewer in one call. Nothing was sent.")


def part_of(batch: BatchSpec, params: JsonObject, offset: int) -> JsonObject:
    return params | {batch.param: params[batch.param][offset : offset + batch.size]}
