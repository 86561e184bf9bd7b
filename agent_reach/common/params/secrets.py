"""Which parameters are secret: those marked `writeOnly` or `format: password`, and those named like a secret."""

import functools
import re
from collections.abc import Iterable, Iterator

from agent_reach.common.exact_json import Json, JsonObject, as_text, encode, preview
from agent_reach.common.params.names import MAX_SPELLING, legal_name, legal_names
from agent_reach.common.params.shapes import branches, objects_in

MASK = "[masked]"
A_SECRET = "a secret value"

_SECRET_NAME = re.compile(
    r"(pass(word|wd|phrase)|pwd|secret|token|authorization|cookie|credentials?|cv[vc]"
    r"|(api|access|private|secret)[-_ ]?key|card[-_ ]?number)$",
    re.IGNORECASE,
)


class SecretParams:
    """`names` are secret besides those that the schemas mark."""

    def __init__(self, *schemas: JsonObject | None, names: Iterable[str] = ()) -> None:
        self._schemas = [schema for schema in schemas if schema]
        marked = {*names, *(name for schema in self._schemas for name in _marked_names(schema))}
        # A parameter can also be given under its legal name, or under any other that has the same one.
        offered = [legal_names(schema.get("properties", ())) for schema in self._schemas if marked]
        self.marked = frozenset({*marked, *(each[name] for each in offered for name in marked & each.keys())})

    def covers(self, path: Iterable[str | int]) -> bool:
        return any(isinstance(key, str) and self._is_secret(key) for key in path)

    def masked(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {key: MASK if self._is_secret(key) else self.masked(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.masked(item) for item in value]
        return MASK if self.marked and self._spells_a_secret(value) else value

    def quoted(self, path: Iterable[str | int], value: Json) -> str:
        """The value at `path`, as a complaint may show it."""
        return A_SECRET if self.covers(path) else preview(self.masked(value))

    def values_in(self, value: Json, hidden: bool = False) -> Iterator[str]:
        """The values that masking replaces, as text."""
        if isinstance(value, dict):
            for key, member in value.items():
                yield from self.values_in(member, hidden or self._is_secret(key))
        elif isinstance(value, list):
            for item in value:
                yield from self.values_in(item, hidden)
        elif hidden and value is not None and not isinstance(value, bool):
            yield as_text(value)

    @functools.cached_property
    def unchecked(self) -> "SecretParams":
        """For parameters that have passed no schema: a name that none declares may be a secret's, mistyped."""
        return _Unchecked(self.marked, self._schemas) if self.marked else self

    def _is_secret(self, name: str) -> bool:
        is_marked = bool(self.marked) and (name in self.marked or legal_name(name[:MAX_SPELLING]) in self.marked)
        return is_marked or _ends_like_a_secret(name[-16:])

    def _spells_a_secret(self, value: Json) -> bool:
        """Models often give an object as JSON text."""
        return (
            isinstance(value, str)
            and value.lstrip()[:1] in ("{", "[")
            and any(f"{name}{quote}" in value for name in self.marked for quote in "\"':")
        )


class _Unchecked(SecretParams):
    def __init__(self, marked: frozenset[str], schemas: list[JsonObject]) -> None:
        super().__init__(names=marked)
        self._declared = {name for schema in schemas for name, _ in _properties(schema)}

    def _is_secret(self, name: str) -> bool:
        return name not in self._declared or super()._is_secret(name)


def is_named_like_a_secret(name: str) -> bool:
    return _ends_like_a_secret(name[-16:])


@functools.lru_cache(maxsize=1024)
def _ends_like_a_secret(ending: str) -> bool:
    return _SECRET_NAME.search(ending) is not None


def _marked_names(schema: JsonObject) -> Iterator[str]:
    text = encode(schema)
    if b'"writeOnly"' in text or b'"password"' in text:  # which spares most schemas the walk
        yield from (name for name, member in _properties(schema) if _is_secret(schema, [member], set()))


def _is_secret(root: JsonObject, schemas: list[Json], seen: set[int]) -> bool:
    """A mark counts through references and alternatives, and on values that have no name of their own to mask."""
    for branch in branches(root, schemas, seen):
        unnamed = [branch.get(keyword) for keyword in ("items", "prefixItems", "additionalProperties")]
        if _is_marked(branch) or _is_secret(root, [*unnamed, *branch.get("patternProperties", {}).values()], seen):
            return True
    return False


def _is_marked(schema: JsonObject) -> bool:
    return schema.get("writeOnly") is True or schema.get("format") == "password"


def _properties(schema: JsonObject) -> Iterator[tuple[str, Json]]:
    for each in objects_in(schema):
        if isinstance(properties := each.get("properties"), dict):
            yield from properties.items()
