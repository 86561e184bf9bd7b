"""File parameters: those that the upstream takes as bytes, or as base64.

A caller gives text, a file from a result, or base64. Each becomes base64 before the schema and the grants check it, so
that connectors know one form. A bare string that could be read in two ways is refused, never guessed at.
"""

import base64
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from agent_reach.catalog.model import Capability
from agent_reach.catalog.paths import parse_path, spell
from agent_reach.common.exact_json import Json, JsonObject, encode
from agent_reach.common.failure import Failure, invalid_params
from agent_reach.common.params.shapes import branches, target_of
from agent_reach.core.params.variants import forms_of
from agent_reach.replies import files
from agent_reach.templates import Text

FILE_KEYS = frozenset({"content_type", "size", "base64", "text", "ref", "name", "type"})

_ENCODINGS = ("base64", "base64url")
_FORMATS = ("byte", "binary", *_ENCODINGS)
_VALUES = ("const", "default", "enum", "examples")  # keywords that hold no schemas
_MAY_MARK = re.compile(rb'ase.?64|ASE64|[bB]64|"byte"|"binary"|contentBytes').search
_ASKS_FOR_BASE64 = re.compile(
    r"base.?64(url)?[- ]encod(ed|ing)|(must be|encoded (in|as|with|using)|, in) base.?64", re.I
)
_HAS_A_CHOICE = re.compile(r"\b(may|can|or|if|unless|optionally|either|when|not|no|ur[il]s?|cursor|token)\b", re.I)
_SAYS_BASE64 = re.compile(r"(?:^|(?<=[.,;]))[^.,;]*base.?64[^.,;]*[.,;]?", re.I)

_ANY_FORM = '{"text": …}, a file\'s {"ref": …}, or base64.'
_OBJECT = {"type": "object", "properties": {"text": {"type": "string"}, "ref": {"type": "string"}}}
_SAY_WHICH = 'Give {"text": "..."} for text, {"ref": "..."} for a file from a result, or {"base64": "..."}.'

_WIDE = 40  # characters in a line, which is more than in a word and less than any encoder wraps at
_ref_in_text = re.compile(r'(?:\{\s*"ref":\s*")?([0-9a-f]{16}\.\d{1,9})(?:"\s*\})?').fullmatch
_is_words = re.compile(r"[^a-z]*+|[a-z]*+(?:[A-Z][a-z]{2,}+|[\d_/+-]++[a-z]*+)*+").fullmatch
_is_token = re.compile(r"[\w+/=.:~?&%\\-]+", re.ASCII).fullmatch  # such as a path, a link or broken base64
_is_quoted_file = re.compile(r'\s*\{\s*"(?:text|ref|base64)"\s*:\s*"(?:[^"\\]|\\.)*+"\s*\}\s*', re.DOTALL).fullmatch


class _Place(NamedTuple):
    path: tuple[str | int, ...]
    schema: JsonObject  # that makes it a file
    takes_only_files: bool

    def refusal(self, problem: str) -> Failure:
        return invalid_params(f"{spell(self.path)}: {problem}. {_SAY_WHICH}")


_Change: TypeAlias = Callable[[Json, _Place], Json]


