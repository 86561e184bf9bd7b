"""The current catalog, and the only ways to change it.

A change is validated as a whole, on top of the stored head, and committed only if that is still the head. Nothing that
goes wrong with Redis replaces the current version with an earlier or empty one: a replica writes back what it holds.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from redis.asyncio import Redis

from agent_reach.catalog.differences import Difference, differences
from agent_reach.catalog.origins import Origins
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.problems import CatalogError, Problem, mistake
from agent_reach.runtime.offload import in_background
from control_plane.features.registry import faults
from control_plane.features.registry.store import VERSIONS_KEPT, CatalogStore, Manifest
from control_plane.features.registry.triage import Parts, refused_parts
from control_plane.features.registry.version import Version, same_entries
from control_plane.state.bus import Bus
from control_plane.state.mirror import Mirror

DEFAULT_PART = "default"
_TOPIC = "catalog"


@dataclass(frozen=True)
class Change:
    number: int  # of the version that is current afterwards
    differences: list[Difference]
    proposed: Version


class Registry:
    """A change that raises `CatalogError` has stored nothing."""

    def __init__(self, redis: Redis, bus: Bus) -> None:
        self.current = Version(Manifest(), {})
        self.follows_files = False  # whether mounted parts are kept up to date, and so closed to other changes
        self.listeners: list[Callable[[], None]] = []  # called once `current` has changed
        self.advisers: list[Callable[[Version], list[str]]] = []  # features' warnings about a proposed version
        self.on_restored: list[Callable[[int], Awaitable[None]]] = []  # given the version that Redis had lost
        self.store = CatalogStore(redis)
        self.refusals = Mirror(redis, bus, "reach:{catalog}:refused", str)  # why each mounted part is refused
        self._bus = bus
        self._committed = self.current  # the last version that this replica made, with what validation worked out
        self._refreshing = asyncio.Lock()
        bus.follow(_TOPIC, self.refresh)

    @property
    def refused_parts(self) -> dict[str, str]:
        """Why each mounted part is not running as its files say."""
        return self.refusals.values if self.follows_files else {}

    async def faults(self) -> list[str]:
        """The mistakes in the current version, for an operator."""
        return await in_background(faults.described, self.current)

    async def refresh(self) -> None:
        async with self._refreshing:
            manifest, base = await self.store.head()
            if manifest.number < self.current.number:
                if await self._commit(base, self.current, self.current.parts):
                    for report in self.on_restored:
                        await report(self.current.number)
            elif manifest != self.current.manifest:
                version = await self._load(manifest)
                await in_background(version.prepare, self.current.sliced_for)
                self.current = version
                for listener in self.listeners:
                    listener()

    async def apply(
        self, part: str, document: JsonObject, author: str, *, based_on: int = 0, dry_run: bool = False
    ) -> Change:
        """Replaces one part, unless it has changed since the version `based_on`. An empty document removes it."""

        async def next_version(before: Version) -> Version:
            if self.follows_files and part in before.manifest.mounted:
                raise mistake(f"The part {part} comes from the control plane's files. Change those, or use --part.")
            if based_on:
                check_base(part, based_on, await self.store.history())
            check_capability_versions(before.document, document)
            mounted = set(before.manifest.mounted) - {part}
            return before.with_parts({part: document}, mounted, author, f"applied {part}")

        return await self._change(next_version, dry_run)

    async def keep_origins(self, part: str, document: JsonObject, origins: Origins) -> None:
        """Notes where a part's settings were written, if `document` is what is in force."""
        await self.refresh()
        version = self.current
        if part in version.parts and await in_background(same_entries, document, version.parts[part]):
            await self.store.keep_origins(version.manifest.parts[part], origins)

    async def apply_mounted(self, parts: Parts, keep: Collection[str]) -> dict[str, Sequence[Problem]]:
        """Replaces all mounted parts but those to `keep`, and those that it refuses, whose problems it returns.

        Files may go back to an earlier state, as they do in a Helm rollback.
        """
        refused: dict[str, Sequence[Problem]] = {}
        earlier: list[Version] = []

        def changes_to(before: Version) -> Parts:
            removed: Parts = {name: {} for name in before.manifest.mounted if name not in keep}
            return {**removed, **parts}

        async def with_all(before: Version) -> Version:
            return _with_mounted(before, changes_to(before))

        async def with_sound(before: Version) -> Version:
            changes = changes_to(before)
            refused.clear()
            refused.update(await in_background(_refused, before, changes, earlier))
            return _with_mounted(before, {name: part for name, part in changes.items() if name not in refused})

        with suppress(CatalogError):  # usually all are sound, and one validation shows it
            await self._change(with_all, dry_run=False)
            return {}
        earlier += await self._versions_that_mounted(parts)
        await self._change(with_sound, dry_run=False, restored=earlier)
        return refused

    async def _versions_that_mounted(self, parts: Parts) -> list[Version]:
        """For each part whose files have gone back to an earlier state, the last version that had it so."""
        found, history = [], await self.store.history()
        for name, part in parts.items():
            if not await in_background(same_entries, part, self.current.parts.get(name, {})):
                for digest, kept in {kept.parts[name]: kept for kept in history[::-1] if name in kept.mounted}.items():
                    if await in_background(same_entries, part, await self.store.part(digest)):
                        found.append(await self._load(kept))
        return found

    async def rollback(self, number: int, author: str, *, dry_run: bool = False) -> Change:
        """Restores a version. Zero is the one before the current, so rolling back again goes further back."""
        restored: list[Version] = []

        async def next_version(before: Version) -> Version:
            head = before.manifest
            wanted = number or head.parent
            target = next((kept for kept in await self.store.history() if kept.number == wanted), None)
            if target is None:
                raise mistake(
                    f"There is no version {wanted}. The last {VERSIONS_KEPT} are kept: see `reach versions`."
                    if wanted
                    else "There is no earlier version to go back to."
                )
            restored[:] = [await self._load(target)]
            parts, mounted = target.parts, head.mounted if self.follows_files else ()
            if self.follows_files:
                applied = {name: digest for name, digest in parts.items() if name not in target.mounted}
                parts = applied | {name: head.parts[name] for name in mounted}
            change = f"restored {wanted}"
            return await self._load(
                Manifest(head.number + 1, parts, target.parent, time.time(), author, change, mounted)
            )

        return await self._change(next_version, dry_run, restored)

    async def _change(
        self, next_version: Callable[[Version], Awaitable[Version]], dry_run: bool, restored: Sequence[Version] = ()
    ) -> Change:
        """`restored` has the earlier versions whose parts the change brings back, with any faults that they had."""
        while True:
            await self.refresh()  # so that nothing is built on a head that Redis has fallen back to
            head, base = await self.store.head()
            before = await self._load(head)
            after = await next_version(before)
            if (after.manifest.parts, after.manifest.mounted) == (head.parts, head.mounted):
                return Change(before.number, [], before)
            changes = await in_background(_validated_differences, before, after, restored)
            if dry_run:
                return Change(before.number, changes, after)
            new = [name for name, digest in after.manifest.parts.items() if digest != head.parts.get(name)]
            if await self._commit(base, after, new):
                self._committed = after
                await self._bus.signal(_TOPIC)
                return Change(after.number, changes, after)

    async def _commit(self, base: bytes, version: Version, new_parts: Collection[str]) -> bool:
        documents = {version.manifest.parts[name]: exact_json.encode(version.parts[name]) for name in new_parts}
        return await self.store.commit(base, version.manifest, documents)

    async def _load(self, manifest: Manifest) -> Version:
        for version in (self.current, self._committed):
            if version.manifest == manifest:
                return version
        held = {digest: self.current.parts[name] for name, digest in self.current.manifest.parts.items()}
        parts = {name: held.get(digest) or await self.store.part(digest) for name, digest in manifest.parts.items()}
        return Version(manifest, parts)


