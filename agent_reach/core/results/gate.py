"""The context gate: a result, or as much of it as fits a number of tokens, with a summary that says what is missing."""

from agent_reach.catalog.paths import spell
from agent_reach.catalog.results import ResultSpec
from agent_reach.common.exact_json import Json, encode
from agent_reach.core.results.allowlist import without
from agent_reach.core.results.records import MOST_FIELDS, find_records, newest_first
from agent_reach.core.results.tokens import fits, shorten
from agent_reach.core.results.trimming import Gated, Trimming, page_of_text

# The whole of a trimmed result is kept for a fetch. Sidecars and the control plane keep it under the same limits.
LIFETIME = 15 * 60  # seconds
MAX_RESULT_BYTES = 16 * 2**20  # once compressed
OVERHEAD_BYTES = 1024  # counted for each result, so that a store's size also bounds their number


class Gate:
    """One capability's gate, compiled from its `result`. It takes a value that has passed the `OutputFilter`."""

    def __init__(self, spec: ResultSpec) -> None:
        self._spec = spec
        self.limits_only_size = not (spec.max_items or spec.newest_by or spec.on_demand)

    def arrange(self, value: Json) -> Json:
        """The whole result in the order in which it is shown. Offsets count in this order."""
        return newest_first(value, self._spec.newest_by.keys) if self._spec.newest_by else value

    def fit(self, value: Json, tokens: int, encoded: bytes | None = None, *, brief: bool = False) -> Gated:
        """Fits an arranged value to `tokens`. `encoded` is the value's JSON, if the caller has that already."""
        value, withheld = self._less_on_demand(value)
        if not withheld and not self._has_too_many(value) and fits(whole := encoded or encode(value), tokens):
            return Gated(whole)
        if isinstance(value, str):
            return page_of_text(value, 0, tokens)
        note = shorten(f"On demand: {', '.join(withheld)}.", tokens // 4) if withheld else ""
        return Trimming(value, tokens, max_items=self._spec.max_items, note=note, brief=brief).overview()

    def _less_on_demand(self, value: Json) -> tuple[Json, list[str]]:
        withheld = []
        for path in self._spec.on_demand:
            if (rest := without(value, path.keys)) is not value:
                value = rest
                withheld.append(spell(path.keys))
        return value, withheld

    def _has_too_many(self, value: Json) -> bool:
        if self._spec.max_items is None:
            return False
        records = find_records(value, largest=True)
        return records is not None and len(records.container) > self._spec.max_items


def is_mostly_text(value: Json, size: int) -> bool:
    """Whether one text takes most of a value's `size` in bytes, as a file does in the JSON that wraps it."""
    if isinstance(value, dict) and len(value) <= MOST_FIELDS:
        return any(is_mostly_text(member, size) for member in value.values())
    return isinstance(value, str) and len(value.encode()) > 0.6 * size


def page(value: Json, offset: int, tokens: int, *, brief: bool = False) -> Gated:
    """What a fetch shows of a value. Raises `ValueError` if there is an offset and nothing for it to count."""
    if not offset and fits(encoded := encode(value), tokens):
        return Gated(encoded)
    if isinstance(value, str):
        return page_of_text(value, offset, tokens)
    return Trimming(value, tokens, offset=offset, brief=brief).page()
