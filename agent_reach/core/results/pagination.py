"""Gathers a query's pages into one result, judges whether there is more, and says where the next page is."""

from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum, auto
from typing import NamedTuple
from urllib.parse import urljoin

from agent_reach.catalog.multistep import PagingSpec
from agent_reach.catalog.paths import Path
from agent_reach.catalog.spec import parse
from agent_reach.common.exact_json import Json, JsonObject, as_text, dumps, encode
from agent_reach.common.failure import Code, Failure
from agent_reach.core.results.page_signs import Signs, find_items, links_in, read_signs, value_at, whole_number
from agent_reach.core.results.paging_conventions import Controls, infer_paging
from agent_reach.replies.reply import Reply

MAX_PAGES = 100  # for a caller that asks for all of them
MAX_BYTES = 16 * 2**20  # no further page is asked for once this much has been gathered
_SMALLEST_CAP = 50  # to which an upstream lowers the size that it was asked for


class More(IntEnum):
    NO = auto()
    UNLIKELY = auto()  # not worth a model's call, but a caller that needs every item looks
    MAYBE = auto()
    YES = auto()


class Position(NamedTuple):
    """Where a page starts. With neither part, there is no way to ask for it."""

    params: JsonObject
    link: str = ""


_NOWHERE = Position({})