def _with_mounted(before: Version, changes: Parts) -> Version:
    mounted = {*before.manifest.mounted, *changes} - {name for name, part in changes.items() if not part}
    return before.with_parts(dict(changes), mounted, "--parts", "followed the mounted files")


def _refused(before: Version, files: Parts, restored: Sequence[Version]) -> dict[str, list[Problem]]:
    def check(changes: Parts) -> list[Problem]:
        try:
            faults.check(_with_mounted(before, changes), [before, *restored])
        except CatalogError as error:
            return list(error.problems)
        return []

    def is_running(name: str) -> bool:
        return name in before.manifest.mounted and same_entries(files[name], before.parts[name])

    return refused_parts({name: part for name, part in files.items() if not is_running(name)}, before.parts, check)


def _validated_differences(before: Version, after: Version, restored: Sequence[Version]) -> list[Difference]:
    faults.check(after, [before, *restored])
    return list(differences(before.document, after.document))


def check_base(part: str, based_on: int, history: list[Manifest]) -> None:
    """Changes to other parts do not count, so that teams need not wait for each other."""
    base = next((kept for kept in history if kept.number == based_on), None)
    if base is None:
        raise mistake(f"Version {based_on} is not among those kept. `reach versions` lists them.")
    if base.parts.get(part) != history[0].parts.get(part):
        raise mistake(
            f"The part {part} has changed since version {based_on}. "
            f"Compare with --dry-run, and apply with --base-version {history[0].number}."
        )


def check_capability_versions(current: JsonObject, part: JsonObject) -> None:
    proposed, problems = part.get("capabilities"), []
    for name, entry in proposed.items() if isinstance(proposed, dict) else ():
        running = _version(current["capabilities"].get(name))
        if _version(entry) < running:
            message = (
                f"Version {running} is running, so this file is stale. Update it, or use `reach rollback-catalog`."
            )
            problems.append(Problem(("capabilities", name, "version"), message))
    if problems:
        raise CatalogError(*problems)


def _version(entry: Json) -> int:
    """An entry that is malformed counts as unversioned here, and is refused by validation."""
    version = entry.get("version") if isinstance(entry, dict) else None
    return version if isinstance(version, int) else 1
