"""Numbers, times and values, as a page shows them. Times are in UTC."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

import msgspec

from agent_reach.catalog.scalars import money
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json
from agent_reach.core.audit.display import plain, script_in

_SPANS = ((86400, "day"), (3600, "hour"), (60, "minute"))
_LAST_MOMENT = 253_402_300_799 * 10**6  # of the year 9999


def link(path: str, /, **query: object) -> str:
    """An address. Names go in its query, where a name such as `..` or `a/b` stays a name."""
    return f"{path}?{urlencode({name: value for name, value in query.items() if value})}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def share(part: float, whole: float = 1) -> str:
    """A percentage, which never rounds some to none, or nearly all to all."""
    if not whole:
        return "–"
    percent = 100 * part / whole
    return f"{min(max(percent, 0.1), 99.9):.1f}%".replace(".0%", "%") if 0 < part < whole else f"{percent:.0f}%"


def amount(micros: int) -> str:
    return f"{money(round(micros, -4) if micros >= 100_000 else micros):,}"


def duration(microseconds: float) -> str:
    milliseconds = float(microseconds) / 1000
    if milliseconds < 999.5:
        return f"{max(milliseconds, 0.1):.1f} ms" if 0 < milliseconds < 10 else f"{milliseconds:.0f} ms"
    return f"{milliseconds / 1000:.1f} s" if milliseconds < 120_000 else span(milliseconds / 1000)


def span(seconds: float) -> str:
    for length, unit in _SPANS:
        if seconds >= length:
            return counted(round(seconds / length), unit)
    return "less than a minute"


def moment(instant: str | int) -> datetime:
    """The time given as RFC 3339 text, or as microseconds since the epoch."""
    return datetime.fromisoformat(instant) if isinstance(instant, str) else datetime.fromtimestamp(instant / 1e6, UTC)


def clock(instant: str | int) -> str:
    return f"{moment(instant):%-d %b %Y, %H:%M:%S} UTC"


def field_time(microseconds: int) -> str:
    """A time as a form's field takes it, to the millisecond. Empty for zero."""
    if not microseconds:
        return ""
    at = moment(min(microseconds, _LAST_MOMENT)).replace(tzinfo=None)
    return at.isoformat(timespec="milliseconds").removesuffix(".000")


def relative(instant: str | int) -> str:
    ahead = moment(instant).timestamp() - time.time()
    if ahead > 1:
        return f"in {span(ahead)}"
    return f"{span(-ahead)} ago" if ahead <= -60 else "just now"


def text(value: Json) -> str:
    """A value as text. Characters that would hide or reorder what an approver reads are spelled out."""
    is_nested = isinstance(value, (dict, list))
    spelled = msgspec.json.format(exact_json.dumps(value)) if is_nested else exact_json.as_text(value)
    return "\n".join(map(plain, spelled.replace("\r\n", "\n").split("\n"))) or '""'


def brief(members: Json, length: int = 110) -> str:
    """Parameters, on one line."""
    pairs = members.items() if isinstance(members, dict) else [("value", members)]
    line = ", ".join(f"{name}: {exact_json.as_text(value)[:length]}" for name, value in pairs)
    return plain(line if len(line) <= length else line[: length - 1] + "…")


def parsed(encoded: str) -> Json:
    """JSON that was cut short stays text."""
    try:
        return exact_json.loads(encoded)
    except ValueError:
        return encoded


FILTERS: dict[str, Callable[..., Any]] = {
    "field_time": field_time,
    "number": "{:,}".format,
    "script": lambda record: "\n".join(script_in(record)),
    **{each.__name__: each for each in (counted, share, amount, duration, span, clock, relative, text, brief, parsed)},
}
