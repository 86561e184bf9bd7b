"""Orders fields as a person would keep them: by what their names mean, what their values look like, and their depth."""

import re
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import lru_cache

from agent_reach.catalog.expressions import is_number
from agent_reach.catalog.paths import Path
from agent_reach.common.exact_json import Json, encode
from agent_reach.core.results.outline import Field, Outline
from agent_reach.core.results.records import Records, column


class Kind(IntEnum):
    """From the first to be kept to the last."""

    ID = auto()
    NAME = auto()
    PAGING = auto()
    STATE = auto()
    DATE = auto()
    AMOUNT = auto()
    FILLER = auto()  # a plain field of a record that has few of the kinds above
    PLAIN = auto()
    PROSE = auto()
    DETAIL = auto()
    BOILERPLATE = auto()
    BLANK = auto()


LONG_TEXT = 120
_CORE_WIDTH = 5
_NARROW = 8
_PASSAGE_WEIGHED = 1000  # characters
_ROWS_COMPARED = 50
_MOST_SEPARATORS = 2
_DEEPEST_LEADING_FIELD = 2
_MOST_OF_A_KIND = {Kind.ID: 3, Kind.NAME: 2, Kind.STATE: 2, Kind.DATE: 2, Kind.AMOUNT: 2, Kind.PAGING: 6}

# Each is matched with a key's words, in lower case and joined by spaces. A plain name beats a qualified one.
_ID = "id|iid|uid|uuid|guid|sid|pk|key|number|no|sku|slug|sha|arn|identifier|ref"
_NAME = "name|title|subject|summary|headline|label|login|username|displayname|hostname|filename|alertname|namespace"
_STATE = "state|status|phase|stage|result|outcome|conclusion|health|severity|level"
_AMOUNT = "amount|total|price|balance|value|score|quantity|currency"
_MEANINGS = [
    (kind, re.compile(plain), re.compile(qualified))
    for kind, plain, qualified in [
        (Kind.ID, f"{_ID}|id str|编号|序号", r".* (id|uuid|no|number|key|code|sn|arn)|code|.*(号|编码)"),
        (Kind.NAME, f"{_NAME}|(display|full) name|名称|标题|姓名|主题",
         r".* (name|title)|path|email|message|msg|.*(名|名称|标题)"),
        (Kind.STATE, f"{_STATE}|状态", r".* (state|status)|status code|.*状态"),
        (Kind.DATE, r"(created|creation|updated|modified)( at| on| time| date| timestamp)?|date|time|timestamp|ts",
         r".* (at|date|time|timestamp|modified)|.*(时间|日期)"),
        (Kind.AMOUNT, f"{_AMOUNT}|金额", r".* (amount|total|price)|.*(金额|价|数量)"),
    ]
]  # fmt: skip
_PAGING = re.compile(
    r"\b(total|count|next|cursor|more|continue|continuation|offset|marker|truncated|errors?)\b|^(page|columns)$"
)
_WRAPPER = re.compile(r"fields|metadata|attributes|properties|source|node|data|item|result|record|labels|status|commit")
_STANDS_FOR_PARENT = re.compile(r"name|display name|login|title|value|label|text|phase|state|status")
_SCOPE = re.compile(
    r"(repo|repository|project|workspace|organization|org|team|channel|board|space|bucket|cluster|database)"
    r"( (name|full name|key|slug|path|id|url))?"
)
_BOILERPLATE = re.compile(
    r"\b(urls?|uri|href|links?|self|avatars?|gravatar|icon|thumbnail|etag|expand|schema|typename|odata|annotations"
    r"|managed fields|node id|resource version|api version|fingerprint|checksum)\b"
)
_URL = re.compile(r"https?://\S+$|data:\w+/")
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d")


@lru_cache(maxsize=4096)
def _words(key: str) -> str:
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_A-Za-z]+", key[:80])).lower()


@lru_cache(maxsize=4096)
def _meaning(key: str) -> tuple[Kind, bool]:
    """What a key names, and whether it is qualified, as `user_id` is."""
    words = _words(key)
    for kind, plain, _ in _MEANINGS:
        if plain.fullmatch(words):
            return kind, False
    return next((kind for kind, _, qualified in _MEANINGS if qualified.fullmatch(words)), Kind.PLAIN), True


def is_passage(record: object) -> bool:
    """Whether a record is a text with its source, and has no id by which to ask for it. Its other fields say little."""
    if not isinstance(record, dict) or len(record) > _CORE_WIDTH:
        return False
    if any(_meaning(key)[0] is Kind.ID or isinstance(value, dict | list) for key, value in record.items()):
        return False
    sizes = [len(value[:_PASSAGE_WEIGHED].encode()) for value in record.values() if isinstance(value, str)]
    return max(sizes, default=0) > max(LONG_TEXT, sum(sizes) / 2)


