"""From plain JSON to the typed pieces of a catalog, with every mistake tied to its place."""

import itertools
import re
from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, dataclass_transform, get_args, get_origin

import msgspec

from agent_reach.catalog.scalars import Scalar, decode_scalar
from agent_reach.common.exact_json import Json, preview
from agent_reach.common.problems import CatalogError, Place, Problem, suggest

T = TypeVar("T")
Positive = Annotated[int, msgspec.Meta(ge=1)]


class _SpecMeta(msgspec.StructMeta):
    """Hands msgspec a default such as `Duration("30s")` as a factory, since it cannot put one in a JSON Schema."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> "_SpecMeta":
        for field, default in namespace.items():
            if isinstance(default, (Scalar, msgspec.Struct)):
                namespace[field] = msgspec.field(default_factory=itertools.repeat(default).__next__)
        return super().__new__(cls, name, bases, namespace, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Spec(msgspec.Struct, metaclass=_SpecMeta, frozen=True, forbid_unknown_fields=True):
    """A piece of the catalog format. A rule that spans its fields raises `ValueError` in `__post_init__`."""

    def exactly_one_of(self, *names: str) -> None:
        if sum(getattr(self, name) is not None for name in names) != 1:
            raise ValueError(f"Give exactly one of: {', '.join(names)}.")


def parse(kind: type[T], value: Json) -> T:
    """Raises `CatalogError`, with places counted from `value`."""
    try:
        return _convert(kind, value)  # type: ignore[no-any-return]
    except msgspec.ValidationError:
        raise CatalogError(*_explain(kind, value, ())) from None


def _convert(kind: Any, value: Json) -> Any:
    # Not strict, because a variable puts "8" where a number belongs.
    return msgspec.convert(value, kind, strict=False, dec_hook=decode_scalar)


def _explain(kind: Any, value: Json, place: Place) -> Iterator[Problem]:
    """msgspec stops at the first mistake and hides map keys, so this descends to name every one."""
    try:
        _convert(kind, value)
    except msgspec.ValidationError as error:
        options = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
        deeper = [p for option in options if option is not NoneType for p in _explain_members(option, value, place)]
        yield from deeper or [Problem(place, _reword(str(error), value))]


def _explain_members(kind: Any, value: Json, place: Place) -> Iterator[Problem]:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal and isinstance(value, str):
        yield Problem(place, f"{value!r} is not known. {suggest(value, map(str, arguments))}")
    elif origin is dict and isinstance(value, dict):
        for key, member in value.items():
            yield from _explain(arguments[1], member, (*place, key))
    elif origin in (list, tuple) and isinstance(value, list):
        for index, member in enumerate(value):
            yield from _explain(arguments[0], member, (*place, index))
    elif isinstance(kind, type) and issubclass(kind, msgspec.Struct) and isinstance(value, dict):
        yield from _explain_fields(kind, value, place)


def _explain_fields(kind: type[msgspec.Struct], value: dict[str, Json], place: Place) -> Iterator[Problem]:
    fields = {field.encode_name: field for field in msgspec.structs.fields(kind)}
    for key, member in value.items():
        if key in fields:
            yield from _explain(fields[key].type, member, (*place, key))
        elif member is None and " " in key:
            yield Problem((*place, key), "A comma split this off from the text before it. Put that text in quotes.")
        else:
            yield Problem((*place, key), f"Unknown key {key!r}. {suggest(key, fields)}")
    for name, field in fields.items():
        if field.required and name not in value:
            yield Problem(place, f"{name!r} is missing. Add it.")


def _reword(message: str, value: Json) -> str:
    if expected := re.match(r"Expected `(.*?)`, got", message):
        wanted = expected[1].removesuffix(" | null")
        wanted = {
            "str": "text",
            "int": "a whole number",
            "bool": "true or false",
            "object": "a map",
            "array": "a list",
        }.get(wanted, wanted)
        if value is None:
            return f"Expected {wanted}, got nothing. Give it a value."
        return f"Expected {wanted}, got {preview(value)}." + (" Put it in quotes." if wanted == "text" else "")
    return message
