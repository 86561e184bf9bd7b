"""Checks of what one part of a catalog says about another: placeholders, and calls to other capabilities."""

import re
from collections.abc import Collection, Iterator

from agent_reach.catalog.expressions import Condition, Expression, paths_in
from agent_reach.catalog.model import Capability, Catalog, ConnectorSpec
from agent_reach.common.exact_json import Json, JsonObject, dumps
from agent_reach.common.problems import Place, Problem, suggest
from agent_reach.core.policy.conditions import TIME_FIELDS
from agent_reach.core.policy.preconditions import CALL_FIELDS
from agent_reach.core.preflight.context import inherited_headers
from agent_reach.core.providers import may_be_provided
from agent_reach.templates import placeholders_in

_ALWAYS_IN_SCOPE = {"idempotency_key"}
_FIELDS = {"now": TIME_FIELDS, "call": CALL_FIELDS}


def check_placeholders(capability: Capability, template: Json, *place: str | int) -> Iterator[Problem]:
    """Every placeholder in `template` must read a parameter or the context."""
    for placeholder in placeholders_in(template):
        name = placeholder.root
        if not (placeholder.reads_context or name in capability.parameters or name in _ALWAYS_IN_SCOPE):
            fix = f"{suggest(name, capability.parameters)} For literal braces, write {{{{{placeholder.name}}}}}."
            yield Problem(place, f"{{{placeholder.name}}} is not a parameter in 'input'. {fix}")


def check_parameter(capability: Capability, name: str, *place: str | int) -> Iterator[Problem]:
    if name not in capability.parameters:
        yield Problem(place, f"{name!r} is not a parameter in 'input'. {suggest(name, capability.parameters)}")


def no_connector(name: str, connectors: Collection[str], *place: str | int) -> Problem:
    return Problem(place, f"No connector is named {name!r}. {suggest(name, connectors)}")


def check_call(catalog: Catalog, name: str, kind: str, params: Collection[str], place: Place) -> Iterator[Problem]:
    """`place` holds a `capability` and its `params`. It must be of this kind, and take parameters of these names."""
    target = catalog.capabilities.get(name)
    if target is None and may_be_provided(catalog, name):
        return  # it is checked when it is registered
    if target is None:
        yield Problem((*place, "capability"), f"No capability is named {name!r}. {suggest(name, catalog.capabilities)}")
    elif target.kind != kind:
        yield Problem((*place, "capability"), f"{name} is of the kind {target.kind}. Name one of the kind {kind}.")
    elif not target.takes_any_name:
        for key in params:
            if key not in target.parameters:
                message = f"{name} has no parameter {key!r}, so 'params' must map it. {suggest(key, target.parameters)}"
                yield Problem((*place, "params", key), message)


def reachable(catalog: Catalog, start: str) -> set[str]:
    """The capabilities that may answer in place of `start`, and itself."""
    found, waiting = set(), [start]
    while waiting:
        name = waiting.pop()
        if name not in found and name in catalog.capabilities:
            found.add(name)
            waiting += [link.capability for link in catalog.capabilities[name].fallback if link.capability]
            waiting += [each.capability for each in catalog.capabilities[name].variants if each.capability]
    return found


def reads_context(connector: ConnectorSpec | None, request: JsonObject) -> bool:
    """Whether a request needs a context, for itself or for one of its connector's headers that it does not set."""
    inherited = inherited_headers(connector, request)
    return any(placeholder.reads_context for placeholder in placeholders_in([request, inherited]))


def mentions(template: Json, *names: str) -> bool:
    """Whether a request or a map of parameters sends one of these values, as a placeholder or bound in SQL."""
    return bool(re.search(rf"[{{:]({'|'.join(map(re.escape, names))})\b", dumps(template)))


def check_condition(capability: Capability, condition: Condition, roots: list[str], place: Place) -> Iterator[Problem]:
    """Each expression must start from one of `roots`, and read only `params` that the capability has."""
    for expression, _ in condition.clauses:
        yield from check_roots(expression, roots, (*place, expression.text))
        for root, *rest in paths_in(expression.tree):
            if root == "params" and root in roots and rest:
                yield from check_parameter(capability, rest[0], *place, expression.text)


def check_roots(expression: Expression, roots: list[str], place: Place) -> Iterator[Problem]:
    for root, *rest in paths_in(expression.tree):
        if root not in roots:
            yield Problem(place, f"{root!r} is not known here. Start with {' or '.join(roots)}.")
        elif root in _FIELDS and rest and rest[0] not in _FIELDS[root]:
            yield Problem(place, f"{root} has no {rest[0]!r}. {suggest(rest[0], _FIELDS[root])}")
