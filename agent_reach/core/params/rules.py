"""The cleaning rules that a catalog opts into. What a rule cannot read for certain, it refuses."""

import re
from contextlib import suppress
from datetime import datetime
from decimal import Context, Decimal

from agent_reach.catalog.parameters import CleanSpec, Texts
from agent_reach.common.exact_json import Json, as_text
from agent_reach.common.params.cleaning import trimmed
from agent_reach.common.params.reading import MAX_DIGITS

EXACT = Context(prec=4 * MAX_DIGITS)

_HALF_WIDTH = {0x3000: " ", 0xFFE5: "¥"} | {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
_YEAR_FIRST = re.compile(r"(\d{4}) ?[-/.年] ?(\d\d?) ?[-/.月] ?(\d\d?) ?[日号]?|(\d{4})(\d\d)(\d\d)")
_MONTH_BY_NAME = ("%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y", "%B %d %Y", "%b %d %Y")
# 1,234 is a thousand times more in some countries than in others. 1,234.50 and 1,234,567 have one reading.
_AMOUNT = re.compile(r"[-+]?(\d+(\.\d+)?|\d{1,3}(,\d{3})+\.\d+|\d{1,3}(,\d{3}){2,})", re.ASCII)


class UnreadableError(ValueError):
    """A value cannot be read. The error's text says what was expected."""


def amount_of(value: Json) -> Decimal:
    text = format(value, "f") if isinstance(value, Decimal) else as_text(value)
    if len(text) > MAX_DIGITS or not _AMOUNT.fullmatch(text):
        raise UnreadableError("an amount such as 1234.50")
    return Decimal(text.replace(",", ""))


def check_date_pattern(pattern: str) -> None:
    try:
        moment = datetime.fromisoformat("2024-07-01T00:00Z")
        names_a_year = datetime.strptime(moment.strftime(pattern), pattern).year == moment.year  # noqa: DTZ007
    except (ValueError, re.error):
        names_a_year = False
    if not names_a_year:
        raise ValueError(f"{pattern!r} is not a date pattern with a year. Write one such as '%d/%m/%Y %H:%M:%S'.")


class Rules:
    """One parameter's rules. The constructor raises `ValueError` for a bad pattern, and a call `UnreadableError`."""

    def __init__(self, spec: CleanSpec) -> None:
        self._spec = spec
        self._prefixes, self._suffixes = _longest_first(spec.strip_prefix), _longest_first(spec.strip_suffix)
        self._patterns = _listed(spec.date_patterns)
        for pattern in self._patterns:
            check_date_pattern(pattern)

    def __call__(self, value: Json) -> Json:
        if isinstance(value, str):
            value = self._spelling(value)
        if self._spec.date or self._patterns:
            return self._date(as_text(value))
        if self._spec.decimals is None:
            return value
        amount = self._amount(value, self._spec.decimals)
        return format(amount, "f") if isinstance(value, str) else amount

    def _spelling(self, text: str) -> str:
        text = trimmed(text.translate(_HALF_WIDTH) if self._spec.half_width else text)
        if prefix := next((each for each in self._prefixes if text[: len(each)].lower() == each.lower()), None):
            text = trimmed(text[len(prefix) :])
        if suffix := next((each for each in self._suffixes if text[-len(each) :].lower() == each.lower()), None):
            text = trimmed(text[: -len(suffix)])
        return text.upper() if self._spec.case == "upper" else text.lower() if self._spec.case else text

    def _date(self, text: str) -> str:
        spellings = [(text, pattern) for pattern in (*self._patterns, *_MONTH_BY_NAME)]
        if match := _YEAR_FIRST.fullmatch(text):
            spellings = [("-".join(filter(None, match.groups())), "%Y-%m-%d"), *spellings]
        dates = set()
        for spelling, pattern in spellings:
            with suppress(ValueError):
                dates.add(datetime.strptime(spelling, pattern).date())  # noqa: DTZ007
        if len(dates) != 1:
            raise UnreadableError("a date with one reading, such as 2024-07-31")
        return dates.pop().isoformat()

    def _amount(self, value: Json, decimals: int) -> Decimal:
        amount = amount_of(value)
        rounding = f"ROUND_{(self._spec.round or 'down').upper()}"
        rounded = amount.quantize(Decimal(1).scaleb(-decimals), rounding, EXACT)
        if rounded != amount and not self._spec.round:
            raise UnreadableError(f"an amount with at most {decimals} decimals")
        return rounded


def _listed(texts: Texts) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else texts


def _longest_first(texts: Texts) -> list[str]:
    return sorted(_listed(texts), key=len, reverse=True)
