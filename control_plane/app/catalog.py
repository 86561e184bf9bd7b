"""Wires the catalog, and what is pushed beside it: pauses, credentials, issuers' keys, health and Resolve's state."""

from functools import partial

import msgspec

from agent_reach.core.policy.end_users import TRUST_TOPIC
from agent_reach.core.search.answers import TOPIC as RESOLVE_TOPIC
from agent_reach.runtime.embedding.loading import NO_MODEL
from agent_reach.v1 import credentials_pb2, fleet_pb2, registry_pb2, resolve_pb2, users_pb2
from control_plane.app.core import Core
from control_plane.features.health.conditions import ConditionService
from control_plane.features.health.probes import Health
from control_plane.features.health.trials import Trials
from control_plane.features.registry import mounted
from control_plane.features.registry.pauses import PauseService
from control_plane.features.registry.service import RegistryService, apply_files, report_restored, snapshot_for
from control_plane.features.resolve.reranker import Reranker
from control_plane.features.resolve.service import CareService, RankingService, status_of
from control_plane.features.users.service import UsersService
from control_plane.features.vault import delivery
from control_plane.features.vault.service import CredentialService


async def install_pauses(core: Core) -> None:
    service = PauseService(core.pauses, core.registry, core.inbox.decisions)
    core.fleet.add_topic("pauses", service.render, core.pauses, core.registry)
    core.fleet.status_notes.append(service.notes)
    core.services.add(registry_pb2, "Pauses", service)


async def install_credentials(core: Core) -> None:
    deliveries = core.deliveries
    core.cleanup.push_async_callback(core.vault.close)
    core.fleet.add_topic(delivery.TOPIC, deliveries.render)
    core.fleet.status_notes.append(lambda: deliveries.problems(core.registry.current))
    core.registry.advisers.append(lambda version: deliveries.problems(version, lasting_only=True))
    core.registry.listeners.append(deliveries.catalog_changed)
    for store in core.vault.stores:
        store.listeners.append(deliveries.look)
    core.background.repeat(deliveries.watch_sources)
    core.background.repeat(deliveries.watch_tokens)
    service = CredentialService(core.vault, core.registry, deliveries, Trials(core.redis, core.vault).run)
    core.services.add(credentials_pb2, "Credentials", service)


async def install_users(core: Core) -> None:
    issuers, registry = core.issuers, core.registry
    registry.listeners.append(lambda: issuers.follow(registry.current.catalog.identity_providers))
    core.fleet.add_topic(TRUST_TOPIC, core.users.render, issuers)
    core.fleet.status_problems.append(issuers.problems)
    core.background.repeat(issuers.keep_fresh)
    core.cleanup.push_async_callback(issuers.close)
    core.services.add(users_pb2, "Users", UsersService(core.users))


async def install_health(core: Core) -> None:
    health = Health(core.redis, core.bus, core.registry, core.vault, core.inbox)
    core.fleet.add_topic("health", health.outages_for, health.outages, core.registry)
    core.fleet.status_notes.append(health.notes)
    core.leader.run("health", health.keep_probing)
    conditions = ConditionService(core.registry, core.pauses, health, core.vault, core.roster, core.audit)
    core.services.add(fleet_pb2, "Conditions", conditions)
    core.resolver.troubles_of = conditions.troubles_of


async def install_registry(core: Core) -> None:
    registry = core.registry
    core.fleet.add_topic("snapshot", partial(snapshot_for, registry), registry)
    registry.on_restored.append(partial(report_restored, core.inbox))
    core.services.add(registry_pb2, "Registry", RegistryService(registry))
    if core.settings.catalog:
        await apply_files(registry, core.settings.catalog, core.settings.vars)


async def install_mounted_parts(core: Core) -> None:
    if folder := core.settings.parts:
        parts = mounted.MountedParts(core.registry, folder, core.settings.vars)
        core.registry.follows_files = True
        core.alarms.watch(mounted.NOTICE_KIND, parts.alarms)
        # One replica reads them, because Kubernetes updates each pod's copy of a ConfigMap in its own time.
        core.leader.run("mounted-parts", parts.follow)


async def install_resolve(core: Core) -> None:
    settings, registry, resolver = core.settings, core.registry, core.resolver
    if bool(settings.rerank_url) != bool(settings.rerank_model):
        raise ValueError("Give --rerank-url and --rerank-model together.")
    reranker = Reranker(settings.rerank_url, settings.rerank_model) if settings.rerank_url else None
    core.services.add(resolve_pb2, "Ranking", RankingService(registry, resolver, reranker, core.memory))
    core.services.add(resolve_pb2, "CatalogCare", CareService(registry, resolver))
    core.cleanup.push_async_callback(resolver.model.close)
    if reranker:
        core.cleanup.push_async_callback(reranker.close)

    def render(agent: str) -> bytes:
        return msgspec.json.encode(resolver.state(agent), order="deterministic")

    sources = (registry, resolver.vectors.progress, resolver.examples.revisions, resolver.usage)
    core.fleet.add_topic(RESOLVE_TOPIC, render, *sources)
    core.fleet.status_notes.append(lambda: status_of(resolver, registry.current.number))
    core.audit.listeners.append(resolver.usage.note)
    core.background.repeat(resolver.usage.keep_up)
    core.leader.run("sweep-lessons", resolver.examples.sweep)

    async def embed_catalog() -> None:
        await resolver.model.load(partial(core.fleet.changed, RESOLVE_TOPIC))
        if embedder := resolver.model.embedder:
            core.leader.run(f"embed:{embedder.model}", lambda: resolver.vectors.keep_embedded(embedder))

    if settings.embedding_model != NO_MODEL:
        core.background.spawn(embed_catalog())
