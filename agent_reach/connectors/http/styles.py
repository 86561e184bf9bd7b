"""OpenAPI's parameter styles. A value is escaped before it is joined, so it never reads as a delimiter."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import TypeAlias
from urllib.parse import quote

from agent_reach.common.exact_json import Json, as_text, dumps
from agent_reach.connectors.http.spec import Style

Escape: TypeAlias = Callable[[str], str]
Pairs: TypeAlias = list[tuple[str, str]]

PAIR_STYLES = ("form", "spaceDelimited", "pipeDelimited", "tabDelimited", "deepObject", "json")
HEADER_STYLES = ("simple", "spaceDelimited", "pipeDelimited", "tabDelimited", "json")
PATH_STYLES = (*HEADER_STYLES, "label", "matrix")

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
_needs_no_escape = re.compile(r"[A-Za-z0-9_.~-]*").fullmatch


def percent_encode(text: str) -> str:
    return text if _needs_no_escape(text) else quote(text, safe="")


def _keep_reserved(text: str) -> str:
    """`allowReserved`, less the characters that would end the value or change it."""
    return quote(text, safe=":/?@!$'()*,")


def spell(value: Json) -> str:
    """One value as text. A fraction is written out, since few servers read `1E-7` outside JSON."""
    if isinstance(value, Decimal) and abs(value.adjusted()) < 100:
        return f"{value:f}"
    return as_text(value)


def joined(name: str, value: Json, style: Style, escape: Escape) -> str:
    """A value as one piece of a path or header."""
    kind = style.style or "simple"
    if kind == "json":
        return escape(dumps(value))
    if kind == "matrix":
        spelled = pairs(name, value, Style(explode=bool(style.explode)))
        return "".join(f";{key}={text}" if text else f";{key}" for key, text in spelled)
    members = _members(value, escape, "=" if style.explode else None)
    if kind == "label":
        return "." + ("." if style.explode else ",").join(members)
    return _delimiter(kind, escape).join(members)


def pairs(name: str, value: Json, style: Style) -> Pairs:
    """A value as the escaped names and values of a query, a form or cookies."""
    escape = _keep_reserved if style.allow_reserved else percent_encode
    kind, key = style.style or "form", percent_encode(name)
    if kind == "json":
        return [(key, escape(dumps(value)))]
    if not isinstance(value, (dict, list)):
        return [(key, escape(spell(value)))]
    if kind == "deepObject":
        return _deep_pairs(key, value, escape)
    if not (kind == "form" if style.explode is None else style.explode):
        return [(key, _delimiter(kind, escape).join(_members(value, escape)))] if value else []
    fields = value.items() if isinstance(value, dict) else [(name, value)]
    return [(percent_encode(field), text) for field, member in fields for text in _members(listed(member), escape)]


def listed(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]


def _delimiter(kind: str, escape: Escape) -> str:
    return escape(_DELIMITERS[kind]) if kind in _DELIMITERS else ","


def _members(value: Json, escape: Escape, between: str | None = None) -> list[str]:
    """An array's items, or an object's keys and values: in turn, or paired by `between`. Null is left out."""
    if not isinstance(value, dict):
        return [escape(spell(item)) for item in listed(value) if item is not None]
    fields = [(escape(key), escape(spell(member))) for key, member in value.items() if member is not None]
    return [between.join(field) for field in fields] if between else [text for field in fields for text in field]


def _deep_pairs(key: str, value: Json, escape: Escape) -> Pairs:
    """OpenAPI defines one level. Deeper ones, and arrays, are spelled as Rails, PHP and Stripe read them."""
    if not isinstance(value, (dict, list)):
        return [] if value is None else [(key, escape(spell(value)))]
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return [
        pair
        for field, member in members
        for pair in _deep_pairs(f"{key}%5B{percent_encode(str(field))}%5D", member, escape)
    ]
