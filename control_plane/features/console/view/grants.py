"""What a grant allows, in sentences."""

from collections.abc import Iterator

from agent_reach.catalog.actions import ApprovalSpec
from agent_reach.catalog.model import Capability, Grant
from agent_reach.catalog.scalars import Budgets, Rates
from agent_reach.common.exact_json import JsonObject, as_text, dumps

_BOUNDS = {
    "const": "must be {}",
    "enum": "must be one of {}",
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be over {}",
    "exclusiveMaximum": "must be under {}",
    "minLength": "must have at least {} characters",
    "maxLength": "must have at most {} characters",
    "pattern": "must match the pattern {}",
}


def subject(grant: Grant) -> str:
    pattern = grant.capability or "*"
    named = pattern if grant.names_one else "Everything" if pattern == "*" else f"Everything named like {pattern}"
    return f"{named} in {grant.connector}" if grant.connector else named


def conditions(grant: Grant) -> Iterator[str]:
    if grant.read_only:
        yield "May never make changes with these."
    elif not grant.names_one:
        yield "May look things up and make changes." if grant.actions else "Only those that look things up or listen."
    if not grant.direct:
        yield "Only as a step of something else."
    for name, schema in grant.params.items():
        yield f"“{name}” {' and '.join(_bounds(schema)) or 'must be given'}."
    for name, source in grant.bind.items():
        yield f"“{name}” is always the {source.removeprefix('context.')} for whom it acts."
    if grant.require_context:
        yield f"Must say for which {' and '.join(grant.require_context)} it acts."
    if grant.max_cost:
        yield f"A call may cost at most {grant.max_cost}."
    yield from limits(grant)


def limits(holder: Grant | Capability) -> Iterator[str]:
    if isinstance(holder.approval, ApprovalSpec) and holder.approval.when:
        yield f"A person must approve some calls. {holder.approval.reason}".strip()
    elif holder.approval:
        yield "A person must approve every call."
    if holder.rate_limit:
        yield f"Calls are limited to {allowances(holder.rate_limit)}."
    for name, quota in holder.quotas.items():
        yield f"“{name}” may add up to {allowances(quota)}."


def allowances(limit: Rates | Budgets) -> str:
    return " and ".join(each.text.replace("per context.", "for each ").replace("/", " per ") for each in limit.all)


def _bounds(schema: JsonObject) -> Iterator[str]:
    for keyword, value in schema.items():
        if keyword in _BOUNDS:
            yield _BOUNDS[keyword].format(", ".join(map(as_text, value)) if keyword == "enum" else as_text(value))
        else:
            yield f"must fit {dumps({keyword: value})}"
