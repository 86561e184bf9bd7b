"""Writes a JSON Schema of parameters for a model, in a notation like TypeScript's, which takes far fewer tokens.

What is left out for lack of room is always marked with `…`. Sizes are in bytes of UTF-8, which follow a text's tokens
more closely across languages than its characters do.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject

MORE = "…"

_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)\.(?:\s|$)|[。\n]")
_NOT_A_LETTER = re.compile(r"^[Tt]he |[\W_]")
_ALTERNATIVES = ("anyOf", "oneOf")
_BOUNDS = ("default", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
# Keywords that the notation itself expresses, or that tell a caller nothing.
_EXPRESSED = frozenset(
    {"type", "enum", "const", "format", "items", "properties", "required", "additionalProperties", "allOf"}
    | {"description", "title", "$ref", "$defs", "$schema", "$comment", "writeOnly", *_ALTERNATIVES}
)
_CHOICES_IN_A_SIGNATURE = 6


@dataclass(frozen=True, slots=True)
class _Detail:
    depth: int  # levels of objects that are opened, beneath the parameters themselves
    description: int  # characters of each
    choices: int
    all_keywords: bool = False


_FULL = _Detail(8, 2_000, 1_000, all_keywords=True)
_DETAILS = (_FULL, _Detail(2, 100, 20), _Detail(1, 80, 12), _Detail(1, 50, 8), _Detail(1, 0, 8), _Detail(0, 0, 6))


def size_of(text: str) -> int:
    return len(text.encode(errors="replace"))


def shortened(text: str, characters: int) -> str:
    """On one line, and cut between words where it has any."""
    text = " ".join(text.split())
    if len(text) <= characters:
        return text
    return (text[: characters + 1].rpartition(" ")[0] or text[:characters]).rstrip(",;:") + MORE


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(text.strip(), maxsplit=1)[0]


def signature(schema: JsonObject, optional: int) -> str:
    """The required parameters, and up to `optional` others: `(owner, state: open|closed, labels?[], …)`."""
    writer = _Writer(schema, _DETAILS[-1])
    members = writer.members(writer.resolved(schema))
    shown = sum(required for _, required, _ in members) + optional
    names = [name + ("" if required else "?") + writer.shape(member) for name, required, member in members[:shown]]
    return f"({', '.join(names + [MORE] * (len(members) > shown))})"


def outline(schema: JsonObject, room: int, parameter: str = "") -> tuple[str, bool]:
    """A line for each parameter, in the most detail that fits `room`, and whether nothing was left out.

    `parameter` is a dotted path to the only one that is wanted. Raises `KeyError` with the names at the wrong step.
    """
    wanted = _Writer(schema, _FULL).narrowed(parameter) if parameter else schema
    for detail in _DETAILS:
        lines, size = [], 0
        for line in _Writer(schema, detail).lines(wanted):
            if (size := size + size_of(line) + 1) > room:
                break
            lines.append(line)
        else:
            return "\n".join(lines), detail is _FULL
    return "\n".join([*lines, f" {MORE}"]), False


class _Writer:
    def __init__(self, root: JsonObject, detail: _Detail) -> None:
        self._root, self._detail = root, detail
        self._steps = 5_000  # references can make a small schema unfold without end

    def resolved(self, schema: Json) -> JsonObject:
        """With what its `$ref` and `allOf` say merged in."""
        self._steps -= 1
        if not isinstance(schema, dict):
            return {}
        merged, waiting = dict(schema), [schema]
        for part in waiting:
            for other in (self._target(part.get("$ref")), *part.get("allOf", ())):
                if isinstance(other, dict) and not any(other is seen for seen in waiting):
                    waiting.append(other)
                    properties = {**other.get("properties", {}), **merged.get("properties", {})}
                    required = [*merged.get("required", ()), *other.get("required", ())]
                    merged = {**other, **merged, "properties": properties, "required": required}
        return merged

    def members(self, schema: JsonObject) -> list[tuple[str, bool, JsonObject]]:
        """Each property's name, whether it is required, and its schema. The required come first."""
        required, declared = schema.get("required", ()), schema.get("properties", {})
        properties = declared | {name: {} for name in required if name not in declared}
        members = [(name, name in required, self.resolved(member)) for name, member in properties.items()]
        return sorted(members, key=lambda member: not member[1])

    def narrowed(self, path: str) -> JsonObject:
        schema, rest = self._root, path
        while rest:
            members = {name: member for form in self._forms(schema) for name, _, member in self.members(form)}
            name, _, rest = (rest, "", "") if rest in members else rest.partition(".")
            if name not in members:
                raise KeyError(list(members))
            schema = members[name]
        inner = [form for form in self._forms(schema) if form.get("properties")]
        return inner[0] if len(inner) == 1 else {"properties": {path: schema}}

    def shape(self, schema: JsonObject) -> str:
        """What a signature says of a value that is not a plain one."""
        if 0 < len(schema.get("enum", ())) <= _CHOICES_IN_A_SIGNATURE:
            return f": {self._choices(schema['enum'])}"
        kinds = _kinds(schema)
        return "[]" if kinds == ["array"] else "{}" if kinds == ["object"] else ""

    def lines(self, schema: JsonObject) -> Iterator[str]:
        schema = self.resolved(schema)
        for name, required, member in self.members(schema):
            about = self._description(member, name)
            yield f" {self._member(name, required, member, self._detail.depth)}{f' # {about}' if about else ''}"
        if schema.get("additionalProperties", False) is not False:
            yield " (other names are allowed too)"
        for key in (key for key in schema if key in _ALTERNATIVES or key not in _EXPRESSED):
            yield f" ({key}: {exact_json.dumps(schema[key]) if self._detail.all_keywords else MORE})"

    def _member(self, name: str, required: bool, schema: JsonObject, depth: int) -> str:
        return f"{name}{'' if required else '?'}: {self._type(schema, depth)}"

    def _type(self, schema: JsonObject, depth: int, nesting: int = 0) -> str:
        if self._steps < 0 or nesting > _FULL.depth:
            return MORE
        alternatives = [self.resolved(each) for key in _ALTERNATIVES for each in schema.get(key, ())]
        if "const" in schema or "enum" in schema:
            forms = [self._choices(schema.get("enum") or [schema.get("const")])]
        elif alternatives and not schema.get("properties"):
            forms = [self._type(each, depth, nesting + 1) for each in alternatives if each.get("type") != "null"]
        else:
            forms = [self._of_kind(kind, schema, depth, nesting) for kind in _kinds(schema)]
        forms = list(dict.fromkeys(forms))
        forms[self._detail.choices :] = [MORE] * (len(forms) > self._detail.choices)
        keywords = [key for key in schema if key not in _EXPRESSED and (self._detail.all_keywords or key in _BOUNDS)]
        if schema.get("properties") and self._detail.all_keywords:
            keywords += [key for key in _ALTERNATIVES if key in schema]
        return " ".join(["|".join(forms) or "any", *(f"{key}={exact_json.dumps(schema[key])}" for key in keywords)])

    def _of_kind(self, kind: str, schema: JsonObject, depth: int, nesting: int) -> str:
        if kind == "array":
            return f"[{self._type(self.resolved(schema.get('items')), depth, nesting + 1)}]"
        if kind != "object":
            return f"{kind}({schema['format']})" if kind == "string" and "format" in schema else kind
        others = schema.get("additionalProperties")
        if not schema.get("properties") and not isinstance(others, dict):
            return "object"
        if not depth:
            return f"{{{MORE}}}"
        members = []
        for name, required, member in self.members(schema):
            about = self._description(member, name) if self._detail.all_keywords else ""
            members.append(self._member(name, required, member, depth - 1) + (f" /* {about} */" if about else ""))
        if isinstance(others, dict):
            members.append(self._member("*", True, self.resolved(others), depth - 1))
        return f"{{{', '.join(members)}}}"

    def _choices(self, values: list[Json]) -> str:
        texts = [exact_json.dumps(value) for value in values[: self._detail.choices]]
        return "|".join(texts + [MORE] * (len(values) > len(texts)))

    def _description(self, schema: JsonObject, name: str) -> str:
        """Nothing if it only repeats the name, as the titles that generators write do."""
        text, limit = str(schema.get("description") or schema.get("title", "")), self._detail.description
        repeats = _NOT_A_LETTER.sub("", text).lower() == _NOT_A_LETTER.sub("", name).lower()
        return "" if repeats or not limit else shortened(text, limit)

    def _forms(self, schema: JsonObject) -> list[JsonObject]:
        """The schema, its alternatives and its items, any of which may have properties."""
        forms = [self.resolved(schema)]
        for form in forms:
            inner = [form.get("items"), *(each for key in _ALTERNATIVES for each in form.get(key, ()))]
            forms += [self.resolved(each) for each in inner if each and self._steps > 0]
        return forms

    def _target(self, reference: Json) -> Json:
        if not isinstance(reference, str):
            return None
        target: Json = self._root
        for step in reference.split("/")[1:]:
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        return target


def _kinds(schema: JsonObject) -> list[str]:
    kind = schema.get("type") or ("object" if schema.get("properties") else "array" if "items" in schema else [])
    return [kind] if isinstance(kind, str) else [each for each in kind if each != "null"]
