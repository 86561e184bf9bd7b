"""Reads an OpenAPI document from a file or URL, and follows its references.

A document is someone else's text. Its references may lead only to its own origin or, from a file, to its own folder
or the working folder.
"""

import gzip
import io
import zlib
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

from agent_reach.catalog.documents import MAX_BYTES, Document
from agent_reach.common.exact_json import Json, JsonObject, as_text
from agent_reach.common.params.shapes import follow_pointer

FETCH_TIMEOUT = 30
MAX_FILES = 2000


class UnresolvedError(ValueError):
    """A reference that leads nowhere."""


def members(value: Json) -> JsonObject:
    """Real documents leave out, or write null for, much that should be a map or a list."""
    return value if isinstance(value, dict) else {}


def items(value: Json) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: Json) -> str:
    return "" if value is None else as_text(value)


class Source:
    """Raises `ValueError` if the document cannot be read, or is not OpenAPI."""

    def __init__(self, location: str) -> None:
        self.is_remote = location.lower().startswith(("http://", "https://"))
        self.uri = location if self.is_remote else Path(location).absolute().as_uri()
        self.root = members(_fetch(location) if self.is_remote else _read_file(Path(location)))
        self._documents: dict[str, Json] = {"": self.root, self.uri: self.root}
        self.is_swagger = text(self.root.get("swagger")).startswith("2")
        if not (self.is_swagger or text(self.root.get("openapi")).startswith("3")):
            raise ValueError(f"{location} is not an OpenAPI document: it has no 'openapi: 3.x' or 'swagger: 2.0'.")

    def resolve(self, node: Json) -> JsonObject:
        """An object with its `$ref` followed. What stands beside a reference overrides its target."""
        resolved, seen = members(node), set()
        while isinstance(reference := resolved.get("$ref"), str):
            if reference in seen:
                raise UnresolvedError(f"{reference} refers to itself")
            seen.add(reference)
            resolved = members(self.target(reference)) | {k: v for k, v in resolved.items() if k != "$ref"}
        return resolved

    def target(self, reference: str) -> Json:
        location, _, pointer = reference.partition("#")
        value = self._document(urljoin(self.uri, location) if location else "")
        try:
            return follow_pointer(value, pointer)
        except LookupError:
            raise UnresolvedError(f"{reference} does not exist") from None

    def _document(self, uri: str) -> Json:
        if uri not in self._documents:
            try:
                self._documents[uri] = _rebased(self._read_neighbour(uri), uri)
            except ValueError as error:
                self._documents[uri] = UnresolvedError(str(error).rstrip("."))
        if isinstance(document := self._documents[uri], UnresolvedError):
            raise UnresolvedError(str(document))
        return document

    def _read_neighbour(self, uri: str) -> Json:
        here, there = urlsplit(self.uri), urlsplit(uri)
        if len(self._documents) > MAX_FILES:
            raise ValueError(f"the document refers to more than {MAX_FILES:,} files")
        if here[:2] != there[:2]:
            raise ValueError(f"{uri} is outside the document's origin")
        if self.is_remote:
            return _fetch(uri)
        path = Path(url2pathname(there.path)).resolve()
        if not any(map(path.is_relative_to, (Path(url2pathname(here.path)).parent.resolve(), Path.cwd()))):
            raise ValueError(f"{path} is outside the document's folder and the working folder")
        return _read_file(path)


def _rebased(value: Json, uri: str) -> Json:
    """Another file's content, with references that mean the same from anywhere."""
    if isinstance(value, list):
        return [_rebased(item, uri) for item in value]
    if not isinstance(value, dict):
        return value
    return {k: urljoin(uri, v) if k == "$ref" and isinstance(v, str) else _rebased(v, uri) for k, v in value.items()}


def _read_file(path: Path) -> Json:
    try:
        with path.open("rb") as file:
            return _parse(str(path), file.read(MAX_BYTES + 1))
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}.") from None


def _fetch(url: str) -> Json:
    import httpx

    name, data = url.partition("?")[0], bytearray()  # the query may hold a key
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=FETCH_TIMEOUT) as response:
            if not response.is_success:
                raise ValueError(f"{name} answered {response.status_code}. Save the document and import the file.")
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > MAX_BYTES:
                    break
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ValueError(f"{name} could not be fetched: {error}.") from None
    is_json = "json" in response.headers.get("content-type", "") and not name.endswith((".json", ".yaml", ".yml"))
    return _parse(f"{name} as .json" if is_json else name, bytes(data))


def _parse(name: str, data: bytes) -> Json:
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{name} cannot be decompressed: {error}.") from None
    return Document(name.removesuffix(".gz"), data).value