class Pages:
    """Without a `spec`, the first page shows how the capability pages."""

    def __init__(self, spec: PagingSpec | None, controls: Controls, params: JsonObject) -> None:
        self._spec, self._controls, self._given = spec, controls, params
        self.is_declared, self._follows = spec is not None, spec is not None and spec.follow
        self.items_at: Path | None = spec.items.keys if spec and spec.items else () if self._follows else None
        self.items: list[Json] = []
        self.more, self.position = More.MAYBE, _NOWHERE
        self.total: int | None = None
        self.count = self.bytes = 0
        self._envelope: Json = None
        self._last: list[Json] = []
        self._start = self._number = 0  # of the first page that was read, and of the latest: an offset or a page
        self._first_page = 1

    def add(self, result: Json, reply: Reply) -> None:
        """Raises `Failure`, having added nothing, for a page that cannot be used."""
        items = self._items_of(result)
        if items and self._last and self._took_as_repeat(items):
            return
        signs = read_signs(reply, takes_pages=self.is_declared or bool(self._controls.roles))
        try:
            if not self.count:
                self._begin(items, reply, signs)
            self.more, self.position = self._after(items, reply, signs)
        except ValueError as error:
            raise _unusable(f"The next page cannot be found: {error}") from None
        if items or not self.count or isinstance(result, dict):
            self._envelope = result
        self.items += items
        self._last, self.count = items, self.count + 1
        if signs.total is not None and signs.total >= len(self.items):
            self.total = signs.total
        elif signs.remaining and self.began_at_first:
            self.total = len(self.items) + signs.remaining

    def result(self) -> Json:
        """The last page, which tells of the next one, with the items of all pages."""
        if not self.items and self._follows:
            return self._envelope
        return _with_items(self._envelope, self.items_at or (), self.items)

    def are_enough(self, most: int) -> bool:
        """Asked once after each page."""
        self.bytes += len(encode(self._last))
        return self.count >= most or self.bytes >= MAX_BYTES

    @property
    def began_at_first(self) -> bool:
        spec = self._spec
        if spec and spec.by in ("page", "offset"):
            return self._start <= (self._first_page if spec.by == "page" else 0)
        roles = self._controls.roles
        names = (spec.param, spec.back_param) if spec else (roles.get("cursor"), roles.get("after"))
        return all(
            not (value := self._given.get(name)) or (name == roles.get("page") and value == 1) for name in names if name
        )

    @property
    def was_capped(self) -> bool:
        """Searches often stop at a round number of hits. Another shortfall is of items that the caller may not see."""
        count = len(self.items)
        return self.began_at_first and 0 < count < (self.total or 0) and count % 100 == 0

    def quote_only(self, allowed: Reply) -> None:
        """Forgets the total, and a position that no catalog names, unless the allowlist has left them in the reply."""
        if read_signs(allowed, takes_pages=True).total != self.total:
            self.total = None
        if not self.is_declared:
            visible = Pages(None, self._controls, self._given)
            with suppress(Failure):
                visible.add(allowed.body, allowed)
            if visible.position != self.position:
                self.position = _NOWHERE

    def what_is_left(self) -> str:
        """Empty if these items are all that there are."""
        count = len(self.items)
        total = f"{self.total:,} in all. " if self.total and self.total > count else ""
        these = "this item" if count == 1 else f"these {count:,} items"
        if self.more < (More.UNLIKELY if self._follows else More.MAYBE):
            if self.began_at_first:
                return f"{total}The upstream gives only {these}." if total else ""
            return f"{total}This is the last page." if count else total.strip()
        size = self._controls.roles.get("size")
        if self.position.params:
            way = "call again with " + " and ".join(f"{k} = {dumps(v)}" for k, v in self.position.params.items())
        elif self.position.link and self.is_declared and not self._follows:
            way = "use pages() in a script, or narrow the query"
        else:
            way = f"{f'raise {size} or ' if size else ''}narrow the query to reach it"
        return f"{total}There {'is' if self.more is More.YES else 'may be'} more after {these}: {way}."

    def _items_of(self, result: Json) -> list[Json]:
        if not (self.count or self._follows or isinstance(value_at(result, self.items_at or ()), list)):
            found = () if result is None else find_items(result)  # an imported document may be wrong about the reply
            self.items_at = self.items_at if found is None else found
        elif self.items_at is None:
            self.items_at = ()
        if self.items_at is None:
            raise _unusable("The result has no list of items")
        for key in self.items_at:
            if isinstance(result, dict) and (key in result or self.count or not self._follows):
                result = result.get(key)
            elif result is not None:
                raise _unusable(f"A page has no {'.'.join(self.items_at)}, which paging.items names")
        if not isinstance(result, list | None):
            raise _unusable("A page's items are not a list, so paging.items must say where they are")
        return result or []

    def _took_as_repeat(self, items: list[Json]) -> bool:
        is_same, spec = items == self._last, self._spec
        if is_same and spec and not self._follows and (spec.by, self._start, self._number) == ("page", 0, 1):
            self._first_page, self._start, self._number = 1, 1, 2  # page 0 was another name for page 1
            self.position = Position({spec.param or "": 2})
            return True
        if self.more is More.YES or self._follows:
            if is_same:
                raise _unusable("The upstream sent the same page again")
            return False
        # The upstream ignores the page, answers past the end with the last one, or gave all when asked for none.
        if is_same or (isinstance(items[0], dict) and items[0] in self._last and items[-1] in self._last):
            self.more = More.NO
        return self.more is More.NO

    def _begin(self, items: list[Json], reply: Reply, signs: Signs) -> None:
        spec = self._spec
        is_open = spec is None or (
            not (spec.follow or spec.more_when)
            and spec.by in ("link", "cursor")
            and self._read_position(spec, items, reply) == _NOWHERE
            and (signs.next or signs.cursor)
        )
        if is_open and (inferred := infer_paging(self._controls, signs, items)):
            self._spec, self.is_declared = parse(PagingSpec, inferred), False
        if (spec := self._spec) and spec.by in ("page", "offset"):
            start = whole_number(self._given.get(spec.param or ""))
            self._first_page = 0 if 0 in (start, signs.page) else self._controls.first_page(spec.param or "")
            if start is None:
                start = self._first_page if spec.by == "page" else 0
            self._start = self._number = start

    def _after(self, items: list[Json], reply: Reply, signs: Signs) -> tuple[More, Position]:
        spec = self._spec
        if spec and spec.more_when and not spec.more_when.holds(reply.facts()):
            return More.NO, _NOWHERE
        flag = True if spec and spec.more_when else signs.more
        if spec and spec.by in ("link", "cursor"):
            position = self._read_position(spec, items, reply)
            if self._follows or position != _NOWHERE:
                is_over = position == _NOWHERE or (flag is False and not self._follows)
                return More.NO if is_over else More.YES, position
            return More.YES if flag else More.NO, position
        more = self._judge(items, signs, flag)
        if spec is None or more is More.NO:
            return more, _NOWHERE
        if spec.by == "keyset":
            return more, self._past_key(spec, items)
        if spec.by == "offset" and not items:
            return More.NO, _NOWHERE
        param = spec.param or ""
        linked = self._controls.positions_in(as_text(signs.next.value), param) if signs.next else {}
        counted = self._number + (len(items) if spec.by == "offset" else 1)
        self._number = whole_number(linked.get(param)) or counted
        return more, Position({param: self._number})

    def _read_position(self, spec: PagingSpec, items: list[Json], reply: Reply) -> Position:
        found = spec.next.search(reply.facts()) if spec.next else links_in(reply.headers.get("link", "")).get("next")
        if found is None or found == "" or found is False:
            return _NOWHERE
        if spec.by == "link":
            link = urljoin(self.position.link, as_text(found))
            return Position(self._controls.positions_in(link, spec.param), link)
        param = spec.param or ""
        if not self._follows:
            if linked := self._controls.positions_in(found, param) if as_text(found).startswith("http") else {}:
                return Position(linked)  # a document need not say that its `next` is a URL
            found = None if found in ("0", 0, -1) else self._controls.typed(param, found)
        is_stuck = found == (self._given | self.position.params).get(param) and not (items and self._follows)
        return _NOWHERE if found is None or is_stuck else Position({param: found})

    def _judge(self, items: list[Json], signs: Signs, flag: bool | None) -> More:
        """For a way of paging in which the reply need not say where the next page is."""
        if flag is None and signs.next:
            flag = signs.next.value is not None
        if flag is None and signs.cursor and signs.cursor.value and self._spec is None:
            return More.MAYBE
        if flag is not None:
            return More.YES if flag else More.NO
        if not items:
            return More.NO
        by = self._spec.by if self._spec else None
        if signs.pages and (by == "page" or self.began_at_first):
            read = self._number + 1 - self._first_page if by == "page" else self.count + 1
            return More.YES if read < signs.pages else More.NO
        size = signs.size or self._controls.size_in(self._given)
        is_full = self._is_full(len(items), size)
        if signs.total is not None and (more := self._by_total(signs.total, len(items), size)):
            # Some upstreams give the page's own length as the total.
            return More.UNLIKELY if more is More.NO and is_full and signs.total == len(items) and by else more
        if by is None:
            # An upstream that takes a cursor would have given one.
            has_only_a_size = self._controls.roles.keys() == {"size"}
            return More.MAYBE if len(items) == size or (has_only_a_size and is_full) else More.NO
        return More.MAYBE if is_full or self._follows else More.UNLIKELY

    def _is_full(self, count: int, size: int | None) -> bool:
        if self._last:
            return count >= len(self._last)
        if size:
            return count == size or (_SMALLEST_CAP <= count < size and count % _SMALLEST_CAP == 0)
        return _is_a_usual_size(count) or (count == 1 and self._spec is not None and self._spec.by == "keyset")

    def _by_total(self, total: int, count: int, size: int | None) -> More | None:
        """None if the total does not settle it."""
        by, seen = self._spec.by if self._spec else None, len(self.items) + count
        if by == "offset":
            seen += self._start
        elif not self.began_at_first:
            if by != "page":
                return None
            # The size of the earlier pages is known only if this one is of the size asked for.
            earlier = self._number - self._first_page
            if count != size:
                each, odd = divmod(total - count, earlier)
                could_be_last = not odd and (each == size or (each >= count and _is_a_usual_size(each)))
                if not could_be_last:
                    return More.YES if (earlier + 1) * count < total and self._is_full(count, size) else None
                return More.MAYBE if each > count and self._is_full(count, size) else More.NO
            seen = (earlier + 1) * count
        return None if seen > total else More.YES if seen < total else More.NO

    def _past_key(self, spec: PagingSpec, items: list[Json]) -> Position:
        assert spec.key is not None and spec.param is not None
        keys = [key for item in items if (key := value_at(item, spec.key.keys)) is not None]
        if not keys:
            return _NOWHERE
        if spec.back_param is None:
            return Position({spec.param: keys[-1]})
        sent = self.position.params or self._given
        forward, backward = sent.get(spec.param) is not None, sent.get(spec.back_param) is not None
        first, last = whole_number(keys[0]), whole_number(keys[-1])
        if first is not None and last is not None:
            if forward == backward:
                if first == last:  # one item does not show which way the list runs
                    return _NOWHERE
                backward, forward = first > last, first < last
            if first > last:
                keys.reverse()
        return Position({spec.back_param: keys[0]} if backward and not forward else {spec.param: keys[-1]})


def _is_a_usual_size(count: int) -> bool:
    return count >= 10 and count % 5 == 0


def _with_items(page: Json, path: Sequence[str], items: list[Json]) -> Json:
    if not path:
        return items
    members = page if isinstance(page, dict) else {}
    return members | {path[0]: _with_items(members.get(path[0]), path[1:], items)}


def _unusable(reason: str) -> Failure:
    return Failure(Code.SCHEMA_UNSAFE, f"{reason}.", "Tell the operator.")
