"""Finds the name that a mistyped one was meant to be, among many, quickly enough to do so for every refused call."""

import difflib
import heapq
from collections import Counter
from collections.abc import Iterable

_LONGEST = 128  # characters of a mistyped name that are compared
_PIECES, _SHORTLIST = 8, 20
_ALIKE = 0.72  # difflib's ratio, at which `get` is like `gets`, and `delete` is not like `create`
_MARGIN = 0.05  # a name that is this nearly as alike as the best is offered too


def did_you_mean(wrong: str, names: Iterable[str]) -> str:
    """A question that names the likeliest of `names`, or nothing if none is alike."""
    wanted = _folded(wrong[:_LONGEST])
    folded = {name: _folded(name) for name in names}
    likeness = {name: _likeness(wanted, folded[name]) for name in _shortlist(wanted, folded)}
    floor = max(_ALIKE, max(likeness.values(), default=0) - _MARGIN)
    best = heapq.nsmallest(3, (name for name in likeness if likeness[name] >= floor), lambda n: (-likeness[n], n))
    return f"Did you mean {' or '.join(best)}?" if best else ""


def _folded(name: str) -> str:
    return name.lower().replace("_", ".").replace("-", ".").replace("/", ".")


def _shortlist(wanted: str, folded: dict[str, str]) -> list[str]:
    """Those that hold the most pieces of `wanted`. difflib would take a third of a second over 10,000."""
    if len(folded) <= _SHORTLIST:
        return list(folded)
    step = max(3, len(wanted) // _PIECES)
    pieces = {wanted[start : start + step] for start in range(0, len(wanted), step)}
    shared = Counter(name for piece in pieces for name, text in folded.items() if piece in text)
    return heapq.nsmallest(_SHORTLIST, shared, lambda name: (-shared[name], abs(len(name) - len(wanted)), name))


def _likeness(wanted: str, name: str) -> float:
    """A prefix such as `tickets.` makes no two names alike, and leaving it out is a small mistake."""
    prefix, _, rest = name.partition(".")
    if rest and wanted.startswith(f"{prefix}."):
        return _ratio(wanted.removeprefix(f"{prefix}."), rest)
    return max(_ratio(wanted, name), _ratio(wanted, rest) - _MARGIN)


def _ratio(one: str, other: str) -> float:
    one, other = one.replace(".", ""), other.replace(".", "")
    if one != other and sorted(one) == sorted(other) and sum(a != b for a, b in zip(one, other, strict=True)) == 2:
        return 0.9  # two letters changed places, which in a short name leaves little in order
    return difflib.SequenceMatcher(None, one, other).ratio()
