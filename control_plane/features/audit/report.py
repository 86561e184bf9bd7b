"""Figures over a period. It blocks, and so is called from a thread.

A figure counts exactly the calls that a search of the same period finds. Whole steps are read from the tallies, and the
ends of the period that no tally fits from the records. A call that was left open counts as it stands now.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import sqlalchemy as sa

from agent_reach.core.audit.outcomes import OPEN_CODES
from agent_reach.v1 import audit_pb2 as pb
from control_plane.features.audit.database import Condition, rows, storable
from control_plane.features.audit.search import filters, matches
from control_plane.features.audit.sequels import IS_CALL, WAS_OPEN, present
from control_plane.features.audit.store import AuditStore
from control_plane.features.audit.tables import calls, tallies
from control_plane.features.audit.tally import DAY, PER_DOUBLING, STEPS, UNKNOWN, Tally, kept_since, step_for
from control_plane.state.rpc import Refusal

MAX_NAMES = 500
LONGEST = 3660 * DAY
_MILLISECOND = 1000


class Period(NamedTuple):
    """A span of time, and the step of its tallies. A step of zero says that it has none."""

    since: int
    until: int
    step: int


class Part(NamedTuple):
    """Some of a period's calls."""

    time: int  # within the same step as all of them
    agent: str
    capability: str
    nested: int
    tally: Tally


def period_of(store: AuditStore, request: pb.ReportRequest, now: int) -> Period:
    """In whole milliseconds, which is as exactly as a record's time is shown."""
    until = min(request.until_us or now, now)
    since = max(request.since_us or until - DAY, until - LONGEST, 0)
    if since >= until:
        raise Refusal("The period must start before it ends, and before now.")
    since = min(max(since, store.kept_since_us), until - 1)  # a tally outlasts the first of its records
    return Period(since - since % _MILLISECOND, until + -until % _MILLISECOND, step_for(since, until, now))


def within(period: Period, request: pb.ReportRequest) -> Iterator[Condition]:
    """Selects the tallies that have any part in the period."""
    yield tallies.c.step_us == period.step
    yield tallies.c.start_us.between(period.since - period.since % period.step, period.until - 1)
    if request.agent:
        yield tallies.c.agent == storable(request.agent)
    if request.capability:
        yield matches(tallies.c.capability, request.capability)


def records_within(period: Period, request: pb.ReportRequest) -> list[Condition]:
    scope = pb.AuditQuery(
        agent=request.agent, capability=request.capability, since_us=period.since, until_us=period.until
    )
    return list(filters(scope))


def report(store: AuditStore, request: pb.ReportRequest) -> pb.CallReport:
    now = store.now_us
    period = period_of(store, request, now)
    series = {start: Tally() for start in range(period.since - period.since % period.step, period.until, period.step)}
    agents: dict[str, Tally] = defaultdict(Tally)
    capabilities: dict[str, Tally] = defaultdict(Tally)
    count_nested = bool(request.capability)
    for time, agent, capability, nested, tally in _parts(store, request, period, now):
        capabilities[capability].add(tally)
        counted = Tally(cost_micros=tally.cost_micros) if nested and not count_nested else tally
        agents[agent].add(counted)
        series[time - time % period.step].add(counted)
    total = Tally()
    for tally in series.values():
        total.add(tally)
    return pb.CallReport(
        since_us=period.since,
        until_us=period.until,
        step_us=period.step,
        total=_figures(total),
        agents=_busiest(agents),
        capabilities=_busiest(capabilities),
        series=[_figures(tally, start=start) for start, tally in series.items()],
    )


def _parts(store: AuditStore, request: pb.ReportRequest, period: Period, now: int) -> Iterator[Part]:
    if period.until >= now:  # the tally of the step that is under way has nothing later
        period = period._replace(until=period.until + -period.until % period.step)
    for piece in _pieces(period, now):
        parts = list(tallied(store, request, piece) if piece.step else _summed(store, request, piece))
        yield from parts
        if times := [part.time for part in parts if part.tally.degraded or part.tally.causes.keys() & OPEN_CODES]:
            doubtful = Period(min(times), max(times) + piece.step, 0) if piece.step else piece
            yield from _corrections(store, request, doubtful)


