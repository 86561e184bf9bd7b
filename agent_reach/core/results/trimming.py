"""Chooses the most useful part of a result that fits.

A plan starts from almost nothing and is widened one dimension at a time, in the order of what matters. Every plan that
is adopted was built and measured with its own summary, so the outcome fits whatever the data. Only the distributions
read the whole result: all other work is bounded by the number of tokens.
"""

from dataclasses import dataclass, replace

from agent_reach.catalog.paths import spell
from agent_reach.common.exact_json import Json, encode
from agent_reach.core.results import summary
from agent_reach.core.results.field_order import LONG_TEXT, Kind, Ranking, is_passage
from agent_reach.core.results.outline import Outline
from agent_reach.core.results.records import find_records
from agent_reach.core.results.tokens import fits, largest, shorten
from agent_reach.core.results.view import Plan, TooMuch, View, size_of_text

_FIRST_RECORDS = 5
_ALL = 1 << 30


@dataclass(slots=True)
class Gated:
    """What a model is shown. The summary and the data together fit the token budget."""

    data_json: bytes
    summary: str = ""
    truncated: bool = False

    def fits(self, tokens: int) -> bool:
        return fits(self.summary.encode() + self.data_json, tokens)


def page_of_text(text: str, offset: int, tokens: int) -> Gated:
    """Pages join to give the very text."""
    size = size_of_text(text)

    def page(length: int) -> Gated:
        end = offset + length
        said = f"Text of {size}; showing {length} from offset {offset}."
        more = end < len(text)
        return Gated(encode(text[offset:end]), f"{said} Next offset: {end}." if more else said, more)

    length = largest(0, max(0, len(text) - offset), lambda length: page(length).fits(tokens))
    return page(length) if page(length).fits(tokens) else _nothing(text, tokens)


def _nothing(value: Json, tokens: int) -> Gated:
    empty = type(value)() if isinstance(value, (dict, list, str)) else None
    return Gated(encode(empty), shorten("Nothing fits in so few tokens.", tokens - 4), True)


class Trimming:
    """`note` is a sentence for the summary, about something that was already left out.

    With `brief`, a list's spare tokens are left unspent, rather than filled with nested detail, URLs and nulls.
    """

    def __init__(
        self,
        value: Json,
        tokens: int,
        *,
        offset: int = 0,
        max_items: int | None = None,
        note: str = "",
        brief: bool = False,
    ):
        self._brief = brief
        self._value, self._tokens, self._offset, self._note = value, tokens, offset, note
        self._limits_items = max_items is not None
        self._records = find_records(value, largest=self._limits_items)
        if offset and not self._records:
            raise ValueError("offset counts the items of a list or the characters of a text. Give a path to one.")
        rows = self._records.rows if self._records else []
        self._total = len(rows)
        self._most_records = min(max(0, len(rows) - offset), max_items or _ALL)
        self._outline = Outline(value, self._records, offset)
        self._ranking = Ranking(self._outline, self._records, offset, brief=brief)
        self._keep_way_to_records()
        self._are_passages = any(map(is_passage, rows[offset : offset + _FIRST_RECORDS]))
        self._distributions = ""
        if len(rows) > 1 and not offset and not self._are_passages:
            self._distributions = summary.distributions(rows, self._ranking.categories(), min(tokens // 6, 150))
        self._most_names = min(tokens // 130, 20)
        self._whole = Plan(self._most_records, None, items=tokens, text=tokens * 8)

    def overview(self) -> Gated:
        """The few fields that matter of as many records as fit, and more of each once all are there."""
        if whole := self._attempt(self._whole):
            return whole
        if self._are_passages:
            plan = self._widen(replace(self._whole, records=1, text=0), text=self._whole.text)
            if passages := self._attempt(self._widen(plan, records=self._most_records)):
                return passages
        through = self._ranking.through
        plan = Plan(min(1, self._most_records), fields=1, items=_FIRST_RECORDS, text=LONG_TEXT)
        if not self._attempt(plan):
            self._distributions, self._most_names = "", 0
            plan = replace(plan, items=1, text=20)
        plan = self._widen(plan, records=min(_FIRST_RECORDS, self._most_records))
        plan = self._widen(plan, fields=through(Kind.FILLER))
        plan = self._widen(plan, records=self._most_records)
        if plan.records == self._most_records:
            plan = self._widen(plan, fields=through(Kind.PROSE))
            plan = self._widen(plan, text=4 * LONG_TEXT)
            is_spare = self._brief and self._total > 1
            plan = self._widen(plan, fields=through(Kind.DETAIL, 0) if is_spare else through(Kind.DETAIL))
            plan = self._widen(plan, items=10)
            plan = self._widen(plan, text=self._whole.text)
            plan = self._widen(plan, items=self._whole.items)
            plan = plan if is_spare else self._widen(plan, fields=through(Kind.BLANK))
        return self._attempt(plan) or _nothing(self._value, self._tokens)

    def page(self) -> Gated:
        """Whole records, or the overview if not even one fits. With `brief`, the overview unless several fit."""
        if rest := self._attempt(self._whole):
            return rest
        first = replace(self._whole, records=min(_FIRST_RECORDS if self._brief else 1, self._most_records))
        if not self._attempt(first):
            return self.overview()
        return self._attempt(self._widen(first, records=self._most_records)) or self.overview()

    def _keep_way_to_records(self) -> None:
        field = self._outline.envelope
        for key in self._records.place if self._records else ():
            if isinstance(key, str):
                field = field.child(key, in_list=False)
                field.rank = -1

    def _widen(self, plan: Plan, **limit: int) -> Plan:
        [(dimension, most)] = limit.items()

        def widened(size: int) -> Plan:
            return replace(plan, **{dimension: size})

        return widened(largest(getattr(plan, dimension), most, lambda size: bool(self._attempt(widened(size)))))

    def _attempt(self, plan: Plan) -> Gated | None:
        try:
            view = View(self._value, self._records, self._outline, self._offset, plan, token_budget=self._tokens)
        except TooMuch:
            return None
        end = self._offset + plan.records
        truncated = bool(end < self._total or view.left_out or view.cut or self._note)
        sentences = [
            self._count(plan.records),
            self._distributions,
            summary.omissions(view, self._most_names),
            self._note,
            self._next_page(end) if end < self._total else "",
        ]
        gated = Gated(encode(view.data), " ".join(filter(None, sentences)), truncated)
        return gated if gated.fits(self._tokens) else None

    def _count(self, shown: int) -> str:
        if not self._records:
            return ""
        count = summary.count_of(self._total)
        if self._records.place:
            count += f" in {shorten(spell(self._records.place), 30)}"
        if self._offset:
            return f"{count}; showing {shown} from offset {self._offset}."
        return f"{count}." if shown == self._total else f"{count}; showing the first {shown}."

    def _next_page(self, offset: int) -> str:
        # A fetch finds the records by itself, unless they are only a small part of the result.
        if self._limits_items and self._records and self._records.place:
            return f"Next offset: {offset}, with path {shorten(spell(self._records.place), 30)}."
        return f"Next offset: {offset}."
