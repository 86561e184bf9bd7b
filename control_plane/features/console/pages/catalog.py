"""The catalog as it runs: the overview, capabilities, agents, pausing, and what Resolve finds for a request."""

import asyncio
from typing import NamedTuple

from starlette.responses import Response

import agent_reach.core.search.ranker  # noqa: F401  (loaded by the first request, it would hold up leases)
from agent_reach.catalog.model import Catalog
from agent_reach.common import exact_json
from agent_reach.core.preflight.rights import Right, Rights
from agent_reach.v1.audit_pb2 import AuditQuery, CallReport, Figures
from agent_reach.v1.resolve_pb2 import ResolveAsRequest
from agent_reach.v1.sidecar_pb2 import ResolveRequest
from control_plane.features.audit.report import MAX_NAMES
from control_plane.features.console.view import grants
from control_plane.features.console.view.activity import activity_of
from control_plane.features.console.view.budgets import budgets_for
from control_plane.features.console.view.conditions import REMOVED, Conditions, conditions_of
from control_plane.features.console.view.health import Health, health_of
from control_plane.features.console.view.visit import Portion, Visit, not_found
from control_plane.features.console.view.words import Verdict

ROWS = 50
COVERAGE_DAYS = 30

_WORST_FIRST = ("bad", "warn", "good", "quiet")


async def overview(visit: Visit) -> Response:
    health, activity = await health_of(visit), await activity_of(visit)
    troubles = (await conditions_of(visit)).troubles()
    return await visit.show("overview.html", health=health, troubles=troubles, activity=activity)


class Row(NamedTuple):
    name: str
    verdict: Verdict
    figures: Figures | None


async def capabilities(visit: Visit) -> Response:
    catalog, wanted = visit.backend.registry.current.catalog, visit.query("find").casefold()
    conditions, activity = await conditions_of(visit), await activity_of(visit)
    rows = await asyncio.to_thread(_capability_rows, catalog, conditions, activity.report, wanted)
    return await visit.show(
        "capabilities.html",
        catalog=catalog,
        activity=activity,
        rows=visit.page_of(rows, ROWS),
        all_counted=len(activity.report.capabilities) < MAX_NAMES,
    )


def _capability_rows(catalog: Catalog, conditions: Conditions, report: CallReport, wanted: str) -> list[Row]:
    figures = {each.name: each for each in report.capabilities}
    rows = (
        Row(name, conditions.of(name), figures.get(name))
        for name, entry in catalog.capabilities.items()
        if wanted in f"{name} {entry.description}".casefold()
    )
    return sorted(
        rows, key=lambda row: (_WORST_FIRST.index(row.verdict.tone), -row.figures.calls if row.figures else 0, row.name)
    )


async def capability(visit: Visit) -> Response:
    name, health = visit.query("name"), await health_of(visit)
    if (entry := health.catalog.capabilities.get(name)) is None:
        return await _removed(visit, "capability", name)
    activity = await activity_of(visit, capability=name)
    return await visit.show(
        "capability.html",
        name=name,
        entry=entry,
        verdict=(await conditions_of(visit, name)).of(name),
        rules=list(grants.rules_for_everyone(health.catalog, name)),
        users=await asyncio.to_thread(_users_of, health, name),
        activity=activity,
    )


def _users_of(health: Health, name: str) -> list[tuple[str, Verdict]]:
    rights = {agent: Rights(health.catalog, agent, health.pauses).of(name) for agent in sorted(health.catalog.agents)}
    return [(agent, grants.ACCESS[right.access]) for agent, right in rights.items() if right.entitlement]


async def agents(visit: Visit) -> Response:
    health, activity = await health_of(visit), await activity_of(visit)
    figures = {each.name: each for each in activity.report.agents}
    names = visit.page_of(sorted(health.catalog.agents), ROWS)
    budgets = await asyncio.gather(*(budgets_for(visit, name, health.catalog.agents[name]) for name in names.items))
    return await visit.show(
        "agents.html",
        health=health,
        activity=activity,
        names=names,
        figures=figures,
        budgets=dict(zip(names.items, budgets, strict=True)),
    )


async def agent(visit: Visit) -> Response:
    name, health = visit.query("name"), await health_of(visit)
    if (entry := health.catalog.agents.get(name)) is None:
        return await _removed(visit, "agent", name)
    rights, has_rights = await asyncio.to_thread(_rights_shown, visit, Rights(health.catalog, name, health.pauses))
    return await visit.show(
        "agent.html",
        name=name,
        entry=entry,
        verdict=health.of_agent(name),
        grants=grants,
        rights=rights,
        has_rights=has_rights,
        others=list(grants.other_rights(entry)),
        budgets=await budgets_for(visit, name, entry, with_users=True),
        activity=await activity_of(visit, agent=name),
    )


def _rights_shown(visit: Visit, rights: Rights) -> tuple[Portion[Right], bool]:
    """One page of an agent's rights, and whether it has any."""
    matched, wanted = rights.matched(), visit.query("find").casefold()
    names = visit.page_of([name for name in matched if wanted in name.casefold()], ROWS)
    return Portion(list(map(rights.of, names.items)), names.number, names.total, names.has_more), bool(matched)


async def _removed(visit: Visit, scope: str, name: str) -> Response:
    """The page of an agent or a capability that only the audit log knows, and to which its records link."""
    query = AuditQuery(agent=name, limit=1) if scope == "agent" else AuditQuery(capability=name, limit=1)
    found = (await visit.call("Audit.Browse", query)).records_json if name else ()
    if not any(exact_json.loads(record)[scope] == name for record in found):
        raise not_found(f"The catalog has no {scope} named “{name}”, and no call by that name is recorded.")
    activity = await activity_of(visit, **{scope: name})
    return await visit.show("removed.html", scope=scope, name=name, verdict=REMOVED, activity=activity)


async def resolve(visit: Visit) -> Response:
    agents = sorted(visit.backend.registry.current.catalog.agents)
    agent, intent = visit.query("agent", agents[0] if agents else ""), visit.query("intent")
    answer = near_misses = None
    if intent:
        request = ResolveAsRequest(agent=agent, request=ResolveRequest(intent=intent))
        answer = await visit.call("CatalogCare.ResolveAs", request)
        if not answer.candidates:
            request.request.min_confidence, request.request.top_k = 0, 3
            near_misses = (await visit.call("CatalogCare.ResolveAs", request)).candidates
    coverage = [await visit.backend.coverage.of(name, COVERAGE_DAYS) for name in agents]
    coverage = sorted((each for each in coverage if each.asked), key=lambda each: each.agent != agent)
    return await visit.show(
        "resolve.html", agents=agents, agent=agent, intent=intent, answer=answer, near=near_misses, coverages=coverage
    )
