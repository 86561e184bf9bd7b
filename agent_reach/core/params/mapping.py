"""A capability's `mapping`, compiled for its parameters and for its result. No value is changed in place."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

from agent_reach.catalog.model import Capability
from agent_reach.catalog.parameters import MappingSpec
from agent_reach.catalog.paths import ANY_KEY, Path, parse_path, spell
from agent_reach.common.exact_json import Json, JsonObject, preview
from agent_reach.common.failure import invalid_params
from agent_reach.common.params.secrets import MASK, SecretParams
from agent_reach.common.params.shapes import Shape
from agent_reach.common.problems import CatalogError, mistake, problems_of, suggest
from agent_reach.core.params.composites import Period, Split
from agent_reach.core.params.formats import formats_of
from agent_reach.core.params.rules import UnreadableError


class Entry:
    """One entry of a `mapping`. The constructor raises `ValueError` if the entry could never work."""

    def __init__(self, name: str, spec: MappingSpec, parameters: Shape) -> None:
        self.path, self.spec = parse_path(name), spec
        shape = parameters.at(self.path)
        self.is_parameter = shape is not None
        if not (shape or spec.field):
            fix = f"For a field of the result, add 'field'. {suggest(name, parameters.members)}"
            raise ValueError(f"Not a parameter in 'input'. {fix}")
        if spec.send_as and not (shape and self.path[1:]):
            raise ValueError("'send_as' is for a field inside a parameter. A request names its own values.")
        if spec.field and spec.field.keys[-1] == ANY_KEY:
            raise ValueError("'field' must end in a name.")
        self.parts: Period | Split | None = Split(spec.split) if spec.split is not None else None
        if spec.period:
            self.parts = Period(spec.period == "inclusive", timed=bool(spec.date))
        is_text = shape.takes_string if shape else set(spec.values or ()) != {"true", "false"}
        self._formats = formats_of(spec, is_text or bool(self.parts))
        for choice in shape.choices if shape else ():
            try:
                self.send(choice)
            except UnreadableError as expected:
                raise ValueError(f"'input' allows {preview(choice)}, but this takes only {expected}.") from None

    def send(self, value: Json) -> Json:
        if value is None:
            return None
        if self.parts:
            return {name: self._send_one(part) for name, part in self.parts.send(value).items()}
        return self._send_one(value)

    def read(self, value: Json) -> Json:
        if not self.parts:
            return self._read_one(value)
        if not isinstance(value, dict) or any(value.get(name) is None for name in self.parts.names):
            raise UnreadableError
        return self.parts.read({name: self._read_one(value[name]) for name in self.parts.names})

    def _send_one(self, value: Json) -> Json:
        for each in self._formats:
            value = each.send(value)
        return value

    def _read_one(self, value: Json) -> Json:
        for each in reversed(self._formats):
            value = each.read(value)
        return value


def entries_of(capability: Capability) -> Iterator[Entry]:
    """Raises `CatalogError`, with places counted from the capability."""
    parameters = Shape(capability.input, [capability.input])
    for name, spec in capability.mapping.items():
        try:
            yield Entry(name, spec, parameters)
        except ValueError as error:
            raise CatalogError(*problems_of(error, "mapping", name)) from None


@dataclass
class _Node:
    entry: Entry | None = None
    name: str | None = None  # what its key becomes
    children: dict[str, "_Node"] = field(default_factory=dict)

    def add(self, path: Path, entry: Entry, name: str | None) -> None:
        if path:
            self.children.setdefault(path[0], _Node()).add(path[1:], entry, name)
        elif self.entry:
            raise mistake(f"{spell(self.entry.path)} maps the same field. Remove one.", "mapping", spell(entry.path))
        else:
            self.entry, self.name = entry, name


class _Direction(ABC):
    def __init__(self) -> None:
        self._root = _Node()

    def __bool__(self) -> bool:
        return bool(self._root.children)

    @abstractmethod
    def _convert(self, entry: Entry, value: Json, unread: set[str]) -> Json: ...

    def _walk(self, node: _Node, value: Json, unread: set[str]) -> Json:
        if isinstance(value, list):
            return [self._walk(node, item, unread) for item in value]
        if node.children and isinstance(value, dict):
            value = self._walk_members(node, value, unread)
        return self._convert(node.entry, value, unread) if node.entry and value is not None else value

    def _walk_members(self, node: _Node, value: JsonObject, unread: set[str]) -> JsonObject:
        members: JsonObject = {}
        for key, member in value.items():
            if child := node.children.get(key) or node.children.get(ANY_KEY):
                members[child.name or key] = self._walk(child, member, unread)
            else:
                members.setdefault(key, member)  # a mapped field takes its new name from any other
        return members


class Outbound(_Direction):
    def __init__(self, capability: Capability) -> None:
        super().__init__()
        self._secrets = SecretParams(capability.input)
        for entry in entries_of(capability):
            if entry.is_parameter:
                self._root.add(entry.path, entry, entry.spec.send_as)

    def apply(self, params: JsonObject) -> JsonObject:
        """Raises `Failure` for a value that the upstream has no spelling for."""
        return self._walk_members(self._root, params, set())

    def _walk_members(self, node: _Node, value: JsonObject, unread: set[str]) -> JsonObject:
        for key, child in node.children.items():
            # Under the upstream's name, a value would get past the schema and the grants.
            if child.name and child.name in value and child.name not in node.children:
                raise invalid_params(f"{child.name}: not a known field. Did you mean {key!r}?")
        return super()._walk_members(node, value, unread)

    def _convert(self, entry: Entry, value: Json, unread: set[str]) -> Json:
        try:
            return entry.send(value)
        except UnreadableError as expected:
            came = self._secrets.quoted(entry.path, value)
            raise invalid_params(f"{spell(entry.path)}: expected {expected}, got {came}.") from None


class MaskedOutbound(Outbound):
    """For parameters whose secrets are masked already, since a secret cannot be told once it is renamed or recoded."""

    def _convert(self, entry: Entry, value: Json, unread: set[str]) -> Json:
        return value if value == MASK else super()._convert(entry, value, unread)


class Inbound(_Direction):
    def __init__(self, capability: Capability) -> None:
        super().__init__()
        for entry in entries_of(capability):
            if entry.spec.field:
                self._root.add(entry.spec.field.keys, entry, entry.path[-1])

    def apply(self, result: Json) -> tuple[Json, list[str]]:
        """The result in the agent's words, and the fields in which some value had to stay in the upstream's."""
        unread: set[str] = set()
        return self._walk(self._root, result, unread), sorted(unread)

    def _convert(self, entry: Entry, value: Json, unread: set[str]) -> Json:
        try:
            return entry.read(value)
        except (ValueError, ArithmeticError):
            unread.add(entry.path[-1])
            return value


def renamed_fields(capability: Capability) -> list[tuple[str, str]]:
    """The upstream's name and the agent's, for each field of the result that has both."""
    return [(spec.field.keys[-1], parse_path(name)[-1]) for name, spec in capability.mapping.items() if spec.field]
