"""The texts of a capability that are searched, and the keys under which their vectors are kept.

The control plane embeds these texts and a sidecar asks for them by key, so both must derive them here.
"""

import hashlib
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agent_reach.catalog.model import Capability
from agent_reach.common.exact_json import JsonObject
from agent_reach.core.search.text import normalise, spell_out

MAX_TEXT = 2_000  # characters of one description that are searched
MAX_PARAMETERS = 100  # schemas of one capability that are searched, outermost first
_MAX_CHOICES = 50
_NAMED_IN_SUMMARY = 12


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


def to_embed(name: str, capability: Capability) -> list[str]:
    return [summary(name, capability), *map(normalise, (*capability.examples, *capability.not_for))]


def texts_by_key(capabilities: Mapping[str, Capability]) -> dict[bytes, str]:
    return {key_of(text): text for name, capability in capabilities.items() for text in to_embed(name, capability)}


def key_of(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
