"""Wires what keeps the control plane itself running, and what operators watch it with."""

import os
from contextlib import suppress

from redis.exceptions import RedisError

from agent_reach.runtime.telemetry import start_telemetry
from agent_reach.v1 import console_pb2, fleet_pb2, inbox_pb2, tokens_pb2
from control_plane.app.core import Core
from control_plane.features.access.service_accounts import ApiServer, ServiceAccounts
from control_plane.features.access.tokens import TokenService
from control_plane.features.console.sessions import ConsoleService, Sessions
from control_plane.features.fleet.service import FleetService
from control_plane.features.inbox.inbox import InboxService
from control_plane.features.inbox.webhook import Webhook
from control_plane.features.memory import alarms as memory_alarms
from control_plane.features.memory.shares import Demand
from control_plane.features.metrics import catalog_gauges, inbox_gauges, memory_gauges, storage_gauges
from control_plane.features.migration import Migration
from control_plane.features.queues.queues import demand_of
from control_plane.features.setup import monitor as setup
from control_plane.features.setup.audit_lock import AuditLock


async def install_setup_checks(core: Core) -> None:
    settings = core.settings
    audit_lock = AuditLock(core.redis, settings.audit_url, settings.state_dir)
    monitor = setup.SetupMonitor(
        core.redis, core.replicas, audit_lock, settings.redis_replicas, settings.accept_risk or []
    )
    await monitor.check_at_start(settings.redis)
    core.alarms.watch(setup.NOTICE_KIND, monitor.alarms)
    core.fleet.status_notes.append(monitor.notes)
    core.bus.follow("setup", monitor.require_primary)
    core.background.repeat(monitor.look_at_redis)
    core.background.repeat(monitor.look_at_audit)


async def install_migration(core: Core) -> None:
    await Migration(core.redis, core.vault, core.roster.presence).start(core.background)


async def install_tokens(core: Core) -> None:
    settings, authenticator = core.settings, core.authenticator
    core.services.add(tokens_pb2, "Tokens", TokenService(authenticator, core.registry))
    authenticator.revocations.listeners.append(core.fleet.beat)  # a stream's token is checked at each push
    if settings.kubernetes_audience:
        server = ApiServer(settings.kubernetes_api, settings.kubernetes_credentials, settings.kubernetes_audience)
        accounts = ServiceAccounts(server, core.registry, core.redis, authenticator.revocations, core.fleet.beat)
        authenticator.accounts = accounts
        core.cleanup.push_async_callback(accounts.http.aclose)
        core.background.repeat(lambda: accounts.review_again(after=settings.kubernetes_recheck.seconds))


async def install_fleet(core: Core) -> None:
    core.background.repeat(core.roster.publish)
    core.cleanup.push_async_callback(core.roster.withdraw)
    core.services.add(fleet_pb2, "Fleet", FleetService(core.fleet, core.roster, core.registry, core.inbox, core.bus))


async def install_inbox(core: Core) -> None:
    core.services.add(inbox_pb2, "Inbox", InboxService(core.inbox))
    core.background.repeat(core.alarms.keep_posted)
    core.fleet.status_problems.append(lambda: core.alarms.messages(failures=True))
    core.fleet.status_notes.append(lambda: core.alarms.messages(failures=False))
    if url := core.settings.inbox_webhook.strip():
        webhook = Webhook(core.inbox, url, os.environ.get("REACH_INBOX_WEBHOOK_SECRET", "").strip())
        core.inbox.has_webhook = True
        core.leader.run("inbox-webhook", webhook.run)


async def install_metrics(core: Core) -> None:
    telemetry = start_telemetry("reach-control-plane", core.cleanup)
    if telemetry.meter:
        catalog_gauges(telemetry, core.registry, core.fleet)
        storage_gauges(telemetry, core.bus, core.replicas, core.audit)
        memory_gauges(telemetry, core.memory, core.registry)
        inbox_gauges(telemetry, core.inbox, core.background)


async def install_memory(core: Core) -> None:
    memory = core.memory

    def demand() -> Demand:
        return demand_of(core.registry.current)

    async def flush() -> None:
        with suppress(RedisError):
            await memory.flush()

    await core.registry.refresh()
    with suppress(RedisError):  # the bus reports that Redis is away
        await memory.update(demand())
    core.registry.listeners.append(memory.burst.set)
    core.background.repeat(lambda: memory.update_when_due(demand))
    core.cleanup.push_async_callback(flush)
    core.alarms.watch(memory_alarms.NOTICE_KIND, lambda: memory_alarms.alarms_of(memory.shares))


async def install_console(core: Core) -> None:
    sessions, url = Sessions(core.redis, core.master_key, core.authenticator), ""
    if address := core.settings.console_listen:
        from agent_reach.runtime.web import serving_http
        from control_plane.features.console.app import console_app
        from control_plane.features.console.view.visit import Backend

        certificate = core.settings.certificate_for(address)
        url = f"{'https' if certificate else 'http'}://{address}"
        backend = Backend(core.services, core.authenticator, core.registry, core.resolver.coverage, core.redis)
        app = console_app(backend, sessions)
        await core.cleanup.enter_async_context(serving_http("the console", app, address, certificate))
    core.services.add(console_pb2, "Console", ConsoleService(sessions, url))
