"""When two values are the same, what counts as a link, and when a value stands whole in what a person wrote.

Trust is given by a strict comparison, and withheld by a loose one, so that a change of spelling never gains any.
Every pattern takes linear time, because the texts are an attacker's.
"""

import html
import re
import string
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property

from agent_reach.common.exact_json import Json, as_text

MAX_USER_REQUEST = 100_000  # characters. Of a longer one, only the end counts.
MAX_VALUE_LENGTH = 2048  # a longer text is prose, and is neither trusted nor remembered as a whole

# A bare name is a link only under these. Others, such as .md, .py and .sh, more often end a file's name.
_COMMON_DOMAINS = (
    "com|net|org|edu|gov|info|biz|io|co|ai|app|dev|me|ly|tv|xyz|top|site|online|link|click|cloud|page|shop|store|tech"
    "|eu|us|uk|de|fr|nl|ru|cn|jp|kr|br|au|ca|ch|tk"
)
_LINK = re.compile(
    rf"""(?: (?<![a-z0-9+])[a-z0-9+]++://
           | (?:https?|ftp|mailto|javascript):(?=[^\s<>])
           | data:[a-z]++/
           | (?<![\w/:])[/\\]{{2}}(?=[\w-]++\.\w|\[[\da-f]*+:)
           | (?<![a-z0-9])www\.(?=\w)
           | (?<![a-z0-9@-])(?<![a-z0-9-]\.)(?=[a-z0-9])(?:[a-z0-9-]++\.(?=[a-z0-9]))++
             (?: (?:{_COMMON_DOMAINS})(?![\w@-]) | [a-z]{{2,}}+(?::\d++)?(?:/|\?\w) )
           | (?<![\d.])(?:\d{{1,3}}\.){{3}}\d{{1,3}}(?::\d++)?/
         ) (?:(?!\]\()[^\s<>])*+""",
    re.IGNORECASE | re.VERBOSE,
)
_CLOSING = ".,;:!?'\"`)]}*\u2019\u201d\u3002\uff0c\uff09"  # punctuation after a link, which is not a part of it
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_WEB_ADDRESS = re.compile(r"(?:https?://)?([^/?#\\]*+)(.*)", re.IGNORECASE | re.DOTALL)
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w.-]++", re.ASCII)
_WORD = re.compile(r"\w[\w.+-]*+")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_ASCII_START = re.compile(r"[!-~]*")
_NUMBER = re.compile(r"(?<![a-z\d._@-])(?<!\d[,:])-?\d++(?:,\d{3})*+(?:\.\d++)?+(?![a-z\d_@]|[.,:-][a-z\d])")
# Chinese, Japanese and Thai put no space between words, so their letters do not join a value to its neighbour.
_LETTER = r"[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"
_JOINED_BEFORE = re.compile(rf"(?:{_LETTER}[.@+-]?|\d[,:])\Z")
_JOINED_AFTER = re.compile(rf"[.@+-]?{_LETTER}|(?<=\d)[,:]\d")


def scalars_in(value: Json, *, keys: bool = False) -> Iterator[Json]:
    """Every value but null, at any depth."""
    waiting = [value]
    while waiting:
        each = waiting.pop()
        if isinstance(each, dict):
            waiting += reversed(each.values())
            if keys:
                yield from each
        elif isinstance(each, list | tuple):
            waiting += reversed(each)
        elif each is not None:
            yield each


def links_in(text: str) -> list[str]:
    """Those that a browser, a mail client or a chat would follow, also when written with entities or wide letters."""
    if "&" in text:
        text = re.sub(r"&#?\w++;|&#\w++", lambda entity: html.unescape(entity[0]), text)
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    likely = (word for word in text.split() if not word.isalnum())  # which spares most of a long text the search
    return [link.rstrip(_CLOSING) for word in likely for link in _LINK.findall(word)]


def is_link(text: str) -> bool:
    return _LINK.fullmatch(text) is not None


def exact(value: Json) -> str:
    """The spelling under which a value is trusted. Only a link's path keeps its case."""
    text = _text_of(value).strip()
    if is_link(text) and (address := _WEB_ADDRESS.fullmatch(text)):
        return address[1].translate(_ASCII_LOWER) + address[2].removesuffix("/")
    return text.translate(_ASCII_LOWER)


def loose(value: Json) -> str:
    """The spelling under which a value is known when it comes back, perhaps as a slug or a formatted number."""
    return _NOT_ALPHANUMERIC.sub("", unicodedata.normalize("NFKC", exact(value)).casefold())


def addresses_in(text: str) -> list[str]:
    return [*links_in(text), *(_EMAIL.findall(text) if "@" in text else ())]


def words_in(text: str) -> Iterator[str]:
    return (word[0] for word in _WORD.finditer(text))


def _text_of(value: Json) -> str:
    text = as_text(value)
    is_fraction = isinstance(value, Decimal) and "." in text and "e" not in text.lower()
    return text.rstrip("0").removesuffix(".") if is_fraction else text


class Wording:
    """What a person wrote. `acme` stands whole in `acme/web`, but `bob@acme.com` does not in `jimbob@acme.com`."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_USER_REQUEST:  # cut between words, or a part of one would stand whole
            text = "".join(text[-MAX_USER_REQUEST:].split(maxsplit=1)[1:])
        self._text, self._lower = text, text.translate(_ASCII_LOWER)

    def has(self, value: Json) -> bool:
        wanted = exact(value)
        if not (wanted and self._text):
            return False
        if isinstance(value, str) and is_link(value.strip()):
            return wanted in self._links
        if not isinstance(value, str | bool):
            return wanted in self._numbers
        start = self._lower.find(wanted)
        while start >= 0:
            if not (
                _JOINED_BEFORE.search(self._lower, max(start - 2, 0), start)
                or _JOINED_AFTER.match(self._lower, start + len(wanted))
            ):
                return True
            start = self._lower.find(wanted, start + 1)
        return False

    @cached_property
    def _links(self) -> set[str]:
        """Chinese text goes on after a link with no space."""
        links = links_in(self._text)
        starts = [start[0].rstrip(_CLOSING) for link in links if (start := _ASCII_START.match(link))]
        return set(map(exact, [*links, *starts]))

    @cached_property
    def _numbers(self) -> set[str]:
        return {exact(Decimal(number.replace(",", ""))) for number in _NUMBER.findall(self._lower)}
