"""Works out a capability's `paging` from the names of its parameters and the signs in a reply.

The sidecar does so from a real reply, for a capability that has no `paging`. An importer does so from a reply that it
makes from the document's schema.
"""

import re
from collections.abc import Collection, Iterator
from urllib.parse import parse_qsl, urlsplit

from agent_reach.catalog.paths import Path, spell
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.core.results.page_signs import LINK_HEADER, Sign, Signs, folded, value_at, whole_number

_ROLES = {
    "cursor": r"(next|start|page|pagination)?cursor|(next|page|nextpage|pagination|continuation|skip|start)token"
    r"|continu(e|ation)|(page|next)?marker|bookmark|pageinfo|scrollid|next|pagekey",
    "page": r"(current)?page(number|num|no|index)?|current",
    "offset": r"(page)?offset|skip|start(at|index|position)?|from",
    "after": r"(starting|start|page)?after(id)?|sinceid",
    "before": r"(ending|page)?before(id)?",
    "size": r"(page)?(limit|size)|perpage|pagelen|max(results|items|records|keys|count)|count|top|first|take|rows",
}
_PATTERNS = {role: re.compile(pattern) for role, pattern in _ROLES.items()}
_AMBIGUOUS = ("start", "startat", "from", "current", "count", "size", "first", "rows")  # unless they are whole numbers
_PLACEHOLDER = re.compile(r"\{([^{}.]+)\}")
_COUNTS_FROM = re.compile(
    r"\b(0|1|zero|one)[- ](?:based|indexed)|\b(?:start|begin)\w* (?:at|from|with) (0|1|zero|one)\b", re.IGNORECASE
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_PEOPLE = ("members", "users")


class Controls:
    """The parameters by which a capability's caller chooses a page."""

    def __init__(self, parameters: JsonObject, request: JsonObject, closed: Collection[str] = ()) -> None:
        """`closed` are the parameters that the caller cannot set."""
        self._schemas = {name: each if isinstance(each, dict) else {} for name, each in parameters.items()}
        self._sent_as = {name: name for name in parameters if name not in closed}
        self._fixed_size: int | None = None
        for key, value in _leaves(request):
            if isinstance(value, str) and (whole := _PLACEHOLDER.fullmatch(value)):
                if whole[1] in parameters and whole[1] not in closed:
                    self._sent_as[key] = whole[1]
            elif folded(key) not in _AMBIGUOUS and _PATTERNS["size"].fullmatch(folded(key)):
                self._fixed_size = whole_number(value)
        self.roles: dict[str, str] = {}
        for key, name in self._sent_as.items():
            role = next((role for role, pattern in _PATTERNS.items() if pattern.fullmatch(folded(key))), None)
            if role and (folded(key) not in _AMBIGUOUS or self.takes(name, "integer")):
                self.roles.setdefault(role, name)
        if self.roles.keys().isdisjoint({"size", "cursor", "page"}) and self._is_a_time(self.roles.get("offset")):
            del self.roles["offset"]

    def takes(self, name: str, kind: str) -> bool:
        return kind in self._schemas.get(name, {}).get("type", ())

    def takes_a_date(self, name: str) -> bool:
        return self._schemas[name].get("format") in ("date", "date-time")

    def size_in(self, params: JsonObject) -> int | None:
        return whole_number(params.get(self.roles.get("size", ""))) or self._fixed_size

    @property
    def largest_size(self) -> int | None:
        return whole_number(self._schemas.get(self.roles.get("size", ""), {}).get("maximum"))

    def first_page(self, name: str) -> int:
        schema = self._schemas.get(name, {})
        if said := _COUNTS_FROM.search(str(schema.get("description"))):
            return 0 if (said[1] or said[2]).lower() in ("0", "zero") else 1
        return 0 if schema.get("default", schema.get("minimum")) == 0 else 1

    def positions_in(self, link: str, also: str | None = None) -> JsonObject:
        """The parameters in a link's query that say where its page starts. `also` is one, whatever its name."""
        positions = {name for role, name in self.roles.items() if role != "size"} | {also}
        found = {self._sent_as.get(key, key): value for key, value in parse_qsl(urlsplit(link).query)}
        return {
            name: self.typed(name, value)
            for name, value in found.items()
            if name in positions and not (name in self._schemas and self.takes_a_date(name) and name != also)
        }

    def typed(self, name: str, value: Json) -> Json:
        number = whole_number(value)
        return value if number is None or self.takes(name, "string") or str(number) != str(value) else number

    def _is_a_time(self, name: str | None) -> bool:
        """With no other parameter for paging, a `start` or `from` is that of a period."""
        return name is not None and folded(name) in ("start", "from")


def _leaves(request: JsonObject) -> Iterator[tuple[str, Json]]:
    for key, value in request.items():
        if isinstance(value, dict):
            yield from _leaves(value)
        else:
            yield key, value


def infer_paging(controls: Controls, signs: Signs, items: list[Json], path: str = "") -> JsonObject | None:
    """The keys of `paging` that say how to reach the next page. `path` is the request's, which may name the items."""
    roles = controls.roles
    paging = _by_link(controls, signs.next) if signs.next and signs.next.is_url else _by_cursor(controls, signs)
    if paging is None and (name := roles.get("page") or roles.get("offset")):
        paging = {"by": "page" if "page" in roles else "offset", "param": name}
    if paging is None and ("size" in roles or signs.more is not None):
        paging = _by_keyset(controls, items, path)
    return paging


def _by_link(controls: Controls, link: Sign) -> JsonObject:
    roles = controls.roles
    param = next((roles[role] for role in ("cursor", "page", "offset", "after") if role in roles), None)
    paging = {"by": "link", "param": param, "next": None if link.place == LINK_HEADER else link.expression}
    return {key: value for key, value in paging.items() if value}


def _by_cursor(controls: Controls, signs: Signs) -> JsonObject | None:
    sign, roles = signs.next or signs.cursor, controls.roles
    if sign is None:
        return None
    name = folded(sign.place[-1])
    if name.endswith(("offset", "start", "index")):
        takers = ["offset", "cursor"]
    elif name.endswith(("page", "number")):
        takers = ["page", "cursor"]
    else:
        takers = ["cursor", "after"]
    param = next((roles[role] for role in takers if role in roles), None)
    return {"by": "cursor", "param": param, "next": sign.expression} if param else None


def _by_keyset(controls: Controls, items: list[Json], path: str) -> JsonObject | None:
    names = [controls.roles[role] for role in ("after", "before") if role in controls.roles]
    if not (names and items and isinstance(items[0], dict)):
        return None
    words = re.findall(r"[a-z]+", re.sub(r"\{.*?\}", "", path).lower())
    key = _date_of(items[0], words) if controls.takes_a_date(names[0]) else _id_of(items, words)
    if key is None:
        return None
    if folded(names[0]).startswith("start") and whole_number(value_at(items[0], key)) is not None:
        # `starting_after` means later in the list, whichever way its numbers run.
        return {"by": "keyset", "param": names[0], "key": spell(key)}
    return {"by": "keyset", **dict(zip(("param", "back_param"), names, strict=False)), "key": spell(key)}


def _id_of(items: list[Json], words: list[str]) -> Path | None:
    own: list[Path] = [("id",), ("sid",), ("uuid",)]
    of_user: list[Path] = [("user_id",), ("user", "id")]
    for key in of_user + own if words and words[-1] in _PEOPLE else own + of_user:
        values = [value_at(item, key) for item in items]
        if all(isinstance(value, str | int) for value in values) and len(set(values)) == len(values):
            return key
    return None


def _date_of(item: JsonObject, words: list[str]) -> Path | None:
    """The date for which the list is named, as `pinned_at` is in a list of pins. Any other would be a guess."""
    fields: list[tuple[Path, Json]] = [((key,), value) for key, value in item.items()]
    fields += [((*at, key), each) for at, value in fields if isinstance(value, dict) for key, each in value.items()]
    stems = tuple(re.sub("(ed|s)$", "", word) for word in words if len(word) > 3)
    return next((at for at, value in fields if _DATE.match(str(value)) and at[-1].lower().startswith(stems)), None)
