"""Figures over a period, from the tallies. It blocks, and so is called from a thread."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import sqlalchemy as sa

from agent_reach.v1 import audit_pb2 as pb
from control_plane.features.audit.database import storable
from control_plane.features.audit.search import Condition, matches, rows
from control_plane.features.audit.tables import tallies
from control_plane.features.audit.tally import DAY, Tally, step_for
from control_plane.state.rpc import Refusal

MAX_NAMES = 500
LONGEST = 3660 * DAY


class Period(NamedTuple):
    """A report's period, widened to whole steps."""

    since: int
    until: int
    step: int


def period_of(request: pb.ReportRequest, now: int) -> Period:
    until = min(request.until_us or now, now)
    since = max(request.since_us or until - DAY, until - LONGEST, 0)
    if since >= until:
        raise Refusal("The period must start before it ends, and before now.")
    step = step_for(since, until, now)
    return Period(since - since % step, until + -until % step, step)


def within(period: Period, request: pb.ReportRequest) -> Iterator[Condition]:
    yield tallies.c.step_us == period.step
    yield tallies.c.start_us.between(period.since, period.until - 1)
    if request.agent:
        yield tallies.c.agent == storable(request.agent)
    if request.capability:
        yield matches(tallies.c.capability, request.capability)


def report(engine: sa.Engine, request: pb.ReportRequest, now: int) -> pb.CallReport:
    period = period_of(request, now)
    series = {start: Tally() for start in range(*period)}
    agents: dict[str, Tally] = defaultdict(Tally)
    capabilities: dict[str, Tally] = defaultdict(Tally)
    columns = tallies.c["start_us", "agent", "capability", "nested", "tally"]
    count_nested = bool(request.capability)
    for start, agent, capability, nested, encoded in rows(engine, sa.select(*columns).where(*within(period, request))):
        tally = Tally.decode(encoded)
        capabilities[capability].add(tally)
        if nested and not count_nested:
            tally = Tally(cost_micros=tally.cost_micros)
        agents[agent].add(tally)
        series[start].add(tally)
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
        causes=[pb.FailureCause(code=code, calls=calls) for code, calls in causes],
    )
