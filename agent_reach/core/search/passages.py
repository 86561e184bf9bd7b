"""The texts of a capability that are searched, and the keys under which their vectors are kept.

The control plane embeds these texts and a sidecar asks for them by key, so both must derive them here.
"""

import hashlib
import re
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agent_reach.catalog.model import Capability
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.signatures import first_sentence
from agent_reach.core.search.groups import resources
from agent_reach.core.search.text import normalise, spell_out
from agent_reach.core.search.verbs import Effect, done_by, words_of

MAX_TEXT = 2_000  # characters of one description that are searched
MAX_PARAMETERS = 100  # schemas of one capability that are searched, outermost first
KEY_BYTES = 16
_MAX_CHOICES = 50
_NAMED_IN_SUMMARY = 12
_MAX_TITLE = 150
_METHOD_AND_PATH = re.compile(r"[A-Z]+ /")
_LISTS = re.compile(r"\b(?:lists?|search|all)\b")
_PLAIN_VERBS = {Effect.READ: "get", Effect.CREATE: "create", Effect.UPDATE: "update", Effect.DELETE: "delete"}


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    description: str
    choices: list[str]


def parameters(schema: JsonObject) -> list[Parameter]:
    found: list[Parameter] = []
    waiting = deque(_children(schema))
    while waiting and len(found) < MAX_PARAMETERS:
        name, child = waiting.popleft()
        if isinstance(child, dict):
            choices = [choice for choice in child.get("enum", ())[:_MAX_CHOICES] if isinstance(choice, str)]
            found.append(Parameter(name, child.get("description", "")[:MAX_TEXT], choices))
            waiting += _children(child)
    return found


def _children(schema: JsonObject) -> list[tuple[str, Any]]:
    unnamed = [schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    return [*schema.get("properties", {}).items(), *(("", child) for child in unnamed)]


def summary(name: str, capability: Capability) -> str:
    """What the model reads of a capability. Descriptions of parameters are left out: they drown its purpose."""
    text = f"{spell_out(name)}: {capability.description[:MAX_TEXT]}"
    details = [*capability.tags, *map(spell_out, list(capability.parameters)[:_NAMED_IN_SUMMARY])]
    return f"{text} ({', '.join(details)})" if details else text


def title(name: str, capability: Capability) -> str:
    """The first sentence of its description, or its name if an importer had only the method and path to give."""
    sentence = first_sentence(capability.description[:_MAX_TITLE])
    return _own_name(name) if not sentence or _METHOD_AND_PATH.match(sentence) else sentence


def views(name: str, capability: Capability) -> list[str]:
    """The texts whose vectors are averaged into the capability's. A short intent is most like the short ones."""
    whole, sentence = summary(name, capability), title(name, capability)
    if not (nouns := resources(capability)[-2:]):
        return [whole, whole, whole, sentence, _own_name(name)]
    effect, is_on_one = done_by(name, capability), capability.request["path"].endswith("}")
    lists = effect is Effect.READ and not is_on_one and _LISTS.search(f"{_own_name(name)} {sentence[:25].lower()}")
    verb = "list" if lists else _PLAIN_VERBS.get(effect, "")
    return [whole, sentence, _own_name(name), f"{verb} {spell_out(' '.join(nouns)).lower()}".strip()]


def _own_name(name: str) -> str:
    """Without the name of the API, where what follows it is more than a verb."""
    words = words_of(name.partition(".")[2])
    return " ".join(dict.fromkeys(words if len(words) > 1 else words_of(name)))


def to_embed(name: str, capability: Capability) -> list[str]:
    return [*dict.fromkeys(views(name, capability)), *map(normalise, (*capability.examples, *capability.not_for))]


def texts_by_key(capabilities: Mapping[str, Capability]) -> dict[bytes, str]:
    return {key_of(text): text for name, capability in capabilities.items() for text in to_embed(name, capability)}


def key_of(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=KEY_BYTES).digest()