class FileParams:
    """False for a capability that has none. No value is changed in place."""

    def __init__(self, capability: Capability) -> None:
        self._schema = schema = marked_input(capability)
        self._has_any = schema is not capability.input

    def __bool__(self) -> bool:
        return self._has_any

    def encoded(self, params: JsonObject) -> JsonObject:
        """With each file as base64. Raises `Failure`."""
        return self.changed(params, _encoded)

    def refs_in(self, params: JsonObject) -> set[str]:
        found: set[str] = set()
        self.changed(params, lambda value, place: found.add(_ref_of(value)))
        return found - {""}

    def with_files(self, params: JsonObject, kept: Mapping[str, Json]) -> JsonObject:
        """With what is `kept` under each ref in its place. Raises `Failure` for a ref to something else."""

        def replaced(value: Json, place: _Place) -> Json:
            if not (ref := _ref_of(value)):
                return value
            if not (isinstance(file := kept[ref], str) or _is_file_value(file)):
                raise place.refusal("this ref names a whole result, and not a file or a text")
            return {"text": file} if isinstance(file, str) else file

        return self.changed(params, replaced)

    def refuse_bare_base64(self, params: JsonObject) -> None:
        """For a script, which may be passing on a text that it has not read and that only happens to be base64."""

        def check(value: Json, place: _Place) -> None:
            if isinstance(value, str) and value and place.takes_only_files and _is_base64(value, place):
                raise place.refusal("this string could be text or base64")

        self.changed(params, check)

    def changed(self, params: JsonObject, change: _Change) -> JsonObject:
        return dict(self._walk(params, [self._schema], (), change))

    def _walk(self, value: Json, schemas: list[Json], path: tuple[str | int, ...], change: _Change) -> Json:
        if not (schemas and isinstance(value, str | dict | list)):
            return value
        options = list(branches(self._schema, schemas))
        file = next(filter(_is_marked, options), None)
        if file and path and (isinstance(value, str) or _is_file_value(value)):
            strings = [each for each in options if each.get("type") == "string" and each.keys().isdisjoint(_COMBINING)]
            return change(value, _Place(path, file, all(map(_is_marked, strings))))
        if isinstance(value, list):
            items = [each["items"] for each in options if "items" in each]
            return [self._walk(item, items, (*path, index), change) for index, item in enumerate(value)]
        if isinstance(value, dict):
            return {
                key: self._walk(item, _of_member(options, key), (*path, key), change) for key, item in value.items()
            }
        return value


_COMBINING = ("$ref", "allOf", "anyOf", "oneOf")


def _of_member(options: list[JsonObject], key: str) -> list[Json]:
    declared = [each["properties"][key] for each in options if key in each.get("properties", ())]
    return declared or [each["additionalProperties"] for each in options if "additionalProperties" in each]


def _is_file_value(value: Json) -> bool:
    has_content = isinstance(value, dict) and any(isinstance(value.get(key), str) for key in ("base64", "text", "ref"))
    return has_content and value.keys() <= FILE_KEYS


def _ref_of(value: Json) -> str:
    """Some models write a ref alone, or its object as a string."""
    if isinstance(value, str):
        return match[1] if (match := _ref_in_text(value)) else ""
    return value["ref"].strip() if isinstance(value.get("ref"), str) else ""


def _encoded(value: Json, place: _Place) -> Json:
    if isinstance(value, str):
        if not (value and place.takes_only_files) or files.from_data_uri(value):
            return value
        if _is_base64(value, place):
            return value.strip()
        is_block = files.line_width(value) >= _WIDE and all(map(_is_token, value.split()))
        if is_block or _is_token(value) or _is_quoted_file(value):
            raise place.refusal("this string could be text or base64")
        data: bytes | None = value.encode()
    elif "ref" in value:
        raise place.refusal("a ref can be used only in the call that sends the file")
    elif "base64" in value and "text" in value:
        raise place.refusal("it has both text and base64")
    else:
        data = value["text"].encode() if "text" in value else files.from_base64(value["base64"])
    if data is None:
        raise place.refusal("its base64 is not valid")
    is_for_urls = place.schema["contentEncoding"] == "base64url"
    return base64.urlsafe_b64encode(data).decode() if is_for_urls else files.to_base64(data)


def _is_base64(text: str, place: _Place) -> bool:
    """Whether a string plainly is. Any word of four or eight letters decodes too, so that alone shows nothing."""
    if not (width := files.line_width(text)) or (data := files.from_base64(text)) is None:
        return False
    joined = "".join(text.split())
    is_standard = files.to_base64(data) == joined
    if (is_standard and joined.endswith("=")) or files.type_of(data):
        return True
    if width < min(_WIDE, len(joined)):
        return False
    if (is_standard or len(joined) >= _WIDE) and (files.text_in(data) is not None or not data.strip(b"\0")):
        return True
    takes_others = place.schema["contentEncoding"] == "base64url" or place.schema.get("format") == "byte"
    return (is_standard or takes_others) and not _is_words(joined)


