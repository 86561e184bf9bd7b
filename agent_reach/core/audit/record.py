"""The audit record of one call, and the gap record, which counts calls that have no record of their own."""

import secrets
from typing import Annotated

import msgspec

from agent_reach.common import exact_json
from agent_reach.common.failure import Code

Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]

CHANGE = "change"  # the kind of record for a change that an operator made
SEQUEL = "sequel"  # the kind for what was later decided or learnt about a call, whose `call_id` it shares
CUT = "$cut_from_characters"  # the key that marks a value as too long to be kept whole

UNRECORDED = "audit.unrecorded"  # a gap record's capability


class Record(msgspec.Struct, array_like=True, gc=False):
    """Sent as an array, so a new field goes last and has a default. The agent comes from the sidecar's token.

    What few calls have goes in `details`, since each field costs every call something.
    """

    time_us: Count
    run_id: str
    capability: str
    status: str  # such as STATUS_OK
    code: str  # empty for a success
    cost_micros: Count
    latency_us: Count
    trace_id: str
    params: str  # as sent: JSON, with secrets masked
    context: str  # JSON, or empty
    details: str  # a JSON object of whatever else the stages noted, or empty
    call_id: str = ""
    parent_id: str = ""
    kind: str = ""  # the capability's, if the agent has it; or CHANGE or SEQUEL
    nested: Count = 0  # 1 if the sidecar made the call for another
    catalog_version: Count = 0
    grants: str = ""  # the grants that allowed the call, separated by spaces; empty if policy refused it
    recipe: str = ""  # see `Capture.recipe`
    attempts: Count = 0  # the call's own; `details` lists them unless there was one and it succeeded
    wait_us: Count = 0  # before the first attempt
    upstream_us: Count = 0  # in all attempts
    nested_micros: Count = 0  # the part of its cost that other records show too
    tokens_saved: Count = 0
    shown: str = ""  # the start of the result's JSON, masked
    shown_bytes: Count = 0  # the size of the whole result
    replies: str = ""  # a JSON array of raw replies, or empty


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
    """A notice's subject and message. Each notice replaces the sidecar's last, and so gives the whole count."""
    message = (
        f"Calls with no audit record since this sidecar started: {details.get('calls_in_all')}. Each was refused, "
        "with nothing sent, while the spool was full, unless the sidecar's log tells of a damaged record. "
        f"See when with: reach audit --capability {UNRECORDED}"
    )
    return str(details.get("sidecar"))[:300], message
