"""One version of the catalog, merged from its parts."""

import time
from collections.abc import Callable, Collection
from functools import cache, cached_property, partial

from agent_reach.catalog.model import SECTIONS, Catalog, Grant
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.problems import CatalogError, Place, Problem, suggest
from agent_reach.core.audit.secrets import CatalogSecrets
from agent_reach.core.policy.grants import GrantIndex, slice_for
from agent_reach.core.providers import senders_to
from agent_reach.validation.catalog import all_problems
from agent_reach.validation.entries import parse_entries
from agent_reach.validation.providers import PART_PREFIX, trimmed_parts
from control_plane.features.registry.store import Manifest


class Version:
    """Immutable. Raises `CatalogError` if two parts define one name."""

    def __init__(self, manifest: Manifest, parts: dict[str, JsonObject]) -> None:
        self.manifest = manifest
        self.number = manifest.number
        self.parts = parts
        self.document = _merge(parts)
        self._slices: dict[str, JsonObject] = {}
        self._indexes: dict[str, GrantIndex] = {}

    @cached_property
    def catalog(self) -> Catalog:
        """What this replica can read of the document, which is all of it unless a newer release wrote it."""
        return parse_entries(self.document)[0]

    @cached_property
    def faults(self) -> list[Problem]:
        """What validation finds in it, which is nothing unless a release with other checks stored it. It is slow."""
        return all_problems(self.document)

    def part_at(self, place: Place) -> str:
        """The name of the part that defines the entry at `place`. Empty if there is none."""
        holders = (name for name, part in self.parts.items() if place[1:] and place[1] in part.get(str(place[0]), ()))
        return next(holders, "")

    @cached_property
    def secrets(self) -> CatalogSecrets:
        return CatalogSecrets(self.document)

    @cached_property
    def agents_by_account(self) -> dict[str, str]:
        return {account: name for name, agent in self.catalog.agents.items() for account in agent.service_accounts}

    @cached_property
    def senders_to(self) -> Callable[[str], set[str]]:
        """The agents whose work can reach an agent, directly or through others."""
        return cache(partial(senders_to, self.catalog, self.grants))

    def with_parts(self, parts: dict[str, JsonObject], mounted: Collection[str], author: str, change: str) -> "Version":
        """The version after this one. A part with no entries is removed."""
        registering = bool(parts) and all(name.startswith(PART_PREFIX) for name in parts)
        if not registering:
            parts = parts | trimmed_parts(self.parts | parts)
        parts = {name: _filled(new) for name, new in parts.items() if not same_entries(new, self.parts.get(name, {}))}
        kept = {name: part for name, part in (self.parts | parts).items() if any(part.values())}
        digests = {
            # The text is digested, because the order of keys can matter in a request.
            name: exact_json.digest(exact_json.encode(part)) if name in parts else self.manifest.parts[name]
            for name, part in kept.items()
        }
        parent = self.manifest.parent if registering else self.number  # a rollback undoes an operator's change
        manifest = Manifest(self.number + 1, digests, parent, time.time(), author, change, tuple(sorted(mounted)))
        return Version(manifest, kept)

    @property
    def sliced_for(self) -> list[str]:
        return list(self._slices)

    def prepare(self, agents: Collection[str]) -> None:
        """Does ahead of time what takes long in a large catalog: reading it, and slicing it for `agents`."""
        for agent in self.catalog.agents.keys() & agents:
            self.slice_for(agent)

    def slice_for(self, agent: str) -> JsonObject:
        if agent not in self._slices:
            self._slices[agent] = slice_for(agent, self.catalog, self.document)
        return self._slices[agent]

    def grants(self, agent: str, capability: str) -> tuple[Grant, ...]:
        """The grants under which `agent` may call `capability`. Empty if it may not."""
        if agent not in self.catalog.agents or capability not in self.catalog.capabilities:
            return ()
        if agent not in self._indexes:
            self._indexes[agent] = GrantIndex(self.catalog.agents[agent])
        return self._indexes[agent].granting(capability, self.catalog)


def _filled(part: JsonObject) -> JsonObject:
    """Without empty sections, since an older replica refuses even an empty one that it does not know."""
    return {section: entries for section, entries in part.items() if entries != {}}


def same_entries(part: JsonObject, other: JsonObject) -> bool:
    """Empty sections do not count, since releases differ in which they write. The order of keys does."""

    def text(each: JsonObject) -> bytes:
        return exact_json.encode(dict(sorted(_filled(each).items())))

    return part is other or text(part) == text(other)


def _merge(parts: dict[str, Json]) -> JsonObject:
    document: JsonObject = {section: {} for section in SECTIONS}
    problems = []
    for part in parts.values():
        for section, entries in part.items():
            if section not in SECTIONS or not isinstance(entries, dict):
                problems.append(Problem((section,), f"Expected a section of entries. {suggest(section, SECTIONS)}"))
                continue
            for name in entries.keys() & document[section].keys():
                owners = " and ".join(repr(key) for key, other in parts.items() if name in other.get(section, ()))
                problems.append(Problem((section, name), f"The parts {owners} both define it. Rename one."))
            document[section] |= entries
    if problems:
        raise CatalogError(*problems)
    return document