@dataclass(slots=True)
class _Classified:
    field: Field
    kind: Kind
    depth: int
    qualified: bool = True


def _classify(field: Field, is_envelope: bool) -> _Classified:
    """What a field is, whatever stands beside it."""
    if not field.samples:
        return _Classified(field, Kind.BLANK, len(field.path))
    *parents, key = field.path or ("",)
    depth = sum(not _WRAPPER.fullmatch(_words(parent)) for parent in parents)
    if is_envelope and depth <= 1 and _PAGING.search(_words(key)):
        return _Classified(field, Kind.PAGING, 0)
    kind, qualified = _meaning(key)
    text = field.samples[0] if isinstance(field.samples[0], str) else ""
    if (_URL.match(text) and (qualified or depth)) or any(_BOILERPLATE.search(_words(part)) for part in field.path):
        return _Classified(field, Kind.BOILERPLATE, depth)
    if parents and _meaning(parents[-1])[0] is Kind.STATE and _STANDS_FOR_PARENT.fullmatch(_words(key)):
        # `status.name` is the state.
        kind, qualified = Kind.STATE, _meaning(parents[-1])[1]
        depth = sum(not _WRAPPER.fullmatch(_words(parent)) for parent in parents[:-1])
    elif kind is Kind.ID and parents and _meaning(parents[-1])[0] is Kind.STATE:
        kind = Kind.PLAIN
    return _Classified(field, _by_value(field, kind, text), depth + (field.in_list and bool(parents)), qualified)


def kind_of(key: str, value: Json) -> Kind:
    """What one plain field of a record is."""
    is_plain = not isinstance(value, dict | list) and value is not None and value != ""
    return _classify(Field((key,), samples=[value] if is_plain else []), is_envelope=False).kind


def _by_value(field: Field, kind: Kind, text: str) -> Kind:
    if _DATE.match(text) and len(text) < 40 and kind is not Kind.NAME:
        return Kind.DATE
    if isinstance(field.samples[0], bool) and kind is not Kind.STATE:
        return Kind.PLAIN
    if kind is Kind.PLAIN and any(isinstance(each, str) and len(each) > LONG_TEXT for each in field.samples):
        return Kind.PROSE
    return kind


def _classify_all(root: Field, is_envelope: bool) -> list[_Classified]:
    """Only the best few fields of each leading kind keep it. The rest are plain, or detail if they are nested."""
    classified = [_classify(field, is_envelope) for field in root.leaves()]
    chosen: dict[Kind, list[_Classified]] = {kind: [] for kind in _MOST_OF_A_KIND}
    for each in sorted(classified, key=lambda each: (each.depth, each.qualified, _repeats(each.field))):
        if each.kind in chosen and not (is_envelope and each.depth) and _adds_to(chosen[each.kind], each):
            chosen[each.kind].append(each)
            each.field.exact = each.kind in (Kind.ID, Kind.PAGING)
        elif each.kind <= Kind.PROSE:
            _demote(each)
    _fill_core(classified, is_envelope)
    return classified


def _demote(each: _Classified) -> None:
    # `author.login` is as good as a field named `author`.
    if each.depth and _STANDS_FOR_PARENT.fullmatch(_words(each.field.path[-1])):
        each.depth -= 1
    if not each.depth:
        each.kind = max(each.kind, Kind.PLAIN)
        return
    # What tells nested records apart comes before the other details of nearer ones.
    if each.kind <= Kind.STATE and not each.qualified:
        each.depth -= 2
    each.kind = Kind.DETAIL


def _adds_to(chosen: list[_Classified], candidate: _Classified) -> bool:
    if not chosen:
        return candidate.depth <= _DEEPEST_LEADING_FIELD
    if len(chosen) == _MOST_OF_A_KIND[candidate.kind]:
        return False
    if candidate.kind is Kind.ID and chosen[0].qualified:
        return not _repeats(candidate.field)  # with no plain `id`, any of them may be the record's own
    # Beside a field of the plain name, a qualified or nested one is usually about something else.
    return candidate.kind is Kind.PAGING or not (candidate.qualified or candidate.depth)


