"""A stored record, as operators see it."""

from decimal import Decimal
from typing import Any

import msgspec

from agent_reach.catalog.scalars import money
from agent_reach.common import exact_json
from agent_reach.common.clock import rfc3339
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.core.audit.record import CHANGE


def readable(row: Any) -> JsonObject:
    """Takes a row of `calls`, or anything with an agent and a record's fields."""
    params, details = parsed(row.params), parsed(row.details)
    return {
        "id": getattr(row, "id", None),
        "time": rfc3339(row.time_us / 1e6, "milliseconds"),
        "agent": row.agent,
        "run_id": row.run_id,
        "capability": row.capability,
        "kind": row.kind,
        "params": params,
        "given": details.pop("given", params),
        "context": parsed(row.context),
        "policy": {"verdict": _verdict(row), "grants": row.grants.split(), "catalog_version": row.catalog_version},
        "status": row.status,
        "code": row.code,
        "shown": row.shown,
        "shown_bytes": row.shown_bytes,
        "tokens_saved": row.tokens_saved,
        "cost": money(row.cost_micros),
        "nested_cost": money(row.nested_micros),
        "latency_ms": _ms(row.latency_us),
        "upstream_ms": _ms(row.upstream_us),
        "attempts": _attempts(row, details),
        "replies": parsed(getattr(row, "replies", ""), list),
        "trace_id": row.trace_id,
        "call_id": row.call_id,
        "parent_id": row.parent_id,
        "nested": bool(row.nested),
        "recipe": row.recipe,
        "details": details,
    }


def parsed(text: str, kind: type = dict) -> Json:
    """A record's JSON field. It never raises, because one faulty record must not keep the others from being read."""
    try:
        value = exact_json.loads(text) if text else kind()
    except ValueError:
        value = None
    return value if isinstance(value, kind) else {"$unreadable": text}


def _attempts(row: Any, details: JsonObject) -> list[JsonObject]:
    try:
        listed = msgspec.convert(details.pop("attempts"), list[tuple[int, int, str]])
    except (KeyError, ValueError):
        listed = [(row.wait_us, row.upstream_us, "ok")] if row.attempts else []
    return [{"start_ms": _ms(start), "latency_ms": _ms(length), "result": result} for start, length, result in listed]


def _verdict(row: Any) -> str:
    if row.grants or (row.kind == CHANGE and row.status != "STATUS_DENIED"):
        return "allowed"
    return "denied" if row.status == "STATUS_DENIED" else "not reached"


def _ms(microseconds: int) -> Decimal:
    return Decimal(microseconds) / 1000
