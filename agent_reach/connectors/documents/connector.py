"""Compiles a search, and serves it from the library of folders, which is imported and opened in the background."""

import asyncio
import importlib
import sqlite3
from functools import partial
from typing import TYPE_CHECKING

from agent_reach.catalog.model import Capability
from agent_reach.common.background import Background
from agent_reach.common.exact_json import JsonObject, preview
from agent_reach.common.failure import Code, Failure, invalid_params
from agent_reach.connectors.base import Attempt, Connector, Send
from agent_reach.connectors.documents import results
from agent_reach.connectors.documents.results import Source
from agent_reach.connectors.documents.spec import MAX_LIMIT, DocumentsRequest, DocumentsSettings
from agent_reach.connectors.exchange import Exchange
from agent_reach.connectors.files.paths import Location, PathTemplate
from agent_reach.replies.reply import Reply
from agent_reach.runtime.offload import offload
from agent_reach.templates import ABSENT, Scope, Text, compile_value

if TYPE_CHECKING:
    from agent_reach.connectors.documents.folder import Folder
    from agent_reach.connectors.documents.library import Library

MAX_QUERY = 2000  # characters
_FEW_PROBLEMS = 100
_SMALLEST_PASSAGE = 80  # tokens; it bounds how many passages are worth fetching for a result


class DocumentsConnector(Connector[DocumentsSettings, DocumentsRequest]):
    Settings = DocumentsSettings
    Request = DocumentsRequest
    serves = frozenset({"query"})

    def __init__(self, name: str, settings: DocumentsSettings) -> None:
        super().__init__(name, settings)
        self._standing: set[Location] = set()
        self._library: Library | None = None
        self._opening = asyncio.Lock()
        self._background = Background()

    def prepare(self, capability: Capability, request: DocumentsRequest) -> Send:
        search, path = Text(request.search), PathTemplate(request.path, names_folder=True)
        if isinstance(request.limit, str) and not Text(request.limit).whole:
            raise ValueError('`limit` is a number, or one placeholder such as "{limit}".')
        limit, tokens = compile_value(request.limit), results.token_budget(capability.result)
        if (fence := _fixed_fence(request.path, path)) is not None:
            self._standing.add(fence)
        if self.host:
            self._background.spawn(self._index_ahead())

        async def send(attempt: Attempt) -> Reply:
            query, location = _query(search, attempt.scope), path.render(attempt.scope)
            count = _count(limit(attempt.scope))
            async with Exchange(self, attempt):
                library = await self._opened()
                try:
                    with library.searching(_fence_of(location)) as folder:
                        most = count or min(tokens // _SMALLEST_PASSAGE + 1, MAX_LIMIT)
                        passages, gaps = await self._search(folder, location, query, most, attempt.timeout)
                except sqlite3.Error as error:
                    self._background.spawn(self._reopen(library))
                    raise self.unreachable(f"its index cannot be read ({error})") from None
            return Reply(
                [*map(Source.record, passages), *gaps] if count else results.fitted(query, passages, gaps, tokens)
            )

        return send

    async def close(self) -> None:
        await self._background.close()
        if self._library:
            await self._library.close()

    async def _search(
        self, folder: "Folder", location: Location, query: str, count: int, timeout: float
    ) -> tuple[list[Source], list[JsonObject]]:
        inside = location.path.relative_to(location.fence)
        within = f"{inside}/" if inside.parts else ""
        found = await folder.search(query, 2 * count, timeout, within)  # of which some may be copies
        if folder.fault:
            raise self.unreachable(folder.fault)
        if not folder.is_scanned:
            raise self.unreachable("it is still listing its files")
        # An end user who has no folder has no documents, which is no mistake.
        if (folder.is_missing and _fence_of(location) in self._standing) or (
            within and not any(f"{path}/".startswith(within) for path in (*folder.files, *folder.unread))
        ):
            message = f"{self.name} has no documents in {preview(str(inside if within else folder.fence), 200)}."
            raise Failure(Code.UPSTREAM_ERROR, message, "Check the path before calling again.", reply=Reply({}, 404))
        problems = {path: why for path, why in folder.problems.items() if f"{path}/".startswith(within)}
        is_answered = any(hit.is_close for hit, _ in found)
        passages = results.distinct(Source(hit.file, hit.row, hit.row, passage) for hit, passage in found)
        gaps = partial(results.gap_records, query, problems, len(folder.unread), is_answered=is_answered)
        return passages[:count], await offload(gaps) if len(problems) > _FEW_PROBLEMS else gaps()

    async def _index_ahead(self) -> None:
        try:
            library = await self._opened()
        except Failure as failure:
            return self.notify(self.name, failure.message)
        for fence in self._standing:
            library.folder(fence)
        return None

    async def _reopen(self, broken: "Library") -> None:
        """Opening a store makes it again if it was deleted or damaged."""
        async with self._opening:
            if self._library is broken:
                self._library = None
                await broken.close()
        await self._index_ahead()

    async def _opened(self) -> "Library":
        async with self._opening:
            if self._library is None:
                assert self.host, "only a sidecar searches documents"
                module = await asyncio.to_thread(importlib.import_module, f"{__package__}.library")
                library: Library = module.Library(self.name, self.settings, self.host, self._standing, self.notify)
                try:
                    await library.open()
                except BaseException as error:
                    await library.close()
                    if isinstance(error, OSError | sqlite3.Error):
                        cause = getattr(error, "strerror", error)
                        raise self.unreachable(f"its index cannot be kept ({cause})") from None
                    raise
                self._library = library
            return self._library


def _fixed_fence(source: str, path: PathTemplate) -> Location | None:
    """The folder that every call of a capability searches in, if there is one."""
    placeholders = Text(source).placeholders
    if len(placeholders) > 1 or any(placeholder.reads_context for placeholder in placeholders):
        return None
    return _fence_of(path.render({}))


def _fence_of(location: Location) -> Location:
    return Location(location.fence, location.fence, location.home)


def _query(search: Text, scope: Scope) -> str:
    query = search.render(scope).strip()
    if not 0 < len(query) <= MAX_QUERY:
        raise invalid_params(f"The text to search for must have from 1 to {MAX_QUERY:,} characters.")
    return query


def _count(limit: object) -> int | None:
    if limit is ABSENT or limit is None:
        return None
    if type(limit) is not int or not 1 <= limit <= MAX_LIMIT:
        raise invalid_params(f"The number of passages must be a whole number from 1 to {MAX_LIMIT}.")
    return limit