def _pieces(period: Period, now: int) -> Iterator[Period]:
    """Cuts a period into runs of the longest steps that are kept, and ends that are shorter than any."""
    since, until, step = period
    if not step:
        yield period
        return
    shorter = max((each for each in STEPS if each < step), default=0)
    first = min(since + -since % step, until)
    last = max(until - until % step, first)
    for piece in (Period(since, first, shorter), Period(first, last, step), Period(last, until, shorter)):
        if piece.since == piece.until:
            continue
        if piece.step == step:
            yield piece
        else:
            yield from _pieces(piece if piece.since >= kept_since(shorter, now) else piece._replace(step=0), now)


def tallied(store: AuditStore, request: pb.ReportRequest, period: Period) -> Iterator[Part]:
    columns = tallies.c["start_us", "agent", "capability", "nested", "tally"]
    for start, agent, capability, nested, encoded in rows(
        store.engine, sa.select(*columns).where(*within(period, request))
    ):
        yield Part(start, agent, capability, nested, Tally.decode(encoded))


def _summed(store: AuditStore, request: pb.ReportRequest, period: Period) -> Iterator[Part]:
    """What `by_minute` would make of the period's records. The database adds them up, as they may be a day's."""
    own_cost = calls.c.cost_micros - calls.c.nested_micros
    latency = sa.cast(calls.c.latency_us, sa.Float) + 0.5  # which may be zero
    bucket = sa.func.floor(sa.func.ln(latency) * (PER_DOUBLING / math.log(2))).label("bucket")
    keys = [
        *calls.c["agent", "capability", "nested", "status", "code"],
        (calls.c.grants != "").label("admitted"),
        bucket,
    ]
    sums = [sa.func.count(), sa.func.sum(sa.case((own_cost > 0, own_cost), else_=0)), sa.func.sum(calls.c.tokens_saved)]
    groups = sa.select(*keys, *sums).where(*records_within(period, request), IS_CALL).group_by(*keys)
    found: dict[tuple[str, str, int], Tally] = defaultdict(Tally)
    for agent, name, nested, status, code, admitted, lane, count, cost, saved in rows(store.engine, groups):
        tally = found[agent, name if admitted or store.is_known(name) else UNKNOWN, nested]
        tally.add(Tally(calls=count, cost_micros=int(cost), tokens_saved=int(saved)))
        tally.count_outcome(status, code, count)
        tally.count_latency(max(0, int(lane)), count)
    return (Part(period.since, *key, tally) for key, tally in found.items())


def _corrections(store: AuditStore, request: pb.ReportRequest, period: Period) -> Iterator[Part]:
    """Moves each call that was left open to the outcome that it has now."""
    recorded = calls.c["time_us", "agent", "capability", "nested", "status", "code"]
    open_calls = sa.select(*recorded, present("status"), present("code")).where(
        *records_within(period, request), WAS_OPEN
    )
    for time, agent, capability, nested, status, code, present_status, present_code in rows(store.engine, open_calls):
        tally = Tally()
        tally.count_outcome(status, code, -1)
        tally.count_outcome(present_status, present_code)
        yield Part(time, agent, capability, nested, tally)


def _busiest(by_name: dict[str, Tally]) -> list[pb.Figures]:
    names = sorted(by_name, key=lambda name: (-by_name[name].calls, name))
    return [_figures(by_name[name], name) for name in names[:MAX_NAMES]]


def _figures(tally: Tally, name: str = "", start: int = 0) -> pb.Figures:
    causes = sorted(tally.causes.items(), key=lambda cause: (-cause[1], cause[0]))
    return pb.Figures(
        name=name,
        start_us=start,
        calls=tally.calls,
        succeeded=tally.calls - sum(tally.causes.values()),
        degraded=tally.degraded,
        denied=tally.denied,
        p50_us=tally.percentile(0.5),
        p95_us=tally.percentile(0.95),
        cost_micros=tally.cost_micros,
        tokens_saved=tally.tokens_saved,
        causes=[pb.FailureCause(code=code, calls=count) for code, count in causes if count],
    )
