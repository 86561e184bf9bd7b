"""Wires what a sidecar needs around a call: limits, claims, approvals, caches, kept results, workflows and audit."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from redis.exceptions import RedisError

from agent_reach.runtime.process import StartupError
from agent_reach.v1 import (
    actions_pb2,
    approvals_pb2,
    audit_pb2,
    cache_pb2,
    explain_pb2,
    limits_pb2,
    results_pb2,
    untrusted_pb2,
    workflows_pb2,
)
from control_plane.app.core import Core
from control_plane.features.actions.charges import Charges
from control_plane.features.actions.claims import Claims
from control_plane.features.actions.journal import Journal, journal_change
from control_plane.features.actions.loss_detector import LossDetector
from control_plane.features.actions.service import ActionsService
from control_plane.features.actions.settlements import Settlements
from control_plane.features.approvals.service import ApprovalsService
from control_plane.features.approvals.store import ApprovalStore
from control_plane.features.audit.changes import ChangeRecorder
from control_plane.features.audit.log import UNWRITABLE
from control_plane.features.audit.service import AuditService, ReportsService
from control_plane.features.cache.invalidation import CacheService, WriteLog
from control_plane.features.explain import ExplainService
from control_plane.features.limits.counters import Counters
from control_plane.features.limits.service import LimitService
from control_plane.features.results.service import JOB_BYTES_AN_AGENT, JOB_LIFETIME, ResultsService, ResultStore
from control_plane.features.untrusted.service import RunHistoryService
from control_plane.features.workflows.review import WorkflowsService
from control_plane.features.workflows.service import WATCH_INTERVAL, JournalService, report_stalls
from control_plane.features.workflows.store import Store
from control_plane.state.rpc import Refusal
from control_plane.state.seal import Seal

JOURNAL_INTERVAL = 0.2
CLAIMS_INTERVAL = 1.0


async def install_cache(core: Core) -> None:
    service = CacheService(WriteLog(core.redis, core.bus), core.bus, core.registry, core.memory, core.fleet)
    core.fleet.add_topic("cached", service.cached_for, core.registry)
    core.services.add(cache_pb2, "Cache", service)


async def install_limits(core: Core) -> None:
    counters = Counters(core.redis, core.replicas)
    core.services.add(limits_pb2, "Limits", LimitService(counters, core.registry, core.memory))


async def install_explain(core: Core) -> None:
    explainer = ExplainService(core.registry, core.pauses, Counters(core.redis), await _history(core))
    core.services.add(explain_pb2, "Explainer", explainer)


async def install_history(core: Core) -> None:
    core.services.add(untrusted_pb2, "RunHistory", await _history(core))


async def _history(core: Core) -> RunHistoryService:
    return RunHistoryService(core.redis, core.replicas, await core.vault.seal("history"), core.memory, core.registry)


async def install_audit(core: Core) -> None:
    audit, registry, retention = core.audit, core.registry, core.settings.audit_retention
    if retention and not retention.seconds:
        raise StartupError("An --audit-retention of zero would delete every record. Leave it out to keep them all.")
    await asyncio.to_thread(audit.store.database.migrate)
    audit.store.is_known = lambda name: name in registry.current.catalog.capabilities
    audit.store.secrets = lambda: registry.current.secrets

    core.services.add(audit_pb2, "Audit", AuditService(audit, core.inbox))
    core.services.add(audit_pb2, "Reports", ReportsService(audit, registry, core.resolver.coverage))
    defer = partial(journal_change, core.redis, await core.vault.seal("actions"))
    core.services.on_change.append(ChangeRecorder(audit, defer, core.background).record)
    core.alarms.watch(UNWRITABLE.kind, lambda: [UNWRITABLE] if audit.is_failing else [])
    core.background.repeat(partial(audit.maintain, int(retention.seconds * 1e6) if retention else 0))


async def install_actions(core: Core) -> None:
    claims, seal = Claims(core.redis, core.replicas), await core.vault.seal("actions")
    detector = LossDetector(claims, core.inbox, core.settings.state_dir / "redis-position")
    journal = Journal(core.redis, core.audit, core.inbox, seal)
    approvals = ApprovalStore(core.redis, seal, core.inbox)
    charges = Charges(core.redis, seal, core.memory)
    core.memory.evictors["outcomes"] = charges.evict
    history = await _history(core)

    async def look_for_loss() -> None:
        if stopped := await detector.check():
            await history.doubt(stopped)

    async def drain() -> None:
        with suppress(Refusal):  # the audit database is away, which has an alarm
            await journal.drain()
            await core.memory.ledger.clear_backlog()

    core.services.add(actions_pb2, "Actions", ActionsService(claims, seal, charges, core.memory))
    deciding = ApprovalsService(
        approvals, core.memory, core.registry, core.pauses, core.inbox.decisions, core.users, core.links
    )
    core.services.add(approvals_pb2, "Approvals", deciding)
    core.cleanup.callback(detector.save)
    core.background.repeat(lambda: _every(CLAIMS_INTERVAL, look_for_loss))
    core.leader.run("action-journal", lambda: _every(JOURNAL_INTERVAL, drain))
    core.leader.run("action-lapses", lambda: _every(CLAIMS_INTERVAL, claims.lapse_overdue, approvals.tidy))


async def install_results(core: Core) -> None:
    results, jobs = ResultStore(core.redis), ResultStore(core.redis, JOB_BYTES_AN_AGENT, JOB_LIFETIME)
    service = ResultsService(results, jobs, await core.vault.seal("results"), core.memory)
    core.services.add(results_pb2, "Results", service)
    core.memory.evictors["results"] = service.evict


async def install_workflows(core: Core) -> None:
    store = Store(core.redis, core.replicas, Seal(await core.vault.data_key("workflows")))
    core.services.add(workflows_pb2, "WorkflowJournal", JournalService(store, core.inbox, core.memory))
    workflows = WorkflowsService(store, core.inbox, Settlements(core.redis), core.registry, core.pauses)
    core.services.add(workflows_pb2, "Workflows", workflows)
    core.services.on_change.append(workflows.follow_change)
    core.leader.run("workflow-settlements", lambda: _every(WATCH_INTERVAL, workflows.release_settled))
    core.leader.run("workflow-stalls", lambda: report_stalls(store, core.inbox))


async def _every(seconds: float, *steps: Callable[[], Awaitable[None]]) -> None:
    while True:
        for step in steps:
            with suppress(RedisError):  # the bus reports that Redis is away
                await step()
        await asyncio.sleep(seconds)
