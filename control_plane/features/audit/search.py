"""Finds audit records. Every function blocks, and so is called from a thread."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import sqlalchemy as sa

from agent_reach.common import exact_json
from agent_reach.common.failure import Code
from agent_reach.core.audit.outcomes import DENIED
from agent_reach.v1.audit_pb2 import AuditQuery
from control_plane.features.audit.database import Condition, Rows, rows, storable
from control_plane.features.audit.sequels import IS_NO_APPROVAL, with_this_outcome
from control_plane.features.audit.tables import calls, tallies
from control_plane.features.audit.tally import WEEK

Place: TypeAlias = tuple[int, int]  # a record's time and id

PAGE_SIZE = 200
READ_FOR_TEXT = 25_000  # the most records that one page searches for text
MAX_TREE = 2000
SHOWN_BEFORE = 50  # records, in a tree that starts near a chosen one
MAX_SOUGHT = 1000  # characters of text

_PLACE = (calls.c.time_us, calls.c.id)
_ORDER = sa.tuple_(*_PLACE)
_NEWEST_FIRST = [column.desc() for column in _PLACE]
BRIEF = [column for column in calls.c if column.name != "replies"]
_LITERAL = str.maketrans({"%": "/%", "_": "/_", "/": "//"})


def export(engine: sa.Engine, query: AuditQuery) -> Iterator[Rows]:
    """Pages of the newest `query.limit` matches, oldest first. No connection is held between pages."""
    conditions = [*filters(query), *_mentions(query.text)]
    if (last := _place(engine, conditions, 0)) is None:
        return
    after = (_place(engine, conditions, query.limit) if query.limit else None) or (-1, -1)
    while after != last:
        ids = sa.select(calls.c.id).where(*conditions, after < _ORDER, last >= _ORDER).order_by(*_PLACE)
        page = rows(engine, sa.select(calls).where(calls.c.id.in_(ids.limit(PAGE_SIZE))).order_by(*_PLACE))
        if page:
            yield page
        after = (page[-1].time_us, page[-1].id) if len(page) == PAGE_SIZE else last


def browse(engine: sa.Engine, query: AuditQuery, before: Place | None) -> tuple[Rows, Place | None]:
    """A page, newest first, and the place that the next one comes before."""
    size = min(query.limit or 50, PAGE_SIZE)
    conditions = [*filters(query), *([before > _ORDER] if before else [])]
    # No index finds text, so a page gives up after so many records.
    floor = _place(engine, conditions, READ_FOR_TEXT) if query.text else None
    conditions += [*_mentions(query.text), *([floor <= _ORDER] if floor else [])]
    page = newest(engine, BRIEF, conditions, size + 1)
    return page[:size], (page[size - 1].time_us, page[size - 1].id) if len(page) > size else floor


def by_id(engine: sa.Engine, record_id: int) -> Rows:
    return rows(engine, sa.select(calls).where(calls.c.id == record_id))


def related(engine: sa.Engine, name: str, around: int = 0) -> tuple[Rows, Rows]:
    """The earliest records of the run or trace of this name, and others that share a trace with the run's.

    With `around`, they start shortly before the record of that id.
    """

    def earliest(*conditions: Condition) -> Rows:
        start = anchor and _place(engine, [*conditions, (anchor[0].time_us, around) >= _ORDER], SHOWN_BEFORE)
        chosen = sa.select(*BRIEF).where(*conditions, *([start <= _ORDER] if start else []))
        return rows(engine, chosen.order_by(*_PLACE).limit(MAX_TREE + 1))

    name, anchor = storable(name), by_id(engine, around) if around else ()
    if own := earliest(calls.c.run_id == name):
        return own, earliest(calls.c.trace_id.in_({row.trace_id for row in own}), calls.c.run_id != name)
    return earliest(calls.c.trace_id == name.lower()), ()


def newest(engine: sa.Engine, columns: Sequence[Any], conditions: Sequence[Condition], limit: int) -> Rows:
    """The newest matching records. Their ids are chosen first, which an index can do alone."""
    ids = sa.select(calls.c.id).where(*conditions).order_by(*_NEWEST_FIRST).limit(limit)
    return rows(engine, sa.select(*columns).where(calls.c.id.in_(ids)).order_by(*_NEWEST_FIRST))


def filters(query: AuditQuery) -> Iterator[Condition]:
    for name in ("agent", "run_id", "trace_id", "status", "code"):
        if value := getattr(query, name):
            yield calls.c[name] == storable(value)
    if query.capability:
        yield matches(calls.c.capability, query.capability)
    if query.failed:
        yield calls.c.code > ""
    if query.failed or query.status == DENIED or query.code == Code.APPROVAL_REQUIRED:
        yield IS_NO_APPROVAL
    if query.outcome:
        yield from with_this_outcome(query.outcome)
    if query.direct:
        yield calls.c.nested == 0
    if query.since_us:
        yield calls.c.time_us >= min(query.since_us, 2**62)
    if query.until_us:
        yield calls.c.time_us < min(query.until_us, 2**62)


def matches(column: sa.ColumnElement[str], pattern: str) -> Condition:
    if "*" not in pattern:
        return column == storable(pattern)
    return column.like(storable(pattern).translate(_LITERAL).replace("*", "%"), "/")


def pattern_for(engine: sa.Engine, name: str) -> str:
    """A bare word stands for every name that contains it, unless some capability has had just that name."""
    if not name or "." in name or "*" in name:
        return name
    known = sa.select(tallies.c.capability).filter_by(step_us=WEEK, capability=storable(name)).limit(1)
    return name if rows(engine, known) else f"*{name}*"


def _mentions(text: str) -> Iterator[Condition]:
    if text:
        spellings = dict.fromkeys([storable(text), exact_json.dumps(text)[1:-1]])  # the second as it is within JSON
        yield sa.or_(*(_contains(spelling) for spelling in spellings))


def _contains(text: str) -> Condition:
    """Whether a record has the text, in any case.

    A database can be relied on to fold only ASCII. So LIKE lets any character stand for another letter, and the few
    records that it leaves are checked with a regular expression.
    """
    cases = [
        {each for each in (char, char.lower(), char.upper(), char.upper().lower()) if len(each) == 1} for char in text
    ]
    is_exotic = [not char.isascii() and len(found) > 1 for char, found in zip(text, cases, strict=True)]
    like = "".join("_" if exotic else char.translate(_LITERAL) for char, exotic in zip(text, is_exotic, strict=True))
    searched = calls.c.capability + " " + calls.c.params + calls.c.context + calls.c.shown
    roughly = searched.ilike(f"%{like}%", "/")
    if not any(is_exotic):
        return roughly
    pattern = "".join(f"[{''.join(sorted(found))}]" if len(found) > 1 else re.escape(*found) for found in cases)
    return roughly & searched.regexp_match(pattern)


def _place(engine: sa.Engine, conditions: Sequence[Condition], skipped: int) -> Place | None:
    found = rows(engine, sa.select(*_PLACE).where(*conditions).order_by(*_NEWEST_FIRST).offset(skipped).limit(1))
    return (found[0].time_us, found[0].id) if found else None
