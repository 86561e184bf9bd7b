"""What a reply says of its place in a longer list, in the headers and fields that APIs usually use for that."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from agent_reach.catalog.paths import Path, spell
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.replies.reply import Reply

_DEEPEST_LIST = 5
_MOST_KEYS = 40  # of an envelope
LINK_HEADER: Path = ("headers", "link")

_LINK = re.compile(r'<([^<>]*)>((?:[^,"<]|"(?:[^"\\]|\\.)*"?)*)')  # an open quote runs to the end, once
_LINK_PARAMETER = re.compile(r';\s*([\w*-]+)\s*=\s*("(?:[^"\\]|\\.)*"|[^\s;]*)')
_URL = re.compile(r"https?://|/[^\s?]*\?|/[\w.-]+/[\w.-]+/|\?")

# Each pattern is matched with a folded name. A field in an object about paging is also tried after that object's name.
_ITEMS = re.compile(r"data|items|results?|values?|records|rows|list|nodes|edges|hits|entries|elements|content|objects")
_NOT_ITEMS = re.compile(r"errors|warnings|links|included|includes|columns|fields|schemas|sort|facets|aggregations")
_ABOUT_PAGING = re.compile(
    r"(response|result)?meta(data)?|pagination|paging|pager|pages?|(page|result)?info|links|cursors?|next(page)?|total"
)
_ROLES = {
    "more": r"(has|is)?more(results|items|records|pages|data)?(available|incollection)?|hasnext(page)?|(is)?truncated",
    "last": r"is(last|end)(page)?|last(page)?",
    "next": r"(odata)?next(page|records|results)?(url|uri|link|href|path)?|next(?!sync).*(cursor|token|marker|key)"
    r"|next(page)?(offset|start|index|number)|(after|forward)cursor"
    r"|(next)?continu(e|ation)(token)?|endcursor|scrollid|(cursors?|paging|next)after",
    "cursor": r"cursor|after|marker|bookmark|(page|pagination)token|offset|lastid",
    "total": r"(odata|item|record|result|all)count|total(count|items?|results?|records?|entries|elements|size|hits|rows"
    r"|value)(count)?|(num|nb)(found|hits|results)",
    "remaining": r"remaining(item)?count",
    "bare_total": r"total|count",
    "pages": r"(total|num|nb)pages?|pagecount|pages|lastpage",
    "page": r"(current)?page(number|num|no|index)?|number",
    "size": r"perpage|pagesize|pagelen|limit|maxresults|itemsperpage",
}
_PATTERNS = {role: re.compile(pattern) for role, pattern in _ROLES.items()}
_HEADERS = {
    "total": ("x-total-count", "x-total", "total-count", "x-wp-total", "x-pagination-total-count", "x-result-count"),
    "pages": ("x-total-pages", "x-pagecount", "x-page-count", "x-wp-totalpages", "x-pagination-page-count"),
    "more": ("x-hasmore", "x-has-more", "x-has-next-page"),
    "next": ("x-next-page", "x-next-cursor", "x-next-page-token", "x-continuation-token", "x-ms-continuation"),
}
_ROLE_OF_HEADER = {name: role for role, names in _HEADERS.items() for name in names}
_RANGE = re.compile(r"(?!bytes)[a-z]* ?\d+-\d+/(\d{1,15})")
_MONEY = re.compile(r"currency|subtotal|tax|(unit)?price|amount|quantity|qty")


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """`next_page`, `nextPage` and `next-page` are one name."""
    return re.sub(r"[^a-z0-9]", "", name[:80].lower())


def links_in(header: str) -> dict[str, str]:
    """The first target of each relation in a Link header (RFC 8288)."""
    links: dict[str, str] = {}
    for target, parameters in _LINK.findall(header):
        relations = next((value for name, value in _LINK_PARAMETER.findall(parameters) if name.lower() == "rel"), "")
        for relation in relations.strip('"').lower().split():
            links.setdefault(relation, target.strip())
    return links


def find_items(value: Json, place: Path = ()) -> Path | None:
    """Where the list is, if `value` is a list or an envelope around one."""
    if isinstance(value, list):
        return place
    if not isinstance(value, dict) or len(place) >= _DEEPEST_LIST or len(value) > _MOST_KEYS:
        return None
    nested = [key for key, member in value.items() if isinstance(member, (list, dict))]
    if not nested:
        return None
    if lists := [key for key in nested if isinstance(value[key], list) and not _NOT_ITEMS.fullmatch(folded(key))]:
        return (*place, max(lists, key=lambda key: (bool(_ITEMS.fullmatch(folded(key))), len(value[key]))))
    wrappers = [key for key in nested if isinstance(value[key], dict) and not _ABOUT_PAGING.fullmatch(folded(key))]
    if len(wrappers) > 1:
        wrappers = [key for key in wrappers if _ITEMS.fullmatch(folded(key))]
    return find_items(value[wrappers[0]], (*place, wrappers[0])) if wrappers else None


def value_at(value: Json, path: Path) -> Json:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def whole_number(value: Json) -> int | None:
    if isinstance(value, str) and value.isascii() and value.isdecimal() and len(value) < 30:
        return int(value)
    return value if type(value) is int and value >= 0 else None


class Sign(NamedTuple):
    place: Path  # in the reply's facts
    value: Json

    @property
    def expression(self) -> str:
        return spell(self.place)

    @property
    def is_url(self) -> bool:
        name = folded(self.place[-1])
        return name.endswith(("url", "uri", "link", "href")) or bool(_URL.match(str(self.value)))


@dataclass(slots=True)
class Signs:
    """None stands for what the reply does not tell."""

    more: bool | None = None
    next: Sign | None = None  # a link, a cursor or a number, whose value is None after the last page
    cursor: Sign | None = None  # the next page's, unless it is the one that was sent
    total: int | None = None
    remaining: int | None = None
    pages: int | None = None
    page: int | None = None
    size: int | None = None


def read_signs(reply: Reply, *, takes_pages: bool) -> Signs:
    """`takes_pages` is whether the capability has a parameter for paging, which makes a bare `total` a count."""
    signs = Signs()
    _read_headers(signs, reply.headers)
    path = find_items(reply.body)
    if path:
        items, envelope = value_at(reply.body, path), value_at(reply.body, path[:-1])
        for role, sign in _fields_around(reply.body, path):
            if role == "bare_total" and _is_a_total(sign, envelope, items, takes_pages):
                role = "total"
            if takes_pages or "id" not in envelope or role == "more":  # a record's `next` is another record
                _note(signs, role, sign)
    return signs


def _read_headers(signs: Signs, headers: Mapping[str, str]) -> None:
    if (links := links_in(headers.get("link", ""))).keys() & {"next", "prev", "previous", "first", "last"}:
        signs.next = Sign(LINK_HEADER, links.get("next"))
    if counted := _RANGE.fullmatch(headers.get("content-range", "")):
        signs.total = int(counted[1])
    for name in headers:
        if role := _ROLE_OF_HEADER.get(name):
            _note(signs, role, Sign(("headers", name), headers[name]))


def _fields_around(body: JsonObject, path: Path) -> Iterator[tuple[str, Sign]]:
    """The fields about paging in each object on the way to the list, the nearest first."""
    for depth in reversed(range(len(path))):
        yield from _fields_in(value_at(body, path[:depth]), ("body", *path[:depth]), "")


def _fields_in(members: JsonObject, place: Path, parent: str) -> Iterator[tuple[str, Sign]]:
    for key, value in members.items():
        if isinstance(value, dict):
            if len(place) <= _DEEPEST_LIST and len(value) <= _MOST_KEYS and _ABOUT_PAGING.fullmatch(folded(key)):
                yield from _fields_in(value, (*place, key), folded(key))
        elif not isinstance(value, list):
            for role in _roles_of(parent, key):
                yield role, Sign((*place, key), value)


@lru_cache(maxsize=4096)
def _roles_of(parent: str, key: str) -> list[str]:
    names = (folded(key), parent + folded(key))
    return [role for role, pattern in _PATTERNS.items() if any(map(pattern.fullmatch, names))]


def _is_a_total(sign: Sign, envelope: JsonObject, items: list[Json], takes_pages: bool) -> bool:
    """A `count` is often the page's own, and a `total` may be what the lines of an order come to."""
    if folded(sign.place[-1]) == "count" and whole_number(sign.value) == len(items):
        return False
    first = items[0] if items and isinstance(items[0], dict) else {}
    return takes_pages or not any(_MONEY.fullmatch(folded(key)) for key in (*envelope, *first))


def _note(signs: Signs, role: str, sign: Sign) -> None:
    """The first sign of each role stands. A value of the wrong type is about something else."""
    value = sign.value
    if role in ("more", "last"):
        flag = {"true": True, "false": False}.get(value.lower()) if isinstance(value, str) else value
        if isinstance(flag, bool) and signs.more is None:
            signs.more = flag == (role == "more")
    elif role == "next":
        if value is not True and (signs.next is None or (value and not signs.next.value)):
            signs.next = Sign(sign.place, None if value in ("0", -1) else value or None)
    elif role == "cursor":
        is_number = folded(sign.place[-1]) == "offset" and (value is None or whole_number(value) is not None)
        if isinstance(value, str | None) and not is_number and signs.cursor is None:
            signs.cursor = Sign(sign.place, value or None)
    elif role != "bare_total" and getattr(signs, role) is None:
        setattr(signs, role, whole_number(value))
