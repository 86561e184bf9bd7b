"""Describes a capability to a model. A sample result comes from the catalog, never from anybody's call."""

import contextlib

from agent_reach.catalog.model import Capability, Catalog
from agent_reach.common.discovery import Candidate
from agent_reach.common.exact_json import Json, preview
from agent_reach.common.failure import Failure
from agent_reach.core.policy.grants import GrantIndex, is_direct
from agent_reach.core.policy.values import ValuePolicy
from agent_reach.core.results.output_filter import OutputFilter

MAX_SAMPLE = 300  # characters
_SAMPLE_DEPTH = 3
_BLANKS: dict[str, Json] = {"string": "…", "integer": 0, "number": 0, "boolean": False}


def findable(catalog: Catalog, agent: str | None = None) -> dict[str, Capability]:
    """What Resolve may offer to an agent, or with None to anybody."""
    current = {name: capability for name, capability in catalog.capabilities.items() if not capability.deprecated}
    if agent is None:
        return current
    index = GrantIndex(catalog.agents[agent])
    return {n: each for n, each in current.items() if (grants := index.granting(n, catalog)) and is_direct(grants)}


def candidate(name: str, capability: Capability, policy: ValuePolicy) -> Candidate:
    lines = [capability.description.strip()]
    if capability.not_for:
        lines.append(f"Not for: {'; '.join(capability.not_for)}")
    if (sample := _sample(capability)) is not None:
        lines.append(f"Sample result: {preview(sample, MAX_SAMPLE)}")
    return Candidate(name, "\n".join(lines), policy.visible_schema(), capability.kind)


def _sample(capability: Capability) -> Json:
    sample = capability.sample_result
    if sample is None and capability.output_schema:
        sample = _imagined(capability.output_schema, _SAMPLE_DEPTH)
    if sample is not None:
        with contextlib.suppress(Failure):
            return OutputFilter(capability).result(sample)  # so that it promises no field that a result would lose
    return {path.source: "…" for path in capability.result.fields or ()} or None


def _imagined(schema: Json, depth: int) -> Json:
    if not isinstance(schema, dict):
        return None
    if values := schema.get("examples") or schema.get("enum"):
        return values[0]
    if "properties" in schema:
        return {name: _imagined(member, depth - 1) for name, member in schema["properties"].items() if depth}
    if "items" in schema:
        return [_imagined(schema["items"], depth - 1)] if depth else []
    kind = schema.get("type", "")
    return _BLANKS.get(kind if isinstance(kind, str) else kind[0])
