"""Joins records to their sequels, so that a call is shown, found and counted as it stands now.

The SQL here and `agent_reach.core.audit.outcomes` are one rule. A sequel shares its call's trace id, which is indexed.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Code
from agent_reach.core.audit import outcomes
from agent_reach.core.audit.record import CHANGE, SEQUEL
from control_plane.features.audit.database import Condition, Rows, rows, storable
from control_plane.features.audit.readable import readable
from control_plane.features.audit.tables import calls

IS_CALL = calls.c.kind.not_in([CHANGE, SEQUEL])
_IS_DEGRADED = calls.c.status == outcomes.DEGRADED
_MAY_BE_OPEN = calls.c.code.in_(outcomes.OPEN_CODES) | _IS_DEGRADED
WAS_OPEN = sa.and_(_MAY_BE_OPEN, calls.c.kind == "action", calls.c.call_id != "")
# An approval is stored with the status and the code of the request that it answers, but it is no refusal.
IS_NO_APPROVAL = (calls.c.code != Code.APPROVAL_REQUIRED) | (calls.c.kind != SEQUEL)

_later = calls.alias("later")


def present(name: str) -> sa.ColumnElement[str]:
    """A call's `status` or `code`, as it stands now."""
    newest = (
        sa.select(_later.c[name])
        .where(_later.c.trace_id == calls.c.trace_id, _later.c.call_id == calls.c.call_id, _later.c.kind == SEQUEL)
        .order_by((_later.c.time_us + 0).desc(), _later.c.id.desc())  # the sum keeps a planner off the index by time
        .limit(1)
    )
    return sa.case((WAS_OPEN, sa.func.coalesce(newest.scalar_subquery(), calls.c[name])), else_=calls.c[name])


def with_this_outcome(selection: str) -> Iterator[Condition]:
    """`selection` is one of `outcomes.SELECTIONS`, or an error code.

    For calls that did not work, the first condition is one that the index decides, so that few records are read.
    """
    status, code = present("status"), present("code")
    if selection == outcomes.WORKED:
        yield code == ""
    elif selection in (outcomes.REFUSED, outcomes.FAILED, outcomes.UNSUCCESSFUL):
        yield (calls.c.code > "") | _IS_DEGRADED
        yield code > ""
        if selection != outcomes.UNSUCCESSFUL:
            yield status == outcomes.DENIED if selection == outcomes.REFUSED else status != outcomes.DENIED
    elif selection != outcomes.ANY:
        yield (calls.c.code == storable(selection)) | _MAY_BE_OPEN
        yield code == storable(selection)
    yield IS_CALL


def described(engine: sa.Engine, found: Rows) -> list[JsonObject]:
    """The records as operators see them, each with its outcome. It blocks, and so is called from a thread."""
    waiting = {row.id: row for row in found if _may_have_sequels(row)}
    by_call: dict[tuple[str, str], list[JsonObject]] = defaultdict(list)
    by_approval: dict[str, list[JsonObject]] = defaultdict(list)
    if waiting:
        # A run that asks again for the same approval makes another call, which the one decision answers too.
        runs = {row.run_id for row in waiting.values() if row.run_id and row.code == Code.APPROVAL_REQUIRED}
        related = calls.c.trace_id.in_({row.trace_id for row in waiting.values()}) | calls.c.run_id.in_(runs)
        sequels = rows(engine, sa.select(calls).where(related, calls.c.kind == SEQUEL))
        for sequel in map(readable, sorted(sequels, key=lambda row: (row.time_us, row.id))):
            by_call[sequel["trace_id"], sequel["call_id"]].append(sequel)
            if approval := sequel["details"].get("approval"):
                by_approval[str(approval)].append(sequel)

    def sequels_of(record: JsonObject) -> list[JsonObject]:
        if record["id"] not in waiting:
            return []
        return by_call[record["trace_id"], record["call_id"]] or by_approval[str(record["details"].get("approval"))]

    return [outcomes.with_outcome(record, sequels_of(record)) for record in map(readable, found)]


def _may_have_sequels(row: Any) -> bool:
    is_request = row.code == Code.APPROVAL_REQUIRED and row.kind != SEQUEL
    return bool(row.call_id) and (is_request or outcomes.is_open(row.kind, row.status, row.code))
