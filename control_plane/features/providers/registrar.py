"""Keeps each provider's part of the catalog in step with its live instances.

A registration adds or replaces its own entries, and drops those that no live instance serves.
"""

import asyncio

from agent_reach.catalog.documents import MAX_DEPTH
from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.problems import mistake
from agent_reach.validation.providers import PART_PREFIX, entries_of, part_of
from control_plane.features.providers.directory import Directory
from control_plane.features.providers.sessions import Session
from control_plane.features.registry.registry import Registry

MAX_REGISTRATION_BYTES = 2**20


class Registrar:
    def __init__(self, registry: Registry, directory: Directory) -> None:
        self._registry, self._directory = registry, directory
        self._registering = asyncio.Lock()
        self._digests: dict[str, dict[str, str]] = {}  # the digests of the catalog's entries, by agent
        registry.listeners.append(self._digests.clear)

    async def read(self, agent: str, text: str) -> JsonObject:
        """The entries that a registration asks for. Raises `ValueError`."""
        if len(text) > MAX_REGISTRATION_BYTES or exact_json.deeper_than(declared := exact_json.loads(text), MAX_DEPTH):
            raise mistake(f"A registration is at most {MAX_REGISTRATION_BYTES:,} characters, {MAX_DEPTH} deep.")
        await self._registry.refresh()
        entry = self._registry.current.catalog.agents.get(agent)
        provides = entry.provides if entry else ()
        return await asyncio.to_thread(entries_of, agent, provides, declared, self._entries(agent))

    async def register(self, agent: str, entries: JsonObject) -> None:
        """Applies the entries to the agent's part of the catalog. Raises `CatalogError`."""
        async with self._registering:
            served = {name for instance in self._directory.instances_of(agent) for name in instance.digests}
            kept = {name: entry for name, entry in self._entries(agent).items() if name in served}
            await self._registry.apply(PART_PREFIX + agent, part_of(agent, kept | entries), f"agent {agent}")

    def is_behind(self, session: Session) -> bool:
        """Whether the catalog lacks one of the session's capabilities, or defines it as no live instance does."""
        agent = session.agent
        if agent not in self._digests:
            self._digests[agent] = digests_of(self._entries(agent))
        current, others = self._digests[agent], self._directory.instances_of(agent)
        return not all(
            name in current and (current[name] == own or any(i.digests.get(name) == current[name] for i in others))
            for name, own in session.digests.items()
        )

    def _entries(self, agent: str) -> JsonObject:
        entries: JsonObject = self._registry.current.parts.get(PART_PREFIX + agent, {}).get("capabilities", {})
        return entries


def digests_of(entries: JsonObject) -> dict[str, str]:
    return {name: exact_json.digest(entry) for name, entry in entries.items()}