def _fill_core(classified: list[_Classified], is_envelope: bool) -> None:
    """A row of a table has few columns, under any names, and means little without them."""
    leading = [each.kind for each in classified if each.kind < Kind.FILLER]
    plain = [each for each in classified if each.kind in (Kind.PLAIN, Kind.PROSE)]
    if not is_envelope and not {Kind.ID, Kind.NAME} & set(leading):
        plain = plain or sorted(classified, key=lambda each: (each.kind, each.depth))[:_CORE_WIDTH]
        next((each for each in plain if not _repeats(each.field)), plain[0]).kind = Kind.ID
    is_narrow = len(leading) + len(plain) <= _NARROW and not is_envelope
    for each in plain if is_narrow else plain[: max(0, _CORE_WIDTH - len(leading))]:
        each.kind = min(each.kind, Kind.FILLER)


def _repeats(field: Field) -> bool:
    return len(set(field.samples)) < len(field.samples)


def _tell_apart(classified: list[_Classified], rows: list[Json]) -> None:
    """Promotes what the records belong to, if that varies, and what separates those whose name or number is alike.

    An opaque `id` differs in every record, but does not tell a reader which repository's issue 7 is meant.
    """
    columns = {
        id(each): list(map(encode, column(rows, each.field.path)))
        for each in classified
        if each.field.path and each.field.samples and not each.field.in_list and each.kind is not Kind.PROSE
    }
    varied = [each for each in classified if len(set(columns.get(id(each), ()))) > 1]
    others = sorted((each for each in varied if each.kind > Kind.STATE), key=_legibility)
    names = [each for each in classified if each.kind is Kind.NAME and id(each) in columns]

    def variety(fields: list[_Classified]) -> int:
        return len(set(zip(*(columns[id(each)] for each in fields), strict=True)))

    scopes = [each for each in others if _is_a_scope(each.field.path)]
    chosen = [max(scopes, key=lambda each: variety([each]))] if scopes else []
    labels = [each for each in others if _is_a_label(each)]
    while names and labels and len(chosen) < _MOST_SEPARATORS and (before := variety(names + chosen)) < 0.8 * len(rows):
        best = max(labels, key=lambda each: variety([*names, *chosen, each]))
        if variety([*names, *chosen, best]) == before:
            break
        chosen.append(best)
    for each in chosen:
        each.kind, each.depth, each.field.exact = Kind.NAME, max(each.depth, 1), True


def _is_a_scope(path: Path) -> bool:
    return bool(_SCOPE.fullmatch(" ".join(words for words in map(_words, path) if not _WRAPPER.fullmatch(words))))


def _is_a_label(each: _Classified) -> bool:
    """A nested name, or a short text of the record's own. Dates and counters differ, but label nothing."""
    sample = each.field.samples[0]
    if each.kind is Kind.BOILERPLATE or not isinstance(sample, str) or _DATE.match(sample):
        return False
    return each.kind < Kind.PROSE or _meaning(each.field.path[-1])[0] is Kind.NAME


def _legibility(each: _Classified) -> tuple[bool, bool, int]:
    """Of fields that separate records equally well, a reader is best served by a name, and by the fullest."""
    words = _words(each.field.path[-1])
    return _meaning(each.field.path[-1])[0] is not Kind.NAME, words != "full name", len(each.field.path)


class Ranking:
    """Gives each field of an outline its rank, counted from 0."""

    def __init__(self, outline: Outline, records: Records | None, offset: int = 0, *, brief: bool = False) -> None:
        self._of_record = _classify_all(outline.record, is_envelope=False) if records else []
        if records and outline.record.children:
            _tell_apart(self._of_record, records.rows[offset : offset + _ROWS_COMPARED])
        if brief:  # a date costs as much as the rest of a record's leading fields
            dates = sorted((each for each in self._of_record if each.kind is Kind.DATE), key=lambda d: d.qualified)
            for each in dates[1:]:
                each.kind = Kind.PLAIN
        of_envelope = _classify_all(outline.envelope, is_envelope=bool(records))
        self._classified = sorted(self._of_record + of_envelope, key=lambda each: (each.kind, each.depth))
        for rank, each in enumerate(self._classified):
            field: Field | None = each.field
            while field and field.rank > rank:
                field.rank, field = rank, field.parent()

    def through(self, kind: Kind, depth: int = 1 << 30) -> int:
        """How many fields are of a better kind, or of this one and no deeper than `depth`."""
        return sum((each.kind, each.depth) <= (kind, depth) for each in self._classified)

    def categories(self) -> list[tuple[Path, bool]]:
        """The records' fields that may be worth counting by value, each with whether it is a state."""
        usable = [each for each in self._of_record if not each.field.in_list]
        return [(each.field.path, True) for each in usable if each.kind is Kind.STATE] + [
            (each.field.path, False)
            for each in usable
            if each.kind in (Kind.NAME, Kind.FILLER, Kind.PLAIN) and not any(map(is_number, each.field.samples))
        ]
