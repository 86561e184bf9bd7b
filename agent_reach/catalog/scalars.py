"""Values that a catalog spells as short text: `30s`, `0.002`, `200/min`, `2.00/day`, an expression."""

import re
from dataclasses import dataclass
from datetime import UTC
from decimal import Decimal
from typing import Any, ClassVar, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from agent_reach.catalog import expressions
from agent_reach.common.exact_json import Json, JsonObject, as_text, preview

MICRO = 1_000_000
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_UNITS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hr": "h", "hour": "h", "day": "d", "week": "w"}
_PERIODS = {"s": "second", "m": "minute", "h": "hour", "d": "day", "w": "week", "month": "month"}
_ALLOWANCE = re.compile(r"\s*([\d.]+)\s*/\s*(\w+(?: (?!per )[a-z]+)?)(?:\s+per\s+context\.([\w-]+))?\s*", re.IGNORECASE)


class Scalar:
    """A value parsed from the catalog's own spelling. The constructor raises `ValueError` with the fix."""

    json_schema: ClassVar[JsonObject]

    def __init__(self, value: Json) -> None:
        self.source = value

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.source == self.source

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        return as_text(self.source)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.source!r})"


def _unit(word: str) -> str:
    word = word.lower()
    return _UNITS.get(word.removesuffix("s"), word)


class Duration(Scalar):
    json_schema: ClassVar[JsonObject] = {"type": "string", "examples": ["500ms", "30s", "5m", "24h"]}

    def __init__(self, value: Json) -> None:
        super().__init__(value)
        match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*([A-Za-z]+)\s*", as_text(value))
        if not match or _unit(match[2]) not in _SECONDS:
            raise ValueError(f"{preview(value)} is not a duration. Write a number and a unit: 500ms, 30s, 5m, 24h, 7d.")
        self.seconds: float = float(match[1]) * _SECONDS[_unit(match[2])]


class Zone(Scalar):
    json_schema: ClassVar[JsonObject] = {"type": "string", "examples": ["Europe/Berlin"]}

    def __init__(self, value: Json) -> None:
        super().__init__(value)
        try:
            self.info = UTC if value == "UTC" else ZoneInfo(as_text(value))
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{value!r} is not a time zone. Write one such as Europe/Berlin.") from None


class Money(Scalar):
    json_schema: ClassVar[JsonObject] = {"type": ["number", "string"], "examples": [0.002]}

    def __init__(self, value: Json) -> None:
        super().__init__(value)
        text = as_text(value).strip()
        micros = (
            Decimal(text) * MICRO
            if re.fullmatch(r"(\d{1,20}(\.\d{0,20})?|\.\d{1,20})([eE][-+]?\d\d?)?", text)
            else None
        )
        if micros is None or micros > 10**9 * MICRO or micros % 1:
            raise ValueError(
                f"{preview(value)} is not an amount. Write a number up to a billion with at most six decimals: 0.002."
            )
        self.micros = int(micros)


def money(micros: int) -> Decimal:
    """Micro-units as an amount with two to six decimals."""
    amount = Decimal(micros) / MICRO
    return amount if micros % 10_000 else amount.quantize(Decimal("0.01"))


@dataclass(frozen=True)
class Rate:
    text: str
    calls: int
    window: float  # seconds
    per: str | None  # the context key that has a limit for each of its values

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ALLOWANCE.fullmatch(text)
        if not match or not match[1].isdecimal() or len(match[1]) > 15 or not int(match[1]):
            raise ValueError(f"{text!r} is not a rate. Write 200/min, 5/10s or '10/hour per context.user'.")
        try:
            window = Duration(match[2] if match[2][0].isdigit() else f"1{match[2]}").seconds
        except ValueError:
            raise ValueError(f"The window of {text!r} is not known. Use s, min, hour, day or week.") from None
        if window < 1:
            raise ValueError(f"The window of {text!r} is too short. Use one of a second or more.")
        return cls(text, int(match[1]), window, match[3])


@dataclass(frozen=True)
class Budget:
    text: str
    micros: int
    period: str  # a calendar period in UTC: second, minute, hour, day, week or month
    per: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ALLOWANCE.fullmatch(text)
        if not match or _unit(match[2]) not in _PERIODS:
            raise ValueError(
                f"{text!r} is not a budget. Write an amount for each hour, day, week or month: "
                "2.00/day, or '0.50/day per context.user'."
            )
        return cls(text, Money(match[1]).micros, _PERIODS[_unit(match[2])], match[3])


def _one_or_many(value: Json) -> list[str]:
    return [as_text(item) for item in (value if isinstance(value, list) else [value])]


class Rates(Scalar):
    """One rate, or a list of rates that all apply."""

    json_schema: ClassVar[JsonObject] = {"type": ["string", "array"], "examples": ["200/min"]}

    def __init__(self, value: Json) -> None:
        super().__init__(value)
        self.all = [Rate.parse(text) for text in _one_or_many(value)]


class Budgets(Scalar):
    """One budget, or a list of budgets that all apply."""

    json_schema: ClassVar[JsonObject] = {"type": ["string", "array"], "examples": ["2.00/day"]}

    def __init__(self, value: Json) -> None:
        super().__init__(value)
        self.all = [Budget.parse(text) for text in _one_or_many(value)]


class Expression(Scalar, expressions.Expression):
    json_schema: ClassVar[JsonObject] = {"type": "string", "description": "A JMESPath expression."}

    def __init__(self, value: Json) -> None:
        if not isinstance(value, str):
            raise ValueError(f"Expected a JMESPath expression, got {preview(value)}.")
        Scalar.__init__(self, value)
        expressions.Expression.__init__(self, value)


class Condition(Scalar, expressions.Condition):
    json_schema: ClassVar[JsonObject] = {"type": "object", "description": "JMESPath expressions and their values."}

    def __init__(self, value: Json) -> None:
        if not isinstance(value, dict):
            raise ValueError(f"Expected expressions and their values, such as {{body.code: 0}}, got {preview(value)}.")
        Scalar.__init__(self, value)
        expressions.Condition.__init__(self, value)


def decode_scalar(kind: Any, value: Json) -> Any:
    return kind(value)
