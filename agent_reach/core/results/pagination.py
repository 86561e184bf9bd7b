"""Gathers a query's pages into one result, and says where the next page is."""

import re
from collections.abc import Sequence
from urllib.parse import parse_qs, urljoin, urlsplit

from agent_reach.catalog.multistep import PagingSpec
from agent_reach.common.exact_json import Json, as_text, dumps, encode
from agent_reach.common.failure import Code, Failure
from agent_reach.replies.reply import Reply

MAX_BYTES = 16 * 2**20  # no further page is asked for once this much has been gathered

_LINK = re.compile(r'<([^<>]*)>((?:[^,"<]|"(?:[^"\\]|\\.)*"?)*)')  # an open quote runs to the end, once
_LINK_PARAMETER = re.compile(r';\s*([\w*-]+)\s*=\s*("(?:[^"\\]|\\.)*"|[^\s;]*)')


def next_link(header: str) -> str | None:
    """The target of `rel=next` in a Link header (RFC 8288)."""
    for target, parameters in _LINK.findall(header):
        relations = next((value for name, value in _LINK_PARAMETER.findall(parameters) if name.lower() == "rel"), "")
        if "next" in relations.strip('"').lower().split():
            return str(target).strip()
    return None


class Pages:
    """`position` is where the next page starts: a link, a cursor or a number. It is None after the last page."""

    def __init__(self, spec: PagingSpec, start: Json) -> None:
        self._spec = spec
        self._path = spec.items.keys if spec.items else ()
        self._items: list[Json] = []
        self._envelope: Json = None
        self._previous = b""
        self._count = self._bytes = 0
        self.position: Json = "" if spec.by == "link" else start
        if start is None and spec.by in ("offset", "page"):
            self.position = 1 if spec.by == "page" else 0

    @property
    def are_enough(self) -> bool:
        return self._count >= self._spec.max_pages or self._bytes >= MAX_BYTES

    def add(self, result: Json, reply: Reply) -> None:
        """Raises `Failure`, having added nothing, for a page that cannot be used."""
        items = self._items_of(result)
        encoded = encode(items)
        if items and encoded == self._previous:
            raise _unusable("The upstream sent the same page again")
        try:
            self.position = self._after(items, reply)
        except ValueError as error:
            raise _unusable(f"The next page cannot be found: {error}") from None
        if items or not self._count or isinstance(result, dict):
            self._envelope = result
        self._items += items
        self._previous, self._count, self._bytes = encoded, self._count + 1, self._bytes + len(encoded)

    def result(self) -> Json:
        """The last page, which tells of the next one, with the items of all pages."""
        return _with_items(self._envelope, self._path, self._items) if self._items else self._envelope

    @property
    def value(self) -> Json:
        """The position as a value of `param`. None if the next link has none."""
        if self._spec.by != "link":
            return self.position
        return parse_qs(urlsplit(self.position).query).get(self._spec.param or "", [None])[0]

    def what_is_left(self) -> str:
        spec, position = self._spec, self.value
        is_certain = spec.more_when or spec.by in ("link", "cursor")
        if position is None:
            way = "narrow the query to reach it"
        else:
            is_numeral = spec.by == "link" and position.isdecimal()
            way = f"call again with {spec.param} = {position if is_numeral else dumps(position)}"
        return f"There {'is' if is_certain else 'may be'} more after these {len(self._items):,} items: {way}."

    def _items_of(self, result: Json) -> list[Json]:
        for key in self._path:
            if isinstance(result, dict) and (key in result or self._count):
                result = result.get(key)
            elif result is not None:
                raise _unusable(f"A page has no {self._spec.items}, which paging.items names")
        if not isinstance(result, list | None):
            raise _unusable("A page's items are not a list, so paging.items must say where they are")
        return result or []

    def _after(self, items: list[Json], reply: Reply) -> Json:
        spec = self._spec
        if spec.more_when and not spec.more_when.holds(reply.facts()):
            return None
        if spec.by in ("offset", "page"):
            step = len(items) if spec.by == "offset" else 1
            return int(self.position) + step if items or (spec.more_when and step) else None
        found = spec.next.search(reply.facts()) if spec.next else next_link(reply.headers.get("link", ""))
        if found is None or found == "" or found is False:
            return None
        if spec.by == "link":
            return urljoin(self.position, as_text(found))
        return None if found == self.position and not items else found


def _with_items(page: Json, path: Sequence[str], items: list[Json]) -> Json:
    if not path:
        return items
    members = page if isinstance(page, dict) else {}
    return members | {path[0]: _with_items(members.get(path[0]), path[1:], items)}


def _unusable(reason: str) -> Failure:
    return Failure(Code.SCHEMA_UNSAFE, f"{reason}.", "Tell the operator.")
