"""Parameter names that every model API takes, and that still say what the upstream's names say.

Gemini's rule is the strictest: up to 64 ASCII letters, digits and underscores, with no digit first. Like Anthropic's,
it is about the parameters themselves, so the fields inside a parameter keep their names.
"""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

from agent_reach.common.exact_json import JsonObject

MAX_LENGTH = 64
MAX_SPELLING = 256  # characters of a name in a call that are worth comparing with legal names

is_legal = re.compile(rf"[A-Za-z_][A-Za-z0-9_]{{0,{MAX_LENGTH - 1}}}").fullmatch

_OPERATORS = {"<=": "lte", ">=": "gte", "!=": "not", "<>": "not", "<": "lt", ">": "gt", "!": "not", "~": "like"}
_OPERATORS |= {"=": "eq", "*": "star", "+": "plus", "^": "caret", "%": "percent", "#": "number"}
# These mostly separate words, so they are spelled out only to tell two names apart.
_PUNCTUATION = {"[]": "list", "$": "dollar", "@": "at", ".": "dot", "-": "dash", ":": "colon", "/": "slash"}
_only_separates = re.compile(r"[A-Za-z0-9_.\[\] -]+").fullmatch


def legal_name(name: str) -> str:
    """`filter[status]` becomes `filter_status`, and `Sent<` becomes `Sent_lt`. A legal name stays as it is."""
    return name if is_legal(name) else _spelled(name, _OPERATORS)


def legal_names(names: Iterable[str], taken: Collection[str] = ()) -> dict[str, str]:
    """A different legal name for each name, and none of `taken`. Names that are legal already have the first claim."""
    names = list(dict.fromkeys(names))
    chosen = {name: name for name in names if is_legal(name) and name not in taken}
    used = {*taken, *chosen}
    for name in names:
        if name not in chosen:
            options = [legal_name(name), _spelled(name, _OPERATORS | _PUNCTUATION)]
            options += (_marked(options[0], f"{name}{attempt}") for attempt in range(2))
            chosen[name] = next(option for option in options if option not in used)
            used.add(chosen[name])
    return {name: chosen[name] for name in names}


def origin_of(name: str, legal: str) -> str:
    """A sentence for the description, where the legal name does not say all that the name did."""
    is_plain = _only_separates(name) and re.sub(r"[\W_]", "", name) == legal.replace("_", "")
    return "" if name == legal or is_plain else f"Sent as `{name}`."


def with_legal_names(schema: JsonObject, taken: Collection[str] = ()) -> tuple[JsonObject, dict[str, str]]:
    """An input schema with its parameters renamed, and the new name of each.

    The schema names them only in `properties`, `required` and `dependentRequired`.
    """
    names = legal_names(schema.get("properties", {}), taken)
    if all(name == legal for name, legal in names.items()):
        return schema, names
    renamed: JsonObject = {"properties": {}}
    for name, member in schema["properties"].items():
        if (origin := origin_of(name, names[name])) and isinstance(member, dict):
            member = member | {"description": f"{origin} {member.get('description', '')}".strip()}
        renamed["properties"][names[name]] = member
    if "required" in schema:
        renamed["required"] = [names.get(name, name) for name in schema["required"]]
    for name, others in schema.get("dependentRequired", {}).items():
        renamed.setdefault("dependentRequired", {})[names.get(name, name)] = [names.get(each, each) for each in others]
    return schema | renamed, names


def _spelled(name: str, words: Mapping[str, str]) -> str:
    text = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    text = re.sub("|".join(map(re.escape, words)), lambda sign: f" {words[sign[0]]} ", text)
    legal = re.sub(r"^(?=\d)", "_", "_".join(re.findall(r"[A-Za-z0-9_]+", text)))
    return legal if text.isascii() and is_legal(legal) else _marked(legal or "param", name)


def _marked(legal: str, name: str) -> str:
    """With a digest that stands for whatever could not be spelled. Long names mostly differ at their ends."""
    mark = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
    room = MAX_LENGTH - len(mark) - 1
    return f"{legal if len(legal) <= room else legal[: room // 2 - 1] + '_' + legal[-(room // 2) :]}_{mark}"
