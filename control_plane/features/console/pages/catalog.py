"""The catalog as it runs: the overview, capabilities, agents, pausing, and what Resolve finds for a request."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from starlette.responses import Response

import agent_reach.core.search.ranker  # noqa: F401  (loaded by the first request, it would hold up leases)
from agent_reach.v1.audit_pb2 import CallReport, Figures
from agent_reach.v1.limits_pb2 import BudgetUse, GetBudgetsRequest
from agent_reach.v1.registry_pb2 import Stop
from agent_reach.v1.resolve_pb2 import ResolveAsRequest
from agent_reach.v1.sidecar_pb2 import ResolveRequest
from control_plane.features.audit.report import MAX_NAMES
from control_plane.features.console.view import grants
from control_plane.features.console.view.activity import activity_of
from control_plane.features.console.view.health import Health, health_of, paused
from control_plane.features.console.view.visit import Visit, not_found, redirect
from control_plane.features.console.view.words import Verdict

T = TypeVar("T")

ROWS = 50

_WORST_FIRST = ("bad", "warn", "good", "quiet")


async def overview(visit: Visit) -> Response:
    health, activity = await health_of(visit), await activity_of(visit)
    pauses = [(pause, paused(pause)) for pause in health.pauses]
    return await visit.show("overview.html", health=health, activity=activity, pauses=pauses)


class Row(NamedTuple):
    name: str
    verdict: Verdict
    figures: Figures | None


async def capabilities(visit: Visit) -> Response:
    health, activity = await health_of(visit), await activity_of(visit)
    rows = await asyncio.to_thread(_capability_rows, health, activity.report, visit.query("find").casefold())
    return await visit.show(
        "capabilities.html",
        catalog=health.catalog,
        activity=activity,
        rows=visit.page_of(rows, ROWS),
        all_counted=len(activity.report.capabilities) < MAX_NAMES,
    )


def _capability_rows(health: Health, report: CallReport, wanted: str) -> list[Row]:
    figures = {each.name: each for each in report.capabilities}
    rows = (
        Row(name, health.of_capability(name, figures.get(name)), figures.get(name))
        for name, entry in health.catalog.capabilities.items()
        if wanted in f"{name} {entry.description}".casefold()
    )
    return sorted(
        rows, key=lambda row: (_WORST_FIRST.index(row.verdict.tone), -row.figures.calls if row.figures else 0, row.name)
    )


async def capability(visit: Visit) -> Response:
    name, health, version = visit.query("name"), await health_of(visit), visit.backend.registry.current
    entry = _entry(health.catalog.capabilities, "capability", name)
    activity = await activity_of(visit, capability=name)
    return await visit.show(
        "capability.html",
        name=name,
        entry=entry,
        verdict=health.of_capability(name, activity.report.total),
        pause=health.pause_on("capability", name),
        limits=list(grants.limits(entry)),
        users=[agent for agent in sorted(version.catalog.agents) if version.grants(agent, name)],
        activity=activity,
    )


async def agents(visit: Visit) -> Response:
    health, activity = await health_of(visit), await activity_of(visit)
    figures = {each.name: each for each in activity.report.agents}
    names = visit.page_of(sorted(health.catalog.agents), ROWS)
    budgets = await asyncio.gather(*(_budgets(visit, name) for name in names.items))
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
    entry = _entry(health.catalog.agents, "agent", name)
    return await visit.show(
        "agent.html",
        name=name,
        entry=entry,
        verdict=health.of_agent(name),
        pause=health.pause_on("agent", name),
        grants=grants,
        allowed=visit.page_of(entry.allow, ROWS),
        budgets=await _budgets(visit, name),
        activity=await activity_of(visit, agent=name),
    )


async def pause(visit: Visit) -> Response:
    form = visit.form
    stop = Stop(scope=form.get("scope", ""), name=form.get("name", ""), reason=form.get("reason", "").strip())
    change = "resume" if "resume" in form else "pause"
    await visit.call(f"Pauses.{change.title()}", stop)
    return redirect("/", done=change)


async def _budgets(visit: Visit, agent: str) -> list[BudgetUse]:
    return list((await visit.call("Limits.GetBudgets", GetBudgetsRequest(agent=agent))).budgets)


def _entry(entries: Mapping[str, T], what: str, name: str) -> T:
    if name not in entries:
        raise not_found(f"The catalog has no {what} named “{name}”. It may have been removed, or never have existed.")
    return entries[name]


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
    coverage = await visit.backend.coverage.of(agent, 30) if agent in agents else None
    return await visit.show(
        "resolve.html", agents=agents, agent=agent, intent=intent, answer=answer, near=near_misses, coverage=coverage
    )
