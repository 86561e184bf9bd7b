"""What the record suggests changing in the catalog. It blocks, and so is called from a thread."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from agent_reach.catalog.model import Capability, Catalog
from agent_reach.common.failure import Code
from agent_reach.core.audit.capture import name_of
from agent_reach.core.audit.record import CHANGE, SEQUEL
from agent_reach.core.policy.grants import GrantIndex
from agent_reach.v1 import audit_pb2 as pb
from control_plane.features.audit import patterns
from control_plane.features.audit.database import Condition, rows
from control_plane.features.audit.report import Period, period_of, records_within, within
from control_plane.features.audit.search import newest
from control_plane.features.audit.store import AuditStore
from control_plane.features.audit.tables import calls, tallies
from control_plane.features.audit.tally import WEEK

CALLS_READ = 5000
MAX_GRANTS = 500

_BOUNDED = {
    "params": sa.case((sa.func.length(calls.c.params) <= 1000, calls.c.params), else_=""),
    "details": sa.case((calls.c.code.in_([Code.INVALID_PARAMS, Code.NOT_ALLOWED]), calls.c.details), else_=""),
}
_SEEN = [_BOUNDED[name] if name in _BOUNDED else calls.c[name] for name in patterns.Seen._fields]
_BUILT_IN = Capability(kind="query", description="")


def advise(store: AuditStore, request: pb.ReportRequest, catalog: Catalog) -> pb.Advice:
    engine, period = store.engine, period_of(store, request, store.now_us)
    read = map(patterns.Seen._make, reversed(newest(engine, _SEEN, records_within(period, request), CALLS_READ)))
    seen = [call for call in read if call.kind not in (CHANGE, SEQUEL)]
    sequences = patterns.sequences(seen)
    pairs = [each for each in sequences if len(each.capabilities) == 2 and not _suggested(catalog, *each.capabilities)]
    return pb.Advice(
        calls_read=len(seen),
        read_since_us=seen[0].time_us if seen else 0,
        repeated_queries=patterns.repeated_queries(seen),
        failing_parameters=patterns.failing_parameters(seen),
        unused_grants=[] if request.capability else list(_unused_grants(engine, request, period, catalog))[:MAX_GRANTS],
        next_steps=pairs[: patterns.SHOWN],
        workflows=[each for each in sequences if len(each.capabilities) > 2][: patterns.SHOWN],
    )


def _suggested(catalog: Catalog, first: str, second: str) -> bool:
    capability = catalog.capabilities.get(first)
    return capability is not None and any(second in step for step in capability.result.next_steps)


def _unused_grants(
    engine: sa.Engine, request: pb.ReportRequest, period: Period, catalog: Catalog
) -> Iterator[pb.UnusedGrant]:
    lately = _admitted(engine, within(period, request))
    ever = _admitted(engine, within(Period(0, 2**62, WEEK), request))
    # A subscription is recorded only when it opens and closes, so it may be in use with no record in the period.
    unrecorded = {name for name, capability in catalog.capabilities.items() if capability.kind == "subscription"}
    for name, agent in catalog.agents.items():
        if request.agent in ("", name):
            index = GrantIndex(agent)
            used, once_used = _grants(index, lately[name] | unrecorded, catalog), _grants(index, ever[name], catalog)
            for grant in dict.fromkeys(map(name_of, agent.allow)):
                if grant not in used:
                    yield pb.UnusedGrant(agent=name, grant=grant, never=grant not in once_used)


def _admitted(engine: sa.Engine, conditions: Iterable[Condition]) -> dict[str, set[str]]:
    """The capabilities that each agent was allowed to call."""
    names = defaultdict(set)
    pairs = sa.select(tallies.c.agent, tallies.c.capability).where(*conditions, tallies.c.admitted > 0).distinct()
    for agent, capability in rows(engine, pairs):
        names[agent].add(capability)
    return names


def _grants(index: GrantIndex, names: Iterable[str], catalog: Catalog) -> set[str]:
    return {
        name_of(grant)
        for name in names
        for grant in index.matching(name, catalog.capabilities.get(name, _BUILT_IN))
        if not name.startswith("reach.") or (grant.capability or "").startswith("reach.")
    }
