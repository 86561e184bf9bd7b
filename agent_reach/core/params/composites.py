"""One value that an upstream takes as several: a period's two ends, or the pieces of a compound name."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta

from agent_reach.common.exact_json import Json, JsonObject, as_text
from agent_reach.core.params.rules import UnreadableError
from agent_reach.templates import Text

_PERIOD = re.compile(r"(\d{4})(?:[- ]?([QHW])(\d\d?)|-(\d\d)(?:-(\d\d))?)?", re.IGNORECASE | re.ASCII)
_MONTHS = {"Q": 3, "H": 6}
_LAST_MOMENT = "T23:59:59.999999"


class Period:
    """`timed` makes an inclusive end the last moment of its day, for a format that may show the time."""

    names = ("start", "end")

    def __init__(self, inclusive: bool, timed: bool) -> None:
        self._overlap = timedelta(days=inclusive)
        self._end_time = _LAST_MOMENT if inclusive and timed else ""

    def send(self, value: Json) -> JsonObject:
        with suppress(ValueError, OverflowError):
            start, after = _span(as_text(value).strip())
            return {"start": start.isoformat(), "end": (after - self._overlap).isoformat() + self._end_time}
        raise UnreadableError("a period such as 2024, 2024H2, 2024Q3, 2024-07, 2024-W27 or 2024-07-31")

    def read(self, parts: JsonObject) -> Json:
        start, end = (datetime.fromisoformat(as_text(parts[name])).date() for name in self.names)
        months = [f"{start.year}{unit}{(start.month - 1) // length + 1}" for unit, length in _MONTHS.items()]
        for name in [f"{start:%Y}", *months, f"{start:%Y-%m}", f"{start:%G-W%V}", f"{start}"]:
            if _span(name) == (start, end + self._overlap):
                return name
        raise UnreadableError


def _span(text: str) -> tuple[date, date]:
    """The first day, and the day after the last."""
    if not (match := _PERIOD.fullmatch(text)):
        raise ValueError
    year, unit, number, month, day = int(match[1]), (match[2] or "").upper(), *match.group(3, 4, 5)
    if day or unit == "W":
        start = date(year, int(month), int(day)) if day else date.fromisocalendar(year, int(number), 1)
        return start, start + timedelta(days=1 if day else 7)
    length = _MONTHS[unit] if unit else 1 if month else 12
    first = (int(number or month or 1) - 1) * length
    years, last = divmod(first + length, 12)
    return date(year, first + 1, 1), date(year + years, last + 1, 1)


class Split:
    """Splits a value by a template such as `{owner}/{repo}`. Each piece ends at the first separator after it."""

    def __init__(self, template: str) -> None:
        self._text = Text(template)
        self.names = tuple(placeholder.name for placeholder in self._text.placeholders)
        pattern = ""
        for part, following in zip(self._text.parts, [*self._text.parts[1:], ""], strict=True):
            if not isinstance(part, str):
                if not isinstance(following, str) or "." in part.name:
                    raise ValueError("Write plain names with a separator between them: '{owner}/{repo}'.")
                # Atomic, so that text that does not match is refused in one pass.
                pattern += f"(?>(.+?){re.escape(following)})" if following else "(.+)"
            elif not pattern:
                pattern = re.escape(part)
        if not self.names:
            raise ValueError("Name the pieces: '{owner}/{repo}'.")
        self._pattern = re.compile(pattern, re.DOTALL)

    def send(self, value: Json) -> JsonObject:
        if not (match := self._pattern.fullmatch(as_text(value))):
            raise UnreadableError(f"text of the form {self._text.source}")
        return dict(zip(self.names, match.groups(), strict=True))

    def read(self, parts: JsonObject) -> Json:
        return self._text.render(parts)
