"""Structured results, for a capability that declares its `output`.

Some clients show a model nothing else, so a `note` says all that the text says beside the data. The data is in `result`
only if it is whole, has the declared shape and survives the SDK's floats. Otherwise the note is the whole text.
"""

import json
from functools import lru_cache

from agent_reach.adapters.tools import MAX_TOOLS
from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.params.schemas import Schema
from agent_reach.connectors.mcp.numbers import from_sdk
from agent_reach.sdk.outcome import Outcome

_NOTE = {"type": "string", "description": "The result's source and caveats or, with no `result`, the whole answer."}


def output_schema(shape: JsonObject) -> JsonObject:
    return {"type": "object", "properties": {"result": shape, "note": _NOTE}, "required": ["note"]}


def structured_content(shape: JsonObject, outcome: Outcome, text: str) -> JsonObject:
    if outcome.data_json and not outcome.truncated and _compiled(exact_json.encode(shape)).accepts(outcome.data):
        result = json.loads(outcome.data_json)
        if from_sdk(result) == outcome.data:
            return {"result": result, "note": "\n".join(line for line in text.split("\n") if line != outcome.data_json)}
    return {"note": text}


@lru_cache(maxsize=2 * MAX_TOOLS)
def _compiled(shape: bytes) -> Schema:
    return Schema(exact_json.loads(shape))