def marked_input(capability: Capability) -> JsonObject:
    """The capability's `input`, with `contentEncoding` on each file parameter. The very same object if it has none."""
    schema = capability.input
    if _MAY_MARK(encode(schema)):
        schema = _rewritten(schema, _marked)
    for path in _uploads(capability):
        schema = _marked_at(schema, schema, path, {"contentEncoding": "base64"})
    for name in capability.mapping if schema is not capability.input else ():  # whose values are the agent's own
        schema = _marked_at(schema, schema, parse_path(name), {"contentEncoding": "8bit"})
    return schema


def offering_files(schema: JsonObject) -> JsonObject:
    """A marked schema as a model is shown it."""

    def offered(node: JsonObject, name: str) -> JsonObject:
        if not _is_marked(node):
            return node
        about = _SAYS_BASE64.sub("", node.get("description", "")).strip(" .,;")
        string = {key: value for key, value in node.items() if key not in ("description", "contentEncoding", "format")}
        return {"anyOf": [_OBJECT, string], "description": f"{about}. {_ANY_FORM}" if about else _ANY_FORM}

    return dict(_rewritten(schema, offered))


def _is_marked(schema: JsonObject) -> bool:
    return schema.get("contentEncoding") in _ENCODINGS


def _marked(schema: JsonObject, name: str) -> JsonObject:
    """Many APIs say that they want base64 only in a description, or in the field's name."""
    if _is_marked(schema):
        return dict(schema)
    kind, about = schema.get("type"), str(schema.get("description", ""))
    if "contentEncoding" in schema or "enum" in schema or "string" not in (kind if isinstance(kind, list) else [kind]):
        return schema
    clauses = " ".join(_SAYS_BASE64.findall(about))
    is_asked = _ASKS_FOR_BASE64.search(about) and not _HAS_A_CHOICE.search(clauses)
    if not (is_asked or schema.get("format") in _FORMATS or files.names_base64(name)):
        return schema
    is_for_urls = "base64url" in f"{schema.get('format')} {about}".lower()
    return schema | {"contentEncoding": "base64url" if is_for_urls else "base64"}


def _rewritten(node: Json, change: Callable[[JsonObject, str], JsonObject], name: str = "") -> Json:
    """With `change` applied to each schema in it, from the inside out. What it leaves alone stays the same object."""
    if isinstance(node, list):
        items = [_rewritten(item, change, name) for item in node]
        return node if all(new is old for new, old in zip(items, node, strict=True)) else items
    if not isinstance(node, dict):
        return node
    changed = {}
    for keyword, rule in node.items():
        if keyword == "properties" and isinstance(rule, dict):
            members = {key: _rewritten(member, change, key) for key, member in rule.items()}
            if any(members[key] is not rule[key] for key in rule):
                changed[keyword] = members
        elif keyword not in _VALUES and (new := _rewritten(rule, change, name)) is not rule:
            changed[keyword] = new
    return change(node | changed if changed else node, name)


def _marked_at(root: JsonObject, schema: Json, path: Sequence[str], mark: JsonObject) -> Json:
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema and isinstance(target := target_of(root, schema), dict):
        schema = target | {key: value for key, value in schema.items() if key != "$ref"}
    if isinstance(schema.get("items"), dict) and "$ref" not in schema["items"]:
        return schema | {"items": _marked_at(root, schema["items"], path, mark)}
    if not path:
        return schema if "items" in schema else schema | mark
    if path[0] not in (members := schema.get("properties", {})):
        return schema
    return schema | {"properties": members | {path[0]: _marked_at(root, members[path[0]], path[1:], mark)}}


def _uploads(capability: Capability) -> Iterator[list[str]]:
    """The paths of the parameters that a request sends as bytes, whatever their schemas say."""
    for _, form in forms_of(capability):
        fields, parts = form.request.get("multipart"), form.request.get("parts")
        templates: list[tuple[Json, list[str]]] = [(form.request.get("binary"), [])]
        for name, part in parts.items() if isinstance(parts, dict) else ():
            if isinstance(part, dict) and part.get("base64"):
                templates.append((fields.get(name), []) if isinstance(fields, dict) else (fields, [name]))
        for template, below in templates:
            if isinstance(template, str) and (placeholder := Text(template).whole):
                yield [*placeholder.name.split("."), *below]
