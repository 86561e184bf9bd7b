"""Catalog parts that come from files, such as mounted ConfigMaps, and follow them.

A part whose files have a mistake stays as it is running, and holds up no other part.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from redis.exceptions import RedisError

from agent_reach.common.problems import CatalogError, Problem
from agent_reach.validation.entries import NAME
from agent_reach.validation.files import CatalogFiles
from control_plane.features.inbox.alarms import Alarm
from control_plane.features.inbox.inbox import MAX_MESSAGE_LENGTH
from control_plane.features.registry.registry import Registry

INTERVAL = 1.0
NOTICE_KIND = "catalog"

log = logging.getLogger(__name__)


class MountedParts:
    """Each folder in `folder` is a part."""

    def __init__(self, registry: Registry, folder: Path, variables: Path | None) -> None:
        if not folder.is_dir():
            raise ValueError(f"--parts names {folder}, which is not a folder.")
        self._registry, self._folder, self._variables = registry, folder, variables

    def alarms(self) -> list[Alarm]:
        return [Alarm(NOTICE_KIND, *refusal) for refusal in self._registry.refused_parts.items()]

    async def follow(self) -> None:
        seen: object = None
        applied: object = None
        while True:
            earlier, seen = seen, (await asyncio.to_thread(self._stamps), self._registry.current.number)
            if seen != applied and earlier in (None, seen):  # so that a file is not read while it is being written
                with suppress(RedisError):  # the bus reports that Redis is away
                    await self._report(await self._apply())
                    applied = seen
            await asyncio.sleep(INTERVAL)

    def _stamps(self) -> list[tuple[Path, int, int]]:
        paths = [*self._folder.rglob("*"), *filter(None, [self._variables])]
        return sorted((path, (stat := path.stat()).st_mtime_ns, stat.st_size) for path in paths if path.exists())

    async def _apply(self) -> dict[str, Sequence[Problem]]:
        """The problems of each part that is refused."""
        files, unreadable = await asyncio.to_thread(self._read)
        documents = {name: part.document for name, part in files.items()}
        invalid = await self._registry.apply_mounted(documents, keep=unreadable.keys())
        for name in files.keys() - invalid.keys():
            await self._registry.keep_origins(name, documents[name], await asyncio.to_thread(files[name].origins))
        for name, problems in invalid.items():
            # A change can break an entry of another part. A name in two parts is placed in the one that is refused.
            for part in sorted(files, key=name.__eq__):
                problems = files[part].located(problems).problems
            invalid[name] = problems
        return {**unreadable, **invalid}

    def _read(self) -> tuple[dict[str, CatalogFiles], dict[str, Sequence[Problem]]]:
        files: dict[str, CatalogFiles] = {}
        unreadable: dict[str, Sequence[Problem]] = {}
        try:
            paths = [path for path in sorted(self._folder.iterdir()) if not path.name.startswith(".")]
        except OSError as error:
            problem = Problem((), f"{error.strerror}.", str(self._folder))
            return {}, dict.fromkeys(self._registry.current.manifest.mounted, (problem,))
        for path in paths:
            try:
                if not (path.is_dir() and NAME.fullmatch(path.name)):
                    raise CatalogError(Problem((), "Expected a folder, named for the part that it holds.", str(path)))
                files[path.name] = CatalogFiles(path, variables=self._variables)
            except CatalogError as error:
                unreadable[path.name] = error.problems
        return files, unreadable

    async def _report(self, refused: dict[str, Sequence[Problem]]) -> None:
        """Stores why each part is refused in Redis, so that every replica raises the alarm."""
        record = self._registry.refusals
        for name, problems in refused.items():
            message = (
                f"The mounted part {name} is refused. What it last applied stays in force, with any grant that its "
                f"files have withdrawn since. {' '.join(map(str, problems))}"
            )[:MAX_MESSAGE_LENGTH]
            if record.values.get(name) != message:
                log.error("%s", message)
                await record.put(name, message)
        if corrected := record.values.keys() - refused.keys():
            await record.remove(*corrected)
