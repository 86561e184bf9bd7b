"""Finds audit records. Every function blocks, and so is called from a thread."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import sqlalchemy as sa

from agent_reach.v1.audit_pb2 import AuditQuery
from control_plane.features.audit.database import storable
from control_plane.features.audit.tables import calls

Rows: TypeAlias = Sequence[Any]
Place: TypeAlias = tuple[int, int]  # a record's time and id
Condition: TypeAlias = sa.ColumnElement[bool]

PAGE_SIZE = 200
READ_FOR_TEXT = 25_000  # the most records that one page searches for text
MAX_TREE = 2000

_PLACE = (calls.c.time_us, calls.c.id)
_ORDER = sa.tuple_(*_PLACE)
_NEWEST_FIRST = [column.desc() for column in _PLACE]
_BRIEF = [column for column in calls.c if column.name != "replies"]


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
    page = newest(engine, _BRIEF, conditions, size + 1)
    return page[:size], (page[size - 1].time_us, page[size - 1].id) if len(page) > size else floor


def by_id(engine: sa.Engine, record_id: int) -> Rows:
    return rows(engine, sa.select(calls).where(calls.c.id == record_id))


def related(engine: sa.Engine, name: str) -> tuple[Rows, Rows]:
    """The earliest records of the run or trace of this name, and others that share a trace with the run's."""

    def earliest(*conditions: Condition) -> Rows:
        return rows(engine, sa.select(*_BRIEF).where(*conditions).order_by(*_PLACE).limit(MAX_TREE + 1))

    name = storable(name)
    if own := earliest(calls.c.run_id == name):
        return own, earliest(calls.c.trace_id.in_({row.trace_id for row in own}), calls.c.run_id != name)
    return earliest(calls.c.trace_id == name.lower()), ()


def newest(engine: sa.Engine, columns: Sequence[Any], conditions: Sequence[Condition], limit: int) -> Rows:
    """The newest matching records. Their ids are chosen first, which an index can do alone."""
    ids = sa.select(calls.c.id).where(*conditions).order_by(*_NEWEST_FIRST).limit(limit)
    return rows(engine, sa.select(*columns).where(calls.c.id.in_(ids)).order_by(*_NEWEST_FIRST))


def rows(engine: sa.Engine, statement: sa.Select[Any]) -> Rows:
    with engine.connect() as connection:
        return connection.execute(statement).all()


def filters(query: AuditQuery) -> Iterator[Condition]:
    for name in ("agent", "run_id", "trace_id", "status", "code"):
        if value := getattr(query, name):
            yield calls.c[name] == storable(value)
    if query.capability:
        yield matches(calls.c.capability, query.capability)
    if query.failed:
        yield calls.c.code > ""
    if query.since_us:
        yield calls.c.time_us >= min(query.since_us, 2**62)
    if query.until_us:
        yield calls.c.time_us < min(query.until_us, 2**62)


def matches(column: sa.ColumnElement[str], pattern: str) -> Condition:
    if "*" not in pattern:
        return column == storable(pattern)
    return column.like(storable(pattern).translate(str.maketrans({"*": "%", "%": "/%", "_": "/_", "/": "//"})), "/")


def _mentions(text: str) -> Iterator[Condition]:
    if text:
        yield (calls.c.params + calls.c.context).icontains(storable(text), autoescape=True)


def _place(engine: sa.Engine, conditions: Sequence[Condition], skipped: int) -> Place | None:
    found = rows(engine, sa.select(*_PLACE).where(*conditions).order_by(*_NEWEST_FIRST).offset(skipped).limit(1))
    return (found[0].time_us, found[0].id) if found else None
