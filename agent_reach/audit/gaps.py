"""The record that counts calls which have no record of their own, and what the operator is told of it."""

import secrets

from agent_reach import exact_json
from agent_reach.audit.record import SEQUEL, Record
from agent_reach.failure import Code

UNRECORDED = "audit.unrecorded"  # in place of a capability


def gap_record(sidecar: str, calls: int, calls_in_all: int, now: float) -> Record:
    """`calls` are those since the sidecar's last such record, and `calls_in_all` those since it started."""
    details = exact_json.dumps({"sidecar": sidecar, "calls": calls, "calls_in_all": calls_in_all})
    trace_id = secrets.token_hex(16)
    return Record(
        int(now * 1e6), "", UNRECORDED, "STATUS_ERROR", Code.OVERLOADED, 0, 0, trace_id, "{}", "", details, kind=SEQUEL
    )


def is_gap(record: Record) -> bool:
    """A caller can name any capability, but cannot make a sequel."""
    return record.kind == SEQUEL and record.capability == UNRECORDED


def gap_notice(details: exact_json.JsonObject) -> tuple[str, str]:
    """The subject and the message. Each notice replaces the sidecar's last, and so gives the whole count."""
    message = (
        f"Calls with no audit record since this sidecar started: {details.get('calls_in_all')}. Each was refused, "
        "with nothing sent, while the spool was full, unless the sidecar's log tells of a damaged record. "
        f"See when with: reach audit --capability {UNRECORDED}"
    )
    return str(details.get("sidecar"))[:300], message
