"""The ways in which an upstream spells one value. Each raises `UnreadableError` for a value that it cannot carry."""

import base64
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Protocol
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from agent_reach.catalog.parameters import MappingSpec
from agent_reach.common.exact_json import Json, JsonObject, as_text, canonical, preview
from agent_reach.common.params.reading import decode
from agent_reach.common.params.shapes import is_whole
from agent_reach.core.params.rules import EXACT, UnreadableError, amount_of, check_date_pattern

_EPOCH = datetime.fromtimestamp(0, UTC)
_TICKS = {"unix": timedelta(seconds=1), "unix_ms": timedelta(milliseconds=1)}


class Format(Protocol):
    def send(self, value: Json) -> Json: ...

    def read(self, value: Json) -> Json:
        """May raise any `ValueError` or `ArithmeticError`."""


class Table:
    """Values are matched by their spelling, since XML and forms turn 1 into "1". Of two names, the first is read."""

    def __init__(self, values: JsonObject, names_are_text: bool) -> None:
        self._sent = values
        self._names: dict[str, Json] = {}
        for name, value in values.items():
            try:
                self._names.setdefault(_spelling(value), name if names_are_text else decode(name))
            except ValueError:
                raise ValueError(f"The parameter cannot be {name!r}. Put the agent's value on the left.") from None

    def send(self, value: Json) -> Json:
        if (name := as_text(value)) not in self._sent:
            raise UnreadableError(f"one of {preview(list(self._sent), 400)}")
        return self._sent[name]

    def read(self, value: Json) -> Json:
        if (spelling := _spelling(value)) not in self._names:
            raise UnreadableError
        return self._names[spelling]


def _spelling(value: Json) -> str:
    return value if isinstance(value, str) else canonical(value).decode()


class Date:
    """The agent's side is ISO 8601. A time with no offset is taken to be in the upstream's zone."""

    def __init__(self, pattern: str, zone: str | None) -> None:
        self._pattern, self._tick = pattern, _TICKS.get(pattern)
        if not self._tick:
            check_date_pattern(pattern)
        try:
            self._zone = ZoneInfo(zone) if zone else None
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{zone!r} is not a time zone. Write one such as Asia/Shanghai.") from None
        self._has_time = bool(self._tick or re.search("%[HIXc]", pattern))

    def send(self, value: Json) -> Json:
        try:
            moment = datetime.fromisoformat(value)
            if moment.tzinfo is None:
                moment = moment.replace(tzinfo=self._zone or UTC)
            elif self._zone or self._has_time:
                moment = moment.astimezone(self._zone or UTC)
        except (TypeError, ValueError, OverflowError):
            raise UnreadableError("a date such as 2024-07-31 or 2024-07-31T09:30:00Z") from None
        return (moment - _EPOCH) // self._tick if self._tick else moment.strftime(self._pattern)

    def read(self, value: Json) -> Json:
        if self._tick:
            microseconds = amount_of(value) * (self._tick // timedelta(microseconds=1))
            return (_EPOCH + timedelta(microseconds=int(microseconds))).astimezone(self._zone or UTC).isoformat()
        moment = datetime.strptime(as_text(value), self._pattern)  # noqa: DTZ007
        if not self._has_time:
            return moment.date().isoformat()
        return moment.replace(tzinfo=moment.tzinfo or self._zone).isoformat()


class Scale:
    """An amount in whole minor units: with 100, 12.50 is 1250."""

    def __init__(self, factor: int) -> None:
        self._factor = factor
        self._unit = EXACT.divide(1, Decimal(factor))
        if str(factor).rstrip("0") != "1":
            raise ValueError("A scale is a power of ten, such as 100 for cents.")

    def send(self, value: Json) -> Json:
        if not is_whole(units := EXACT.multiply(amount_of(value), self._factor)):
            raise UnreadableError(f"a multiple of {self._unit:f}")
        return int(units)

    def read(self, value: Json) -> Json:
        return EXACT.multiply(amount_of(value), self._unit)


class Affixes:
    def __init__(self, prefix: str, suffix: str, is_text: bool) -> None:
        self._prefix, self._suffix, self._is_text = prefix, suffix, is_text
        self._inside = re.compile(f"{re.escape(prefix)}(.*){re.escape(suffix)}", re.DOTALL)

    def send(self, value: Json) -> Json:
        return f"{self._prefix}{as_text(value)}{self._suffix}"

    def read(self, value: Json) -> Json:
        if not (match := self._inside.fullmatch(as_text(value))):
            raise UnreadableError
        return match[1] if self._is_text else decode(match[1])


class Base64:
    def __init__(self, is_text: bool) -> None:
        self._is_text = is_text

    def send(self, value: Json) -> Json:
        return base64.b64encode(as_text(value).encode()).decode()

    def read(self, value: Json) -> Json:
        text = base64.b64decode("".join(as_text(value).split()), validate=True).decode()  # MIME breaks it into lines
        return text if self._is_text else decode(text)


def formats_of(spec: MappingSpec, is_text: bool) -> list[Format]:
    """In the order in which they apply on the way out. `is_text` says whether the agent's value is a string."""
    formats: list[Format] = []
    if spec.values is not None:
        formats.append(Table(spec.values, is_text))
    if spec.date is not None:
        formats.append(Date(spec.date, spec.timezone))
    if spec.scale:
        formats.append(Scale(spec.scale))
    if spec.prefix or spec.suffix:
        formats.append(Affixes(spec.prefix, spec.suffix, is_text or bool(formats)))
    if spec.base64:
        formats.append(Base64(is_text or bool(formats)))
    return formats
