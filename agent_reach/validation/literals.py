"""Finds what was meant as a placeholder, and would be sent or shown as the very text that was typed."""

import re
from collections.abc import Collection, Iterator

import msgspec

from agent_reach.catalog.model import Agent, Capability, Catalog, ConnectorSpec
from agent_reach.catalog.scalars import Scalar
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.problems import Place, Problem, suggest
from agent_reach.connectors.registry import connector_type
from agent_reach.core.params.variants import forms_of
from agent_reach.templates import Placeholder, placeholders_in

_WITH_TEMPLATED_HEADERS = ("http", "grpc", "mcp")
_IN_THE_REQUEST = "Put it in a capability's request."
_BIND = "To set a parameter from the context, give the grant `bind: {NAME: context.KEY}`."
_SCALARS = {"string", "integer", "number", "boolean", "null"}
# Keys of a request in which nothing is filled in, beside those that its connector calls `verbatim`.
_FIXED = {("content_type",), ("soap", "action"), ("parts", "*", "content_type")}
# As other template languages spell one: { id }, {{ id }}, {ids[0]} and {id|upper}.
_NEAR_PLACEHOLDER = re.compile(r"\{\{?(?= |[\w.-]+[ \[|]) *([\w.-]+) *(?:[\[|][^{}]*)?\}\}?")


def check_literals(catalog: Catalog) -> Iterator[Problem]:
    for name, credential in catalog.credentials.items():
        yield from _no_context(credential, ("credentials", name), "All calls share a credential's settings.")
    for name, connector in catalog.connectors.items():
        yield from _check_connector(connector, ("connectors", name))
    for name, agent in catalog.agents.items():
        yield from _check_agent(agent, ("agents", name))
    for name, capability in catalog.capabilities.items():
        place = ("capabilities", name)
        yield from _check_capability(capability, place)
        if (used := catalog.connectors.get(capability.connector or "")) and capability.kind != "subscription":
            for within, form in forms_of(capability):
                yield from _check_request(form, used.kind, (*place, *within, "request"))


def _check_connector(spec: ConnectorSpec, place: Place) -> Iterator[Problem]:
    if spec.health:
        yield from _no_context(spec.health.params, (*place, "health", "params"), "A probe has no context.")
    if not connector_type(spec.kind).__module__.startswith("agent_reach."):
        return  # an installed connector may fill in its own settings
    for here, text in _texts(spec.settings, (*place, spec.kind)):
        key = str(here[3])
        for placeholder in placeholders_in(text):
            if key == "headers" and spec.kind in _WITH_TEMPLATED_HEADERS:
                if not placeholder.reads_context:
                    fix = f"{_IN_THE_REQUEST} For literal braces, write {{{{{placeholder.name}}}}}."
                    yield Problem(here, f"This reads only the context, and not {{{placeholder.name}}}. {fix}")
                yield from _check_context_key(placeholder, here)
            elif placeholder.reads_context or key in ("base_url", "url"):
                yield _as_text(placeholder, here, f"{_IN_THE_REQUEST} For a variable, write ${{NAME}}.")


def _check_agent(agent: Agent, place: Place) -> Iterator[Problem]:
    for position, grant in enumerate(agent.allow):
        here = (*place, "allow", position)
        yield from _no_context(grant.params, (*here, "params"), _BIND)
        yield from _no_context(getattr(grant.approval, "reason", ""), (*here, "approval", "reason"), "Reword it.")
        for key in grant.require_context:
            if key.startswith(("context.", "{")):
                bare = key.strip("{}").removeprefix("context.")
                yield Problem((*here, "require_context"), f"This lists the context's own keys. Write {bare}.")


def _check_capability(capability: Capability, place: Place) -> Iterator[Problem]:
    for name, schema in capability.parameters.items():
        for key in ("default", "const", "enum") if isinstance(schema, dict) else ():
            if key in schema:
                yield from _no_context(schema[key], (*place, "input", "properties", name, key), _BIND)
    for key in ("mapping", "clean"):
        yield from _no_context(getattr(capability, key), (*place, key), _IN_THE_REQUEST)
    if poll := capability.events.poll:
        yield from _no_context(poll.params, (*place, "events", "poll", "params"), "A poll has no context.")
    said: dict[Place, str | None] = {("approval", "reason"): getattr(capability.approval, "reason", "")}
    said |= {("preconditions", n, "message"): each.message for n, each in enumerate(capability.preconditions)}
    said |= {("response", "errors", n, "meaning"): each.meaning for n, each in enumerate(capability.response.errors)}
    for keys, text in said.items():
        for placeholder in placeholders_in(text):
            if placeholder.reads_context or placeholder.root in ("params", "result", *capability.parameters):
                yield _as_text(placeholder, (*place, *keys), "Reword it: its reader has the call's parameters.")


