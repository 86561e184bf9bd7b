"""Finds expressions and conditions that can never be computed, or never hold, wherever they stand."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import msgspec

from agent_reach.catalog.expressions import Condition, Expression, paths_in
from agent_reach.catalog.model import Capability, Catalog
from agent_reach.catalog.scalars import Scalar
from agent_reach.catalog.spec import Spec, parse
from agent_reach.common.exact_json import Json, preview
from agent_reach.common.problems import Place, Problem
from agent_reach.connectors.registry import connector_type
from agent_reach.core.params.variants import forms_of
from agent_reach.core.policy.conditions import CLOCK_TIME, WEEKDAYS
from agent_reach.templates import placeholders_in
from agent_reach.validation.references import check_roots

_REPLY = ["body", "headers", "status"]
_is_a_path = re.compile(r"(context|params)\.[\w.-]+").fullmatch


def check_expressions(catalog: Catalog) -> Iterator[Problem]:
    for name, connector in catalog.connectors.items():
        yield from _check(connector.settings, ("connectors", name, connector.kind))
        if connector.kind == "websocket" and connector.settings.reply_id:
            yield from check_roots(connector.settings.reply_id, _REPLY, ("connectors", name, "websocket", "reply_id"))
    for name, agent in catalog.agents.items():
        yield from _check(agent, ("agents", name))
    for name, capability in catalog.capabilities.items():
        place = ("capabilities", name)
        yield from _check(capability, place)
        yield from _check_requests(catalog, capability, place)
        yield from _check_events(capability, (*place, "events"))


def _check(spec: object, place: Place) -> Iterator[Problem]:
    for here, reading in _readings_in(spec, place):
        for at, expression, wanted in _clauses(reading, here):
            if mistake := expression.mistake():
                yield Problem(at, mistake)
            yield from _check_times(expression, wanted, at)
            for value in wanted if "example_calls" not in here[2:] else ():
                yield from _check_wanted(expression, value, at)


def _check_times(expression: Expression, wanted: list[Json], place: Place) -> Iterator[Problem]:
    """A day or a time that is spelled another way would never match."""
    fields = {rest[0] for root, *rest in paths_in(expression.tree) if root == "now" and rest}
    quoted = re.findall(r"'([^']*)'", expression.text) if fields else []
    for value in [*quoted, *(wanted if expression.text == "now.weekday" else ())]:
        if "weekday" in fields and value not in WEEKDAYS and str(value).lower()[:3] in WEEKDAYS:
            yield Problem(place, f"now.weekday is never {preview(value)}. Write one of: {', '.join(WEEKDAYS)}.")
        elif "time" in fields and re.match(r"\d\d?:", str(value)) and not CLOCK_TIME.fullmatch(value):
            yield Problem(place, f"now.time cannot be compared with {preview(value)}. Write a time as '09:00'.")


def _check_wanted(expression: Expression, wanted: Json, place: Place) -> Iterator[Problem]:
    if not isinstance(wanted, str):
        return
    named = [each.name for each in placeholders_in(wanted) if each.root in ("context", "params")]
    if path := next(iter(named), wanted if _is_a_path(wanted) else None):
        fix = f'Compare the two in the expression: {{"{expression.text} == {path}": true}}'
        yield Problem(place, f"A condition's value is taken as it is written, so {preview(wanted)} is only text. {fix}")
    elif expression.text == "status":
        yield Problem(place, f"A status is a number, and never the text {preview(wanted)}. Write one, or a list.")


def _check_requests(catalog: Catalog, capability: Capability, place: Place) -> Iterator[Problem]:
    connector = catalog.connectors.get(capability.connector or "")
    if connector is None or capability.kind == "subscription" or not _has_readings(connector.kind):
        return
    for within, form in forms_of(capability):
        with suppress(ValueError):  # a malformed request is reported where it is compiled
            request, here = parse(connector_type(connector.kind).Request, form.request), (*place, *within, "request")
            yield from _check(request, here)
            if connector.kind == "websocket" and request.reply_when:
                for at, expression, _ in _clauses(request.reply_when, (*here, "reply_when")):
                    yield from check_roots(expression, _REPLY, at)


@cache
def _has_readings(kind: str) -> bool:
    """Whether its requests can hold expressions. Most cannot, and so need not be parsed again."""
    fields = msgspec.structs.fields(connector_type(kind).Request)
    return any(re.search("Expression|Condition", str(field.type)) for field in fields)


def _check_events(capability: Capability, place: Place) -> Iterator[Problem]:
    events = capability.events
    readings = {("when",): events.when, ("id",): events.id, ("extract",): events.extract}
    for keys, reading in [*readings.items(), *((("filter", name), each) for name, each in events.filter.items())]:
        for at, expression, _ in _clauses(reading, (*place, *keys)) if reading else ():
            yield from check_roots(expression, ["body", "headers"], at)
            for root, *rest in paths_in(expression.tree):
                if root == "headers" and rest and rest[0] != rest[0].lower():
                    yield Problem(at, f"A message's headers are in lower case. Write {rest[0].lower()!r}.")


def _clauses(reading: Expression | Condition, place: Place) -> Iterator[tuple[Place, Expression, list[Json]]]:
    if isinstance(reading, Condition):
        yield from (((*place, expression.text), expression, wanted) for expression, wanted in reading.clauses)
    else:
        yield place, reading, []


def _readings_in(value: object, place: Place) -> Iterator[tuple[Place, Expression | Condition]]:
    """Every expression and condition in a spec, so that a new key is checked without being listed here."""
    if isinstance(value, Expression | Condition):
        yield place, value
    elif isinstance(value, Spec):
        for key, member in zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True):
            if member and isinstance(member, (Spec, Scalar, tuple, dict)):
                yield from _readings_in(member, (*place, key))
    elif isinstance(value, tuple | dict):
        for index, member in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(member, (Spec, Scalar)):  # which plain JSON, such as a schema, never holds
                yield from _readings_in(member, (*place, index))
