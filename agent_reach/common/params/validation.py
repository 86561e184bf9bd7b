"""Turns what a caller sent into parameters that a capability takes, or says how to correct it."""

import copy
import functools
from collections.abc import Collection

from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Failure, invalid_params
from agent_reach.common.params.cleaning import Cleaning
from agent_reach.common.params.names import MAX_SPELLING, legal_name, legal_names
from agent_reach.common.params.schemas import MAX_COMPLAINTS, Schema
from agent_reach.common.params.secrets import SecretParams
from agent_reach.common.params.shapes import all_properties
from agent_reach.common.problems import mistake, suggest


class Parameters:
    """A capability's `input`. Raises `CatalogError` if it is not a usable schema.

    `hidden` names the parameters that are bound to the context, which a caller is never told of. They say
    who the end user is, so they are never cleaned into another's name.
    """

    def __init__(self, schema: JsonObject, hidden: Collection[str] = ()) -> None:
        self._input, self._schema = schema, Schema(schema)
        self._properties: JsonObject = schema.get("properties", {})
        self._hidden = hidden
        self._takes_any_name = schema.get("additionalProperties", False) is not False
        self._defaults = schema if _has_defaults(schema) else None
        self._cleaning = Cleaning(schema, untouched=hidden)
        self.secrets = SecretParams(schema)
        if schema.get("type", "object") != "object":
            raise mistake("Parameters are an object. Write {type: object, properties: {...}}.", "type")
        for name in schema.get("required", ()):
            if not self.declares(name):
                raise mistake(f"{name!r} is not in 'properties'. {suggest(name, self._properties)}", "required")

    def declares(self, name: str) -> bool:
        return self._takes_any_name or name in self._properties

    def checked(self, params: JsonObject) -> JsonObject:
        """The parameters, cleaned and with their defaults. Raises `Failure`, naming every mistake at once."""
        if not (all_declared := params.keys() <= self._properties.keys()):
            params = self._under_declared_names(params)
            all_declared = self._takes_any_name or params.keys() <= self._properties.keys()
        params = self._cleaned(params)
        if self._defaults:
            params = _with_defaults(self._defaults, params)
        if all_declared and self._schema.accepts(params):
            return params
        visible = [name for name in self._properties if name not in self._hidden]
        unknown = [name for name in params if not self.declares(name)][:MAX_COMPLAINTS]
        complaints = [
            f"{name[:60]}: not a parameter. {suggest(name[:60], visible) if visible else 'There are none.'}"
            for name in unknown
        ]
        declared = {name: value for name, value in params.items() if self.declares(name)}
        complaints += [f"{text}." for text in self._schema.complaints(declared, self.secrets)]
        raise self._refusal(complaints)

    def _under_declared_names(self, params: JsonObject) -> JsonObject:
        """A parameter may come under the name by which it is offered, or as its upstream spells it."""
        mended: JsonObject = {}
        for name, value in params.items():
            declared = self._by_legal_name.get(name)
            if not (declared or self.declares(name)) and len(params) <= len(self._properties):
                declared = self._by_legal_name.get(legal_name(name[:MAX_SPELLING]))
            mended[name if declared is None or declared in params or declared in mended else declared] = value
        return mended

    @functools.cached_property
    def _by_legal_name(self) -> dict[str, str]:
        declared = all_properties(self._input) if self._takes_any_name else self._properties
        names = legal_names((name for name in declared if name not in self._hidden), self._hidden)
        return {legal: name for name, legal in names.items()}

    def _cleaned(self, params: JsonObject) -> JsonObject:
        return self._cleaning.apply(params)

    def _refusal(self, complaints: list[str]) -> Failure:
        """Each complaint starts with the field that it is about."""
        return invalid_params(" ".join(complaints))


def _has_defaults(schema: Json) -> bool:
    if not isinstance(schema, dict):
        return False
    members = [*schema.get("properties", {}).values(), schema.get("items")]
    return any(isinstance(member, dict) and ("default" in member or _has_defaults(member)) for member in members)


def _with_defaults(schema: Json, value: Json) -> Json:
    if isinstance(schema, dict) and isinstance(value, list):
        return [_with_defaults(schema.get("items"), item) for item in value]
    if not (isinstance(schema, dict) and isinstance(value, dict)):
        return value
    filled = dict(value)
    for name, member in schema.get("properties", {}).items():
        if name in value:
            filled[name] = _with_defaults(member, value[name])
        elif isinstance(member, dict) and member.get("default") is not None:
            filled[name] = _with_defaults(member, copy.deepcopy(member["default"]))
    return filled