def _check_request(capability: Capability, kind: str, place: Place) -> Iterator[Problem]:
    """Braces can be meant literally. So a text is blamed for naming a parameter only if nothing else sends that."""
    verbatim, request = connector_type(kind).verbatim, capability.request
    fixed = {path: text for path, text in _texts(request, ()) if path[0] in verbatim or _is_fixed(path)}
    live = {path: text for path, text in _texts(request, ()) if path not in fixed}
    filled = [(path, each) for path, text in live.items() for each in placeholders_in(text)]
    unsent = capability.parameters.keys() - {each.root for _, each in filled}

    def is_meant(name: str) -> bool:
        return name.startswith("context.") or name.partition(".")[0] in unsent

    for path, placeholder in filled:
        yield from _check_has_value(capability, placeholder, (*place, *path))
    for path, text in fixed.items():
        yield from _check_fixed(capability, str(path[0]), text, (*place, *path))
    for path, text in live.items():
        for match in _NEAR_PLACEHOLDER.finditer(text) if "{" in text else ():
            if is_meant(name := match[1]):
                fix = f"Write {{{name}}}, or {{{name}.part}} for a field or an item."
                yield Problem((*place, *path), f"{match[0]} is not a placeholder, and would be sent as it is. {fix}")
        for name in re.findall(r"/[:<](\w+)>?(?=/|$)", text) if path == ("path",) else ():
            if name in unsent:
                yield Problem((*place, *path), f"{name} would be sent as it is. Write {{{name}}}.")
    yield from _check_keys({key: request[key] for key in request.keys() - verbatim}, unsent, place)


def _check_fixed(capability: Capability, key: str, text: str, place: Place) -> Iterator[Problem]:
    parameters, fix = capability.parameters, "Write a capability or a variant for each value."
    if key == "graphql":  # outside its strings, {id} selects a field
        text, fix = " ".join(text.split('"')[1::2]), "Declare a $variable, and give its value under 'variables'."
    elif key == "statement":  # whose own check knows the parameters
        parameters, fix = {}, "Write :context.KEY, outside quotes."
    for placeholder in placeholders_in(text):
        if placeholder.reads_context or placeholder.root in parameters:
            yield _as_text(placeholder, place, fix)


def _check_keys(template: Json, unsent: Collection[str], place: Place) -> Iterator[Problem]:
    if not isinstance(template, dict | list):
        return
    for key, member in template.items() if isinstance(template, dict) else enumerate(template):
        for placeholder in placeholders_in(key):
            if placeholder.reads_context or placeholder.root in unsent:
                yield _as_text(placeholder, (*place, key), "For keys that vary, send a whole object parameter.")
        if isinstance(member, dict) and list(member.values()) == [None]:
            (name,) = member
            if name.startswith("context.") or (name in unsent and place[-1] != "request"):
                yield Problem((*place, key), f'Without quotes, YAML reads {{{name}}} as a map. Write "{{{name}}}".')
        yield from _check_keys(member, unsent, (*place, key))


def _check_has_value(capability: Capability, placeholder: Placeholder, place: Place) -> Iterator[Problem]:
    """A placeholder that reads nothing leaves its key out, which would widen the request."""
    yield from _check_context_key(placeholder, place)
    schema: JsonObject = {"properties": capability.parameters}
    if placeholder.reads_context or capability.mapping:  # a mapping can split a value, and has its own check
        return
    for position, key in enumerate(placeholder.name.split(".")):
        declared, types = schema.get("properties"), schema.get("type", "object")
        if position and set(map(str, types if isinstance(types, list) else [types])) <= _SCALARS:
            yield Problem(place, f"{{{placeholder.name}}} never has a value, as a {types} has no fields.")
        if not isinstance(declared, dict):
            return
        if key not in declared and schema.get("additionalProperties") is False and "patternProperties" not in schema:
            yield Problem(place, f"{{{placeholder.name}}} never has a value. {suggest(key, declared)}")
        if not isinstance(member := declared.get(key), dict):
            return
        schema = member


def _check_context_key(placeholder: Placeholder, place: Place) -> Iterator[Problem]:
    if placeholder.reads_context and placeholder.name.count(".") > 1:
        yield Problem(place, f"{{{placeholder.name}}} never has a value, as a context's values are text.")


def _is_fixed(path: Place) -> bool:
    return path in _FIXED or (len(path) == 3 and (path[0], "*", path[2]) in _FIXED)


def _no_context(value: object, place: Place, fix: str) -> Iterator[Problem]:
    for here, text in _texts(value, place):
        yield from (_as_text(each, here, fix) for each in placeholders_in(text) if each.reads_context)


def _as_text(placeholder: Placeholder, place: Place, fix: str) -> Problem:
    return Problem(place, f"{{{placeholder.name}}} is not filled in here, and would stay that very text. {fix}")


def _texts(value: object, place: Place) -> Iterator[tuple[Place, str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, Scalar):
        yield from _texts(value.source, place)
    elif isinstance(value, msgspec.Struct):
        yield from _texts(dict(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)), place)
    elif isinstance(value, dict | list | tuple):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(member, (*place, key))
