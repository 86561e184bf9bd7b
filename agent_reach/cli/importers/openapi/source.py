"""Reads an OpenAPI document from a file or URL, and follows its references.

A document is someone else's text. Its references may lead only to its own origin or, from a file, to its own folder
or the working folder.
"""

import contextlib
import gzip
import io
import re
import zlib
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

from agent_reach.catalog.documents import MAX_BYTES, Document
from agent_reach.cli.importers.openapi.other_formats import other_format
from agent_reach.common.exact_json import Json, JsonObject, as_text, preview
from agent_reach.common.params.shapes import follow_pointer, objects_in

FETCH_TIMEOUT = 30
MAX_FILES = 10_000
_MAX_HOPS = 8

_ROOT_KEYS = ("info", "servers", "security", "paths", "x-ms-paths", "components", "securityDefinitions")
_PROSE = ("info", "summary", "description")


class UnresolvedError(ValueError):
    """A reference that leads nowhere."""


def members(value: Json) -> JsonObject:
    """Real documents leave out, or write null for, much that should be a map or a list."""
    return value if isinstance(value, dict) else {}


def items(value: Json) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: Json) -> str:
    return "" if value is None else as_text(value)


def is_reference(value: Json) -> bool:
    return isinstance(value, dict) and isinstance(value.get("$ref"), str)


class Source:
    """Raises `ValueError` if the document cannot be read, or is not OpenAPI."""

    def __init__(self, location: str) -> None:
        self.is_remote = location.lower().startswith(("http://", "https://"))
        self.uri = location if self.is_remote else Path(location).absolute().as_uri()
        self.root = _root_of(location, *(_fetch(location) if self.is_remote else _read_file(Path(location))))
        self._documents: dict[str, Json] = {"": self.root, self.uri: self.root}
        self.is_swagger = "swagger" in self.root and not text(self.root.get("openapi")).startswith("3")
        self.root = self.expanded(self.root, *_ROOT_KEYS)

    def resolve(self, node: Json) -> JsonObject:
        """An object with its `$ref` followed. What stands beside a reference overrides its target."""
        if isinstance(resolved := self.followed(node), dict) or resolved is node:
            return members(resolved)
        raise UnresolvedError(f"{node['$ref']} is empty, or is not an object")

    def followed(self, node: Json) -> Json:
        """A value of any type, with its `$ref` followed."""
        seen = set()
        while is_reference(node):
            if (reference := node["$ref"]) in seen:
                raise UnresolvedError(f"{reference} refers to itself")
            seen.add(reference)
            target = self.target(reference)
            node = target | {k: v for k, v in node.items() if k != "$ref"} if isinstance(target, dict) else target
        return node

    def expanded(self, node: Json, *keys: str) -> JsonObject:
        """An object, with references followed under these keys. OpenAPI has none there, but bundlers take them."""
        resolved = self.resolve(node)
        for key in keys:
            if is_reference(resolved.get(key)):
                with contextlib.suppress(*([UnresolvedError] if key in _PROSE else [])):
                    if (target := self.followed(resolved[key])) is None:
                        raise UnresolvedError(f"{resolved[key]['$ref']} is empty")
                    resolved = resolved | {key: target}
        return resolved

    def target(self, reference: str, depth: int = 0) -> Json:
        if named := self._named(reference):
            return named
        location, _, pointer = reference.partition("#")
        value = self._document(urljoin(self.uri, location) if location else "")
        if pointer and not pointer.startswith("/"):
            anchored = (each for each in objects_in(value) if pointer == each.get("$anchor"))
            if found := next(anchored, None):
                return found
            pointer = f"/{pointer}"
        for key in pointer.split("/")[1:]:
            # A pointer may pass through a map that is itself in another file.
            while is_reference(value) and key not in value and depth < _MAX_HOPS:
                value = self.target(value["$ref"], depth := depth + 1)
            try:
                value = follow_pointer(value, f"/{key}")
            except LookupError:
                raise UnresolvedError(f"{reference} does not exist") from None
        return value

    def _named(self, reference: str) -> JsonObject | None:
        """The schema among the document's own whose `$id` this is."""
        if reference.startswith("#"):
            return None
        schemas = members(members(self.root.get("components")).get("schemas")).values()
        return next((each for each in schemas if members(each).get("$id") == reference), None)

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
            return _parse(*_fetch(uri))
        path = Path(url2pathname(there.path)).resolve()
        if not any(map(path.is_relative_to, (Path(url2pathname(here.path)).parent.resolve(), Path.cwd()))):
            raise ValueError(f"{path} is outside the document's folder and the working folder")
        return _parse(*_read_file(path))


def _rebased(value: Json, uri: str) -> Json:
    """Another file's content, with references that mean the same from anywhere."""
    if isinstance(value, list):
        return [_rebased(item, uri) for item in value]
    if not isinstance(value, dict):
        return value
    rebased = {k: urljoin(uri, v) if k == "$ref" and isinstance(v, str) else _rebased(v, uri) for k, v in value.items()}
    if "propertyName" in value and (mapping := members(value.get("mapping"))):  # a discriminator's
        rebased["mapping"] = {k: urljoin(uri, text(v)) if is_location(text(v)) else v for k, v in mapping.items()}
    return rebased


def is_location(target: str) -> bool:
    """Whether a discriminator's target is a reference, and not a schema's name."""
    return "#" in target or "/" in target or target.endswith((".json", ".yaml", ".yml"))


def _root_of(location: str, name: str, data: bytes) -> JsonObject:
    location = location.partition("?")[0]
    try:
        root = members(_parse(name, data))
    except ValueError:
        if re.search(rb"""["']?(openapi|swagger)["']?\s*:\s*["']?[23]""", data) or not other_format(data):
            raise
        root = {}
    if text(root.get("swagger")).startswith("2") or text(root.get("openapi")).startswith("3"):
        return root
    if version := root.get("openapi") or root.get("swagger"):
        raise ValueError(f"{location} is of version {preview(version)}, and only 2.0 and 3.x can be imported.")
    otherwise = "is not an OpenAPI document: it has no 'openapi: 3.x' or 'swagger: 2.0'."
    raise ValueError(f"{location} {other_format(data) or otherwise}")


def _read_file(path: Path) -> tuple[str, bytes]:
    try:
        with path.open("rb") as file:
            return _unpacked(str(path), file.read(MAX_BYTES + 1))
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}.") from None


def _fetch(url: str) -> tuple[str, bytes]:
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
    return _unpacked(f"{name} as .json" if is_json else name, bytes(data))


def _unpacked(name: str, data: bytes) -> tuple[str, bytes]:
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{name} cannot be decompressed: {error}.") from None
    return name.removesuffix(".gz"), data


def _parse(name: str, data: bytes) -> Json:
    return Document(name, data).value
