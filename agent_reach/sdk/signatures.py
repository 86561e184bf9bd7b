"""Reads a typed function: its JSON Schemas, and its arguments from JSON."""

import inspect
import typing
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.sdk.caller import Caller


class Signature:
    """Raises `TypeError` for a function whose parameters cannot be described."""

    def __init__(self, function: Callable[..., Any]) -> None:
        hints = typing.get_type_hints(function, include_extras=True)
        fields: list[Any] = []
        self._callers: list[str] = []
        for name, parameter in inspect.signature(function).parameters.items():
            if name not in hints or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{function.__name__}({parameter}): a parameter needs a type, and is passed by name.")
            if isinstance(hints[name], type) and issubclass(hints[name], Caller):
                self._callers.append(name)
            else:
                default = () if parameter.default is parameter.empty else (parameter.default,)
                fields.append((name, hints[name], *default))
        parameters = msgspec.defstruct("_Parameters", fields, kw_only=True)
        self._decoder = msgspec.json.Decoder(parameters, float_hook=Decimal)
        try:
            self.input, self.output = _schema_of(parameters), _schema_of(hints.get("return", Any))
        except TypeError as error:
            advice = "Use built-in types, a dataclass, a TypedDict or a msgspec.Struct."
            raise TypeError(f"{function.__name__}: {str(error).partition(' requires')[0]} fails. {advice}") from None

    def arguments(self, params_json: str, caller: Caller) -> dict[str, Any]:
        """Raises `msgspec.ValidationError`."""
        return msgspec.structs.asdict(self._decoder.decode(params_json)) | dict.fromkeys(self._callers, caller)


def _schema_of(kind: Any) -> JsonObject:
    schema = msgspec.json.schema(kind)
    definitions, recursive = schema.pop("$defs", {}), set()

    def inlined(value: Json, within: tuple[str, ...]) -> Json:
        """Models and defaults do better without references, so only a type that holds itself keeps one."""
        if isinstance(value, list):
            return [inlined(item, within) for item in value]
        if not isinstance(value, dict):
            return value
        members = {key: inlined(member, within) for key, member in value.items()}
        if members.get("format") == "decimal":  # the catalog's numbers are exact already
            members = {key: member for key, member in members.items() if key != "format"} | {"type": "number"}
        if not isinstance(value.get("$ref"), str):
            return members
        name = value["$ref"].rpartition("/")[2]
        if name in within:
            recursive.add(name)
            return members
        del members["$ref"]
        return {k: v for k, v in inlined(definitions[name], (*within, name)).items() if k != "title"} | members

    result: JsonObject = inlined(schema, ())
    kept: JsonObject = {}
    while missing := recursive - kept.keys():
        kept |= {name: inlined(definitions[name], (name,)) for name in sorted(missing)}
    return result | {"$defs": kept} if kept else result
