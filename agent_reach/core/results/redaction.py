"""Hides values by the name of their field, by a pattern, or by what a detector finds. No value is changed in place."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from itertools import product
from typing import TypeAlias

from agent_reach.catalog.paths import ANY_KEY, Path
from agent_reach.common.exact_json import Json, JsonObject, as_text, dumps
from agent_reach.core.results.files import file_in
from agent_reach.replies.files import text_in, to_base64, type_of

Span: TypeAlias = tuple[int, int]
# Takes a text, the name of its field (None if the text is a name itself), and whether it spells a JSON number.
Finder: TypeAlias = Callable[[str, str | None, bool], Iterable[Span]]

REDACTED = "[redacted]"
_SHORTEST_SECRET = 3  # a shorter value would match all over a message
_CUT_WORD = re.compile(r"(?<!\S)\S*…")


@lru_cache(maxsize=4096)
def _plain(key: str) -> Path:
    """`apiKey`, `api_key` and `API-Key` are one name, and a key with dots is a path."""
    return tuple(re.sub(r"[-_ ]", "", key).casefold().split("."))


def finder_of(kinds: Collection[str]) -> Finder | None:
    """For the kinds under `redact.detect`."""
    if not kinds:
        return None
    from agent_reach.core.results.personal_data import PersonalData

    return PersonalData(kinds).find


class Redaction:
    """A path matches at any depth, so that a field stays hidden when the upstream moves it."""

    def __init__(
        self,
        fields: Iterable[Path],
        patterns: Iterable[str],
        renamed: Iterable[tuple[str, str]] = (),
        find: Finder | None = None,
        mark: str = REDACTED,
    ) -> None:
        """A field that is `renamed` is hidden under both its names: a result has the one, and an error the other."""
        self._paths = {tuple(part for key in path for part in _plain(key)) for path in fields}
        for names in renamed:
            both = {_plain(name)[-1] for name in names}
            self._paths |= {
                alias for path in self._paths for alias in product(*(both if key in both else [key] for key in path))
            }
        self._last_names = {path[-1] for path in self._paths}
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._find, self._mark = find, mark

    def apply(self, value: Json, place: Path = (), key: str = "", holder: JsonObject | None = None) -> Json:
        if isinstance(value, dict):
            return self._apply_to_members(value, place)
        if isinstance(value, list):
            return [self.apply(item, place, key) for item in value]
        if not (self._patterns or self._find) or value is None or isinstance(value, bool):
            return value
        if isinstance(value, str) and (file := file_in(value, key, holder)):
            # Patterns are meant for the text that base64 stands for. A chance match in its spelling would ruin it.
            if (inside := text_in(file.data)) and (hidden := self._hide(inside)) != inside:
                head, comma, _ = value.rpartition(",")  # of a data URI
                value = head + comma + to_base64(hidden.encode())
            if (file.is_labelled or type_of(file.data)) and not self._is_aimed_at(value):
                return value
        text = as_text(value)
        hidden = self._hide(text, key, not isinstance(value, str))
        return value if hidden == text else hidden

    def scrub(self, message: str, source: Json) -> str:
        """A message that may quote `source`, with nothing left that `apply` would hide there."""
        secrets = {form for secret in self._secrets(source, ()) for form in (secret, dumps(secret)[1:-1])}
        for secret in sorted(secrets, key=len, reverse=True):
            message = message.replace(secret, REDACTED)
        # A quotation that was cut short may end in half a secret, which matches nothing.
        return _CUT_WORD.sub("…", self._hide(message))

    def _apply_to_members(self, value: JsonObject, place: Path) -> JsonObject:
        members: JsonObject = {}
        for key, member in value.items():
            below = place + _plain(key)
            name = self._hide(key, None)
            if name != key:
                name = f"{name} {len(members) + 1}"  # keys that are hidden must stay distinct
            is_hidden = member is not None and self._names(below)
            members[name] = REDACTED if is_hidden else self.apply(member, below, key, value)
        return members

    def _names(self, place: Path) -> bool:
        if place[-1] not in self._last_names and ANY_KEY not in self._last_names:
            return False
        return any(
            len(path) <= len(place)
            and all(wanted in (key, ANY_KEY) for wanted, key in zip(path, place[-len(path) :], strict=True))
            for path in self._paths
        )

    def _is_aimed_at(self, text: str) -> bool:
        """Whether a pattern matches most of a text, as it never does by chance."""
        return any(2 * len(match[0]) > len(text) for pattern in self._patterns for match in pattern.finditer(text))

    def _hide(self, text: str, key: str | None = "", is_number: bool = False) -> str:
        if self._find and (spans := sorted(self._find(text, key, is_number))):
            pieces, done = [], 0
            for start, end in spans:
                if start >= done:  # or it overlaps the one before
                    pieces += [text[done:start], self._mark]
                done = max(done, end)
            text = "".join(pieces) + text[done:]
        for pattern in self._patterns:
            text = pattern.sub(self._mark, text)
        return text

    def _secrets(self, value: Json, place: Path, hidden: bool = False) -> Iterator[str]:
        if isinstance(value, dict):
            for key, member in value.items():
                below = place + _plain(key)
                yield from self._secrets(member, below, hidden or self._names(below))
        elif isinstance(value, list):
            for item in value:
                yield from self._secrets(item, place, hidden)
        elif hidden and value not in (None, True, False) and len(text := as_text(value)) >= _SHORTEST_SECRET:
            yield text
