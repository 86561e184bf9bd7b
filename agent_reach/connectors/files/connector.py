"""The files connector: it runs each read, listing or search in a thread."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import Spec
from agent_reach.common.exact_json import Json, as_text, encode, preview
from agent_reach.common.failure import Code, Failure, invalid_params
from agent_reach.connectors.base import Attempt, Connector, Send
from agent_reach.connectors.exchange import Exchange
from agent_reach.connectors.files.paths import Location, PathTemplate
from agent_reach.connectors.files.reader import FilesSettings, Reader
from agent_reach.core.limits import footprint
from agent_reach.replies.reply import Reply
from agent_reach.runtime.memory import reserve_to_decode
from agent_reach.templates import ABSENT, Scope, Text, compile_value

Operation: TypeAlias = Callable[[Reader, Location, Scope], Json]

_THREADS = 4


class Search(Spec):
    text: str
    """The literal text to find. Case is ignored."""
    path: str = ""
    """The folder to search."""
    glob: str = "*"
    """The names of the files to search, such as `"*.md"`."""


class FilesRequest(Spec):
    read: str | None = None
    """The path of a file to read. The result is its text."""
    list: str | None = None
    """The path of one folder to list. The result is `[{path, type, size, modified}]`."""
    search: Search | None = None
    """Searches files for text. The result is `{matches: [{path, line, text}], has_more}`."""

    def __post_init__(self) -> None:
        self.exactly_one_of(*self.__struct_fields__)


class FilesConnector(Connector[FilesSettings, FilesRequest]):
    Settings = FilesSettings
    Request = FilesRequest
    serves = frozenset({"query"})

    def __init__(self, name: str, settings: FilesSettings) -> None:
        super().__init__(name, settings)
        self._threads = ThreadPoolExecutor(_THREADS, "files")
        self._turns = asyncio.Semaphore(_THREADS)  # held until a result has memory, so results do not pile up

    def prepare(self, capability: Capability, request: FilesRequest) -> Send:
        path, operation = _operation(request)
        template = PathTemplate(path, names_folder=request.read is None)

        async def send(attempt: Attempt) -> Reply:
            location, abandoned = template.render(attempt.scope), threading.Event()
            try:
                async with Exchange(self, attempt), self._turns:
                    reply = await asyncio.wrap_future(
                        self._threads.submit(self._serve, operation, location, attempt.scope, abandoned)
                    )
                    await reserve_to_decode(
                        encode(reply.body), footprint.of_text if request.read else footprint.of_json
                    )
                    return reply
            finally:
                abandoned.set()

        return send

    def _serve(self, operation: Operation, location: Location, scope: Scope, abandoned: threading.Event) -> Reply:
        try:
            reader = Reader(self.settings, abandoned)
        except OSError as error:
            raise self.unreachable(f"its root cannot be opened ({error.strerror})") from None
        try:
            return Reply(operation(reader, location, scope))
        except OSError as error:
            message = f"{self.name} cannot open {preview(str(location), 200)}: {error.strerror}."
            reply = Reply({"message": error.strerror}, 404 if isinstance(error, FileNotFoundError) else 400)
            raise Failure(Code.UPSTREAM_ERROR, message, "Check the path before calling again.", reply=reply) from None

    async def close(self) -> None:
        self._threads.shutdown(wait=False)


def _operation(request: FilesRequest) -> tuple[str, Operation]:
    if request.read is not None:
        return request.read, lambda reader, location, scope: reader.read(location)
    if request.search is None:
        return request.list or "", lambda reader, location, scope: reader.list_folder(location)
    text, glob = Text(request.search.text), compile_value(request.search.glob)

    def search(reader: Reader, location: Location, scope: Scope) -> Json:
        wanted, pattern = text.render(scope), glob(scope)
        if not wanted or "\n" in wanted:
            raise invalid_params("The text to search for must be one line, and not empty.")
        return reader.search(location, wanted, "*" if pattern in (ABSENT, None, "") else as_text(pattern))

    return request.search.path, search
