"""Which tools a model is offered: one for each capability, or for a large catalog, find, call, fetch and the pinned.

A tool's name is 1 to 64 letters, digits, `_` and `-`, and starts with a letter or `_`, which every model API takes. A
name that two capabilities would share goes to neither, so that adding one never redirects calls meant for the other.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from agent_reach.common import exact_json
from agent_reach.common.built_ins import FETCH
from agent_reach.common.discovery import Listed, Listing
from agent_reach.common.exact_json import JsonObject

MAX_TOOLS = 30  # capabilities, beyond which a model chooses better by searching
MAX_LENGTH = 64  # of a tool's name
FIND, CALL = "reach_find", "reach_call"

_SUFFIXED = re.compile(r".*--[0-9a-f]{8}")


def tool_names(capabilities: Collection[str]) -> dict[str, str]:
    """Each capability's tool name."""
    plain = {capability: re.sub(r"\.|^(?=[\d-])", "_", capability) for capability in capabilities}
    uses = Counter([*plain.values(), FIND, CALL])

    def keeps(capability: str, name: str) -> bool:
        is_built_in = capability.startswith("reach.")
        return is_built_in or (uses[name] == 1 and len(name) <= MAX_LENGTH and not _SUFFIXED.fullmatch(name))

    return {each: name if keeps(each, name) else _suffixed(each, name) for each, name in plain.items()}


def _suffixed(capability: str, name: str) -> str:
    suffix = f"--{hashlib.sha256(capability.encode()).hexdigest()[:8]}"
    return name[: MAX_LENGTH - len(suffix)] + suffix


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    input_schema: JsonObject  # with floats, which every framework can encode. The sidecar checks the exact one.
    read_only: bool
    idempotent: bool
    capability: str = ""  # empty for find and call
    output_schema: JsonObject | None = None


def tools_in(listing: Listing) -> list[Tool]:
    if listing.count <= MAX_TOOLS:
        return _one_each([*listing.capabilities, *listing.follow_ups])
    fetch = [each for each in listing.follow_ups if each.capability == FETCH]
    return [_find(listing), _call(listing), *_one_each([*listing.pinned, *fetch])]


def _one_each(listed: list[Listed]) -> list[Tool]:
    names = tool_names([each.capability for each in listed])
    return [
        Tool(
            names[each.capability],
            each.description,
            json.loads(exact_json.encode(each.input_schema)),
            read_only=each.kind == "query",
            idempotent=each.idempotent,
            capability=each.capability,
            output_schema=each.output_schema,
        )
        for each in listed
    ]


def _find(listing: Listing) -> Tool:
    among = f" They cover: {', '.join(listing.groups)}." if listing.groups else ""
    description = (
        f"Find capabilities to run with {CALL}. Each comes with its parameters: ? is optional, and … means more."
        " Give an intent, a capability or a group."
    )
    properties = {
        "intent": {"type": "string", "description": "What to do, in a few plain words. Separate up to 4 steps with ;"},
        "limit": {"type": "integer", "description": "Matches for each step. Fewer cost less. Default: 15 in all."},
        "capability": {"type": "string", "description": "Names, to see all of their parameters."},
        "parameter": {"type": "string", "description": "With capability: only this one."},
        "group": {"type": "string", "description": "A group to list, or / for all groups."},
        "offset": {"type": "integer"},
    }
    return Tool(FIND, description + among, _object(properties), read_only=True, idempotent=True)


def _call(listing: Listing) -> Tool:
    properties = {
        "capability": {"type": "string", "description": "Its exact name."},
        "params": {"type": "object", "additionalProperties": True},
    }
    description, harmless = f"Run a capability that {FIND} or an earlier result named.", not listing.has_actions
    return Tool(CALL, description, _object(properties, "capability"), read_only=harmless, idempotent=harmless)


def _object(properties: JsonObject, *required: str) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
