"""Where a link that a caller supplies may lead, and where a redirect may.

Another origin is reached only if the connector names it, and only by a GET that carries nothing of the connector's.
"""

import re
from collections.abc import Callable
from urllib.parse import unquote

from pyreqwest.http import Url

from agent_reach.common.failure import Code, Failure, invalid_params
from agent_reach.common.problems import mistake

_ANY_QUERY = "?*"
_WILDCARDS = {"**": ".+", "*": "[^/]+"}
_has_dot_segment = re.compile(r"(^|[/\\])\.\.?\s*($|[/\\;])|[\0-\x1f\\]").search


def refuse_detours(link: str) -> None:
    """A grant judges a link as it is spelled, so it must lead where it seems to, however often a server decodes it."""
    if _has_dot_segment(unquote(unquote(re.split("[?#]", link, maxsplit=1)[0]))):
        raise invalid_params('A link cannot have "." or ".." in its path, a backslash or a control character.')


def origin_of(url: Url) -> str:
    """With any user name, so that a URL which has one matches no origin."""
    return f"{url.scheme}://{url.authority}"


class Links:
    def __init__(self, base: Url, other_origins: list[Url], patterns: tuple[str, ...]) -> None:
        self._base, self._own = base, origin_of(base)
        self._others = set(map(origin_of, other_origins)) - {self._own}
        self._patterns = patterns
        self._rules = [self._rule(pattern, place) for place, pattern in enumerate(patterns)]

    def is_elsewhere(self, url: str) -> bool:
        return bool(self._others) and origin_of(Url(url)) != self._own

    def allowed(self, link: str) -> str:
        """The URL of a caller's link. Raises `Failure` unless a pattern matches it."""
        url = _joined(self._base, link)
        if url is None or not self._matches(url, has_query=bool(url.query_string)):
            message = f"This link is not one of those that may be opened: {', '.join(self._patterns)}"
            raise Failure(Code.NOT_ALLOWED, message, "Give a link from a result, unchanged.")
        return str(url)

    def redirected(self, start: str, location: str, *, only_reads: bool) -> str | None:
        """Where a redirect leads, if that may be reached."""
        url = _joined(Url(start), location)
        if url is None or (origin := origin_of(url)) in self._others:
            return str(url) if url and only_reads else None
        # Another origin must not choose which of the API's resources is read with the credential.
        if origin != self._own or self.is_elsewhere(start):
            return None
        return str(url) if not self._rules or self._matches(url, has_query=False) else None

    def is_granted(self, url: str, grants: Callable[[str], bool]) -> bool:
        """A grant's rule may be for whole URLs or for paths. It guards only what the credential opens."""
        return self.is_elsewhere(url) or grants(url) or grants(url.removeprefix(self._own))

    def _matches(self, url: Url, *, has_query: bool) -> bool:
        """A server may decode a slash before it routes, so the path must match in both spellings."""
        return any(
            origin == origin_of(url) and (takes_query or not has_query) and all(map(path.fullmatch, spellings))
            for spellings in [(url.path, unquote(url.path))]
            for origin, path, takes_query in self._rules
        )

    def _rule(self, pattern: str, place: int) -> tuple[str, re.Pattern[str], bool]:
        text = pattern.removesuffix(_ANY_QUERY)
        url = _joined(self._base, text) if text.startswith(("/", "http://", "https://")) else None
        if url is None or url.query_string or url.path.count("**") > 1:
            message = (
                "Write a path from the top, such as /files/*/**, or a whole URL. It may have one **, and end in ?*"
            )
            raise mistake(message, "links", place)
        if origin_of(url) not in (self._own, *self._others):
            raise mistake(f"Add {origin_of(url)} to the connector's 'other_origins'.", "links", place)
        pieces = (_WILDCARDS.get(piece) or re.escape(piece) for piece in re.split(r"(\*\*?)", url.path))
        return origin_of(url), re.compile("".join(pieces)), text != pattern


def _joined(start: Url, reference: str) -> Url | None:
    try:
        return start.join(reference).with_fragment(None)
    except ValueError:
        return None
