"""Reads YAML or JSON into plain, exact JSON values, and remembers the line of each.

Scalars follow YAML 1.2, so `no`, `on`, `007`, `12:30` and `2024-01-01` stay the text that was typed. Keys are text.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import yaml

from agent_reach.common.exact_json import Json, JsonObject, deeper_than, encode
from agent_reach.common.problems import CatalogError, Place, Problem

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 2_000_000

_WORDS = {"": None, "~": None} | {
    spell(word): value
    for word, value in {"null": None, "true": True, "false": False}.items()
    for spell in (str.lower, str.title, str.upper)
}
_NO_BREAK_SPACE = re.compile(rb"(?:^[ -]*|:)\xc2\xa0")  # as in text copied from a page
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(\.[0-9]+(?:[eE][-+]?[0-9]{1,3})?|[eE][-+][0-9]{1,3})?")


class Document:
    """One parsed file. The constructor raises `CatalogError` if the file cannot be read."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self._data = data
        self._reader: _YamlReader | None = None
        if len(data) > MAX_BYTES:
            raise CatalogError(Problem((), f"The file is over {MAX_BYTES // 2**20} MiB. Split it.", name))
        self.value: Json = self._read_json() if name.lower().endswith(".json") else self._read_yaml().value

    def where(self, place: Place) -> str:
        """`file:line` of a place, or of as much of it as exists."""
        # JSON is read as YAML only now, for its lines. The rare JSON that is not YAML gets none.
        with contextlib.suppress(CatalogError):
            return f"{self.name}:{self._read_yaml().line_of(place)}"
        return self.name

    def _read_yaml(self) -> "_YamlReader":
        if self._reader is None:
            self._reader = _YamlReader(self.name, self._data)
        return self._reader

    def _read_json(self) -> Json:
        def unique(pairs: list[tuple[str, Json]]) -> JsonObject:
            members = dict(pairs)
            if len(members) < len(pairs):
                self._read_yaml()  # raises, with the key and its lines
            return members

        try:
            value = json.loads(self._data, parse_float=Decimal, parse_constant=str, object_pairs_hook=unique)
            if deeper_than(value, MAX_DEPTH):
                raise RecursionError
            encode(value)
        except json.JSONDecodeError as error:
            raise CatalogError(Problem((), f"Not valid JSON: {error.msg}.", f"{self.name}:{error.lineno}")) from None
        except UnicodeDecodeError:
            raise CatalogError(Problem((), "Not Unicode text. Save the file as UTF-8.", self.name)) from None
        except UnicodeEncodeError:
            raise CatalogError(Problem((), "A \\u escape is half of a character. Remove it.", self.name)) from None
        except RecursionError:
            raise CatalogError(Problem((), f"Nested more than {MAX_DEPTH} deep.", self.name)) from None
        except CatalogError:
            raise
        except (ValueError, ArithmeticError):
            raise CatalogError(Problem((), "A number has too many digits. Quote it.", self.name)) from None
        return value


class _YamlReader:
    def __init__(self, name: str, data: bytes) -> None:
        self._name = name
        self._events: Iterator[Any] = yaml.parse(data, Loader=yaml.CSafeLoader)
        self._lines: dict[tuple[int, str | int], int] = {}  # by the container's id and the key
        self._anchors: dict[str, tuple[Json, int]] = {}  # a value, and how many values it holds
        self._count = self._aliased = 0
        self.value: Json = None
        try:
            self._read_stream()
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            start = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
            message = f"Not valid YAML: {error.problem}{start}. {_syntax_fix(data, line)}"
            raise CatalogError(Problem((), message, f"{name}:{line}")) from None
        except yaml.YAMLError as error:
            message = f"Not readable as text ({str(error).splitlines()[0]}). Save the file as UTF-8."
            raise CatalogError(Problem((), message, name)) from None

    def line_of(self, place: Place) -> int:
        value, line = self.value, 1
        for key in place:
            if (id(value), key) not in self._lines:
                break
            value, line = value[key], self._lines[id(value), key]
        return line

    def _error(self, event: Any, message: str) -> CatalogError:
        return CatalogError(Problem((), message, f"{self._name}:{_line(event)}"))

    def _read_stream(self) -> None:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._read(event, 0)) is not None:
                if self.value is not None:
                    raise self._error(event, "A second document starts here. Give it a file of its own.")
                self.value = value

    def _read(self, event: Any, depth: int) -> Json:
        if isinstance(event, yaml.AliasEvent):
            return self._follow(event)
        if depth > MAX_DEPTH:
            raise self._error(event, f"Nested more than {MAX_DEPTH} deep.")
        before = self._count
        self._count += 1
        if isinstance(event, yaml.ScalarEvent):
            value = _plain_scalar(event.value) if event.implicit[0] else event.value
        else:
            value = self._read_map(depth) if isinstance(event, yaml.MappingStartEvent) else self._read_list(depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _follow(self, event: Any) -> Json:
        if event.anchor not in self._anchors:
            raise self._error(event, f"No anchor &{event.anchor} stands above. If *{event.anchor} is text, quote it.")
        value, size = self._anchors[event.anchor]
        self._count += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise self._error(event, f"Aliases expand to more than {MAX_ALIASED_VALUES:,} values.")
        return value

    def _read_list(self, depth: int) -> list[Json]:
        items: list[Json] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self._lines[id(items), len(items)] = _line(event)
            items.append(self._read(event, depth + 1))
        return items

    def _read_map(self, depth: int) -> JsonObject:
        members: JsonObject = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "A key must be text. Quote it.")
            key = event.value
            if key in members:
                first = self._lines[id(members), key]
                raise self._error(event, f"Duplicate key {key!r}, first on line {first}. Remove or rename one.")
            self._lines[id(members), key] = _line(event)
            members[key] = self._read(next(self._events), depth + 1)
        if "<<" in members:
            self._merge(members, event)
        return members

    def _merge(self, members: JsonObject, event: Any) -> None:
        bases = members.pop("<<")
        del self._lines[id(members), "<<"]
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise self._error(event, "'<<' merges a map, or a list of maps.")
            for key, value in base.items():
                members.setdefault(key, value)
            self._anchors[f"<<{id(base)}"] = base, 0  # keeps `base` alive, so its id in `_lines` is not reused


def _syntax_fix(data: bytes, line: int) -> str:
    if data.lstrip().startswith(b"```"):
        return "Remove the ``` lines around it."
    fix = "Indent with spaces, and quote text with : or { in it."
    for number, text in enumerate(data.splitlines()[:line], 1):
        if _NO_BREAK_SPACE.search(text):
            return f"{fix} Line {number} has a no-break space where a plain one belongs."
    return fix


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _plain_scalar(text: str) -> Json:
    if text in _WORDS:
        return _WORDS[text]
    if number := _NUMBER.fullmatch(text):
        return Decimal(text) if number[1] else int(text)
    return text
