"""The words that go with a trimmed result. Every count is over all of its records, not only those that are shown."""

import re
from collections import Counter
from collections.abc import Iterable

from agent_reach.catalog.paths import Path, spell
from agent_reach.common.exact_json import Json, encode, preview
from agent_reach.core.results.records import column
from agent_reach.core.results.tokens import fits
from agent_reach.core.results.view import View

_MOST_DISTRIBUTIONS = 3
_MOST_CANDIDATES = 30
_MOST_VALUES = 6
_SAMPLE = 60
_LONGEST_VALUE = 30
_LONGEST_NAME = 40
_TROUBLE = re.compile(r"err|fail|fatal|crit|crash|denied|reject|timeout|^5\d\d$|失败|错误|异常", re.IGNORECASE)
_BARE_WORDS = re.compile(r"(?!(true|false|null)$)[^\W\d][\w-]*( [\w-]+)?")


def count_of(records: int) -> str:
    return "1 record" if records == 1 else f"{records} records"


def distributions(rows: list[Json], candidates: list[tuple[Path, bool]], tokens: int) -> str:
    """Such as `status: ok 195, error 5.`, for states and then for other fields that have a few values."""
    sample = rows[:: max(1, len(rows) // _SAMPLE)]
    sentences: list[str] = []
    for path, is_state in candidates[:_MOST_CANDIDATES]:
        if not is_state and not 1 < len(_tally(sample, path).keys() - {b"null"}) <= min(_MOST_VALUES, len(sample) // 3):
            continue
        sentence = f"{_name(path) or 'values'}: {_describe(_tally(rows, path))}."
        if fits(" ".join([*sentences, sentence]).encode(), tokens):
            sentences.append(sentence)
        if len(sentences) == _MOST_DISTRIBUTIONS:
            break
    return " ".join(sentences)


def _tally(rows: list[Json], path: Path) -> Counter[str | bytes]:
    """A string counts as itself and any other value as its JSON, which keeps "1", 1 and true apart."""
    return Counter([value if isinstance(value, str) else encode(value) for value in column(rows, path)])


def _describe(tally: Counter[str | bytes]) -> str:
    common = tally.most_common(100)
    if len(common) > _MOST_VALUES:
        # A rare failure matters more than one more kind of success.
        trouble = [entry for entry in common[2:] if _TROUBLE.search(_label(entry[0]))]
        common = list(dict.fromkeys(common[:2] + trouble + common))[:_MOST_VALUES]
    parts = [f"{_label(value)} ({count})" for value, count in common]
    if rest := tally.total() - sum(count for _, count in common):
        parts.append(f"other values ({rest})")
    return ", ".join(parts)


def _label(value: str | bytes) -> str:
    """Upstream text is quoted unless it is a plain word or two, so that it cannot pass for the summary's own."""
    if isinstance(value, bytes):
        return _clipped(value.decode(), _LONGEST_VALUE)
    return value if len(value) <= _LONGEST_VALUE and _BARE_WORDS.fullmatch(value) else preview(value, _LONGEST_VALUE)


def omissions(view: View, most_names: int) -> str:
    """The fields that a view lacks, the most useful first, and the values that it cuts short."""
    sentences = []
    if view.left_out:
        names = map(_name, sorted(view.left_out, key=view.left_out.__getitem__)[:most_names])
        sentences.append(f"Fields left out: {_listed(names, len(view.left_out))}.")
    if view.cut:
        cuts = [f"{_name(path) or 'records'} ({size})" for path, size in view.cut.items()][: most_names // 2]
        sentences.append(f"Cut short: {_listed(cuts, len(view.cut))}.")
    return " ".join(sentences)


def _listed(names: Iterable[str], total: int) -> str:
    shown = list(names)
    if not shown:
        return str(total)
    return ", ".join(shown) + (f" and {total - len(shown)} more" if total > len(shown) else "")


def _name(path: Path) -> str:
    return _clipped(spell(path), _LONGEST_NAME)


def _clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"
