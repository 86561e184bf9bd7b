"""When a cached result is stale. Tags stand for scopes, and a write makes stale every result that shares a scope.

A read takes the current mark before it is sent. Its result is fresh for as long as none of its scopes is open, or has
been written since that mark. A read that raced a write is therefore stale from the start.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import TypeAlias

from agent_reach.common.exact_json import Json, as_text, digest
from agent_reach.common.failure import Failure
from agent_reach.templates import Scope, Text

Scopes: TypeAlias = list[tuple[str, str]]  # each a connector and a tag

_EVERYTHING, _ANY_TAG = "everything", "any"

MAX_SCOPES = 20_000  # written scopes that are remembered; one more makes everything stale


class Tags:
    def __init__(self, templates: Iterable[str]) -> None:
        self._texts = [Text(template) for template in templates]

    def render(self, scope: Scope) -> list[str] | None:
        """The tags' texts. None if a value is absent, a list or an object, as the call could then be about anything."""
        try:
            return [text.render(scope, _spelled) for text in self._texts]
        except (Failure, ValueError):
            return None


def digests(tags: Iterable[str] | None) -> list[str]:
    return [digest(tag) for tag in tags or ()]


def scopes_read(connector: str, tags: Iterable[str] | None) -> Scopes:
    return [(connector, tag) for tag in (_EVERYTHING, *([_ANY_TAG] if tags is None else digests(tags)))]


def scopes_written(connector: str, tag_digests: Sequence[str]) -> Scopes:
    return [(connector, tag) for tag in ((_ANY_TAG, *tag_digests) if tag_digests else [_EVERYTHING])]


def _spelled(value: Json) -> str:
    """7, 7.0 and "7" name one order."""
    if isinstance(value, (dict, list)):
        raise ValueError("not one value")
    return as_text(int(value) if isinstance(value, Decimal) and value == int(value) else value)


class Marks:
    """Remembers when each scope was written, so that a write never has to search the cache."""

    def __init__(self) -> None:
        self.current = 0
        self._oldest_fresh = 0
        self._written: dict[tuple[str, str], int] = {}
        self._open: Counter[tuple[str, str]] = Counter()

    def is_fresh(self, scopes: Scopes, mark: int) -> bool:
        return mark >= self._oldest_fresh and not any(
            scope in self._open or self._written.get(scope, 0) > mark for scope in scopes
        )

    def open(self, scopes: Scopes) -> None:
        """A write may take effect at any moment, until `close`."""
        self._open.update(scopes)

    def close(self, scopes: Scopes) -> None:
        self._open -= Counter(scopes)
        self.written(scopes)

    def written(self, scopes: Scopes) -> None:
        self.current += 1
        self._written |= dict.fromkeys(scopes, self.current)
        if len(self._written) > MAX_SCOPES:
            self.all_written()

    def all_written(self) -> None:
        self.current += 1
        self._oldest_fresh = self.current
        self._written.clear()
