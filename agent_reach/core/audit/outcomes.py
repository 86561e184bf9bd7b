"""How a recorded call stands now.

A record is never changed: it says what the caller was told. What is decided or learnt afterwards is a sequel, and the
newest sequel of a call that was left open gives its outcome.
"""

from collections.abc import Sequence

from agent_reach.common.built_ins import BUILT_IN_PREFIX
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Code
from agent_reach.core.audit.record import SEQUEL

WORKED, REFUSED, FAILED = "worked", "refused", "failed"
ANY, UNSUCCESSFUL = "any", "unsuccessful"  # which only a search names
SELECTIONS = (ANY, WORKED, REFUSED, FAILED, UNSUCCESSFUL)

DENIED, DEGRADED = "STATUS_DENIED", "STATUS_DEGRADED"
OPEN_CODES = (Code.OUTCOME_UNKNOWN, Code.IN_PROGRESS)

_KEPT_OF_SEQUEL = ("id", "time", "status", "code", "details")


def is_open(kind: str, status: str, code: str) -> bool:
    """Whether the caller was answered before the end was known. An action that goes on by itself is degraded."""
    return kind == "action" and (code in OPEN_CODES or status == DEGRADED)


def with_outcome(record: JsonObject, sequels: Sequence[JsonObject] = ()) -> JsonObject:
    """Adds `outcome` and `later` to a record. `sequels` are its own, oldest first."""
    was_open = is_open(record["kind"], record["status"], record["code"])
    last = sequels[-1] if sequels and was_open else record
    state = WORKED if not last["code"] else REFUSED if last["status"] == DENIED else FAILED
    decided = sequels[-1]["details"] if sequels else record["details"]
    outcome = {
        "state": record["details"].get("decision", state) if record["kind"] == SEQUEL else state,
        "status": last["status"],
        "code": last["code"],
        "changed": _changed(record, last),
        "decision": decided.get("decision", ""),
        "by": decided.get("by") or decided.get("settled_by") or "",
    }
    return record | {"outcome": outcome, "later": [{key: each[key] for key in _KEPT_OF_SEQUEL} for each in sequels]}


def _changed(record: JsonObject, last: JsonObject) -> str:
    """Whether the call changed something: "yes", "no" or "maybe". A built-in's changes are those of its calls."""
    details = record["details"]
    if record["kind"] != "action" or record["capability"].startswith(BUILT_IN_PREFIX) or is_repeat(record):
        return "no"
    if not last["code"]:
        return "yes"
    if last["code"] in OPEN_CODES or last["details"].get("workflow_state") == "flagged":
        return "maybe"
    was_carried_out = last is record and any(attempt["result"] == "ok" for attempt in record["attempts"])
    return "yes" if was_carried_out and "workflow" not in details else "no"


def is_repeat(record: JsonObject) -> bool:
    """Whether the call sent nothing, and was only told what had come of an earlier one."""
    return bool(record["details"].get("replayed") or record["details"].get("not_resent"))


def summary(record: JsonObject) -> str:
    """The outcome in a few words, for a terminal."""
    outcome, details = record["outcome"], record["details"]
    by = f" by {outcome['by']}" if outcome["by"] else ""
    ended = outcome["code"] or outcome["status"].removeprefix("STATUS_").lower()
    if record["kind"] == SEQUEL:
        event = outcome["decision"] or (f"{ended}, settled" if by else details.get("workflow_state", ended))
        return f"later: {event}{by}"
    if outcome["decision"]:
        return f"{ended}, then {outcome['decision']}{by}"
    if by:
        return f"{ended}, settled{by}"
    if details.get("not_resent"):
        return f"{ended}, not sent again"
    return f"{ended}, approved by {details['approved_by']}" if details.get("approved_by") else str(ended)
