"""Conditions that guard something, and so must never hold by accident.

In JMESPath a missing field is null, and null is not 'closed', so `status != 'closed'` would pass a reply that has no
status. Here a value that is missing, null or of another type than it is compared with raises `Doubt` instead. A
condition that means null says so: by wanting null, comparing with it, or through `not_null`.
"""

import re
from datetime import datetime
from typing import Any

from agent_reach.catalog.expressions import NUMERAL, Condition, Interpreter, is_number, same
from agent_reach.catalog.scalars import Zone
from agent_reach.common.exact_json import Json, JsonObject

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
TIME_FIELDS = ("weekday", "date", "time", "hour", "day", "month")
CLOCK_TIME = re.compile(r"([01]\d|2[0-4]):[0-5]\d")

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_lenient = Interpreter()


class Doubt(ValueError):
    """The condition cannot be evaluated. Its text names no value, which the reader may not be allowed to see."""


class _Absent(Doubt):
    pass


class _Strict(Interpreter):
    def visit(self, node: Any, *arguments: Any, **options: Any) -> Json:
        found = self.visit_nullable(node, *arguments)
        if found is None and node["type"] != "literal":
            last = node["children"][-1] if node["type"] == "subexpression" else node
            raise Doubt(f"{last['value']} is null" if last["type"] == "field" else "a value is null or mistyped")
        return found

    def visit_nullable(self, node: Any, value: Json) -> Json:
        if node["type"] != "subexpression":
            return super().visit(node, value)
        *path, last = node["children"]
        for step in path:
            value = self.visit(step, value)
        return self.visit_nullable(last, value)

    def visit_field(self, node: Any, value: Json) -> Json:
        if not isinstance(value, dict) or node["value"] not in value:
            raise _Absent(f"{node['value']} is missing")
        return value[node["value"]]

    def visit_function_expression(self, node: Any, value: Json) -> Json:
        if node["value"] == "not_null":
            return _lenient.visit(node, value)
        if node["value"] == "contains":
            within, sought = (self.visit(child, value) for child in node["children"])
            if isinstance(within, list) and within:
                _check_type(sought, within)
        return super().visit_function_expression(node, value)

    def visit_not_expression(self, node: Any, value: Json) -> Json:
        return not self._truth(node["children"][0], value)

    def visit_and_expression(self, node: Any, value: Json) -> Json:
        return all(self._truth(child, value) for child in node["children"])

    def visit_or_expression(self, node: Any, value: Json) -> Json:
        return any(self._truth(child, value) for child in node["children"])

    def _truth(self, node: Any, value: Json) -> Json:
        found = self.visit(node, value)
        _check_type(found, [True])  # or the text "false" would be true
        return found

    def visit_comparator(self, node: Any, value: Json) -> Json:
        if any(child["type"] == "literal" and child["value"] is None for child in node["children"]):
            for child in node["children"]:
                self.visit_nullable(child, value)
        else:
            left, right = (self.visit(child, value) for child in node["children"])
            _check_type(left, [right])
            if isinstance(left, str) and node["value"] not in ("eq", "ne"):
                _check_order(left, right)
        return _lenient.visit(node, value)


class _Nullable(Interpreter):
    """Evaluates a clause that wants null: the clause's own value may be null, but nothing on the way to it."""

    def visit(self, node: Any, *arguments: Any, **options: Any) -> Json:
        return _strict.visit_nullable(node, *arguments)


_strict, _nullable = _Strict(), _Nullable()


def first_unmet(condition: Condition, facts: Json) -> str | None:
    """The first expression that lacks its value. Raises `Doubt`."""
    for expression, wanted in condition.clauses:
        try:
            found = expression.search(facts, _nullable if None in wanted else _strict)
            if None not in wanted:
                _check_type(found, wanted)
        except ValueError as error:
            kind = type(error) if isinstance(error, Doubt) else Doubt
            raise kind(f"in {expression.text}, {error}") from None
        if not any(same(found, value) for value in wanted):
            return expression.text
    return None


def may_hold(condition: Condition, facts: Json) -> bool:
    """Whether a condition switches its guard on. In doubt it does, but a parameter that is left out is no doubt."""
    try:
        return first_unmet(condition, facts) is None
    except _Absent:
        return condition.holds(facts)
    except Doubt:
        return True


def local_time(zone: Zone, moment: float) -> JsonObject:
    """The fact `now`, for a moment since the epoch."""
    now = datetime.fromtimestamp(moment, zone.info)
    values = (WEEKDAYS[now.weekday()], now.date().isoformat(), f"{now:%H:%M}", now.hour, now.day, now.month)
    return {"now": dict(zip(TIME_FIELDS, values, strict=True))}


def _check_type(found: Json, others: list[Json]) -> None:
    if _type_of(found) not in map(_type_of, others):
        raise Doubt(f"{_type_of(found)} is compared with {_type_of(others[0]) if others else 'nothing'}")


def _check_order(left: str, right: str) -> None:
    """As text, "$900" comes before "$95", and "N/A" after any amount."""
    if not any(is_one(left) and is_one(right) for is_one in (NUMERAL.fullmatch, _DATE.match, CLOCK_TIME.fullmatch)):
        raise Doubt("text is ordered that is neither two numbers nor two dates")


def _type_of(value: Json) -> str:
    names = {str: "text", bool: "a boolean", list: "a list", dict: "an object"}
    return "a number" if is_number(value) else names.get(type(value), "null")
