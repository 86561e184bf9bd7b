"""What an agent may do, in sentences. Each is made from what the policy code itself goes by."""

import re
from collections.abc import Iterable, Iterator

from agent_reach.catalog.actions import ApprovalSpec, Precondition
from agent_reach.catalog.expressions import Condition, may_read
from agent_reach.catalog.model import Agent, Capability, Catalog, Grant
from agent_reach.catalog.results import RedactSpec
from agent_reach.catalog.scalars import Zone
from agent_reach.common.built_ins import RUN
from agent_reach.common.exact_json import JsonObject, as_text, dumps
from agent_reach.core.limits.rules import Limit, limits_of, quotas_of
from agent_reach.core.policy import approvals
from agent_reach.core.policy.grants import GrantIndex
from agent_reach.core.preflight.entitlements import Entitlement
from agent_reach.core.preflight.rights import Access
from agent_reach.core.untrusted.calls import is_checked
from control_plane.features.console.view.formats import amount
from control_plane.features.console.view.words import Verdict

ACCESS: dict[Access, Verdict] = {
    "allowed": Verdict("Allowed", "good"),
    "approval": Verdict("Needs approval", "accent"),
    "nested": Verdict("Only as a step", "quiet", "The agent cannot call it, but something else that it calls can."),
    "paused": Verdict("Paused", "warn"),
    "refused": Verdict("Refused", "bad"),
}

_ASKS = {"operator": "An operator must approve", "user": "The user must confirm"}
_HELD: dict[str | None, str] = {"approve": "needs a person's approval", "deny": "is refused"}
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


def rules(entitlement: Entitlement) -> Iterator[str]:
    """All that a call must meet."""
    for grant in entitlement.grants:
        for name, schema in grant.params.items():
            yield f"“{name}” {' and '.join(_bounds(schema)) or 'must be given'}."
        for name, source in grant.bind.items():
            yield f"“{name}” is always the {source.removeprefix('context.')} for whom it acts."
    if keys := entitlement.policy.context_keys:
        yield f"Must say for which {' and '.join(keys)} it acts."
    yield from _approvals(entitlement.capability, entitlement.grants)
    yield from map(_precondition, entitlement.preconditions)
    nested = [each.capability for each in entitlement.preconditions]
    nested += [each.capability for each in entitlement.capability.steps]
    if names := dict.fromkeys(filter(None, nested)):
        yield f"The rules of what it calls apply too: {', '.join(names)}."
    if entitlement.agent.after_untrusted and is_checked(entitlement.name, entitlement.capability):
        yield _after_untrusted(entitlement.agent, entitlement.capability)
    if entitlement.max_cost is not None and (entitlement.capability.cost.micros or entitlement.capability.steps):
        yield f"A call may cost at most {amount(entitlement.max_cost)}."
    yield from _limits(entitlement.limits, (quota.limit for quota in entitlement.quotas))


def rules_for_everyone(catalog: Catalog, name: str) -> Iterator[str]:
    capability = catalog.capabilities[name]
    yield from _approvals(capability, ())
    yield from map(_precondition, capability.preconditions)
    yield from _limits(limits_of(catalog, "", name, ()), (quota.limit for quota in quotas_of("", name, capability, ())))


def other_rights(agent: Agent) -> Iterator[tuple[str, str]]:
    """What the catalog says of an agent besides its capabilities and budgets, each under a heading."""
    if any(grant.names_one for grant in GrantIndex(agent).matching(RUN, Capability(kind="action", description=""))):
        yield "Scripts", "May run scripts, which can call only what it may call itself."
    if agent.provides:
        yield "Provides", f"May offer functions and tasks to others as {', '.join(agent.provides)}."
    if agent.writes_to:
        yield "Messages", f"May write to {', '.join(agent.writes_to)}."
    if agent.identity_provider:
        yield "End users", f"Every call must be for someone who has signed in with {agent.identity_provider}."
    if agent.after_untrusted:
        yield (
            "Untrusted content",
            f"Once a run has read any, a call that it may have steered {_HELD[agent.after_untrusted]}.",
        )
    if (redact := agent.redact) and redact != RedactSpec():
        found = (f"what {query} finds" for query in redact.detect_with)
        yield "Never sees", ", ".join(map(str, (*redact.fields, *redact.patterns, *redact.detect, *found)))


def spelled(label: str) -> str:
    """A limit's label, without the catalog's shorthand."""
    return re.sub(r"(?<=\d)/", " per ", label).replace("per context.", "for each ").replace("This run's", "A run's")


def _approvals(capability: Capability, grants: tuple[Grant, ...]) -> Iterable[str]:
    return dict.fromkeys(map(_approval, approvals.rules_of(capability, grants)))


def _approval(rule: ApprovalSpec) -> str:
    calls = f"a call when {_clauses(rule.when, rule.timezone)}" if rule.when else "every call"
    return f"{_ASKS[rule.by]} {calls}. {rule.reason}".strip()


def _after_untrusted(agent: Agent, capability: Capability) -> str:
    held = f"After untrusted content, or outside a run, it {_HELD[agent.after_untrusted]}"
    if capability.guarded is None:
        return f"{held}."
    values = " and ".join([*(f"“{path}”" for path in capability.guarded), "any links"])
    return f"{held} unless {values} came from the user or from a trusted field."


def _precondition(spec: Precondition) -> str:
    when = f"When {_clauses(spec.when, spec.timezone)}, it" if spec.when else "It"
    query = f" with {spec.capability}" if spec.capability else ""
    return f"{when} is first checked{query} that {_clauses(spec.require, spec.timezone)}."


def _clauses(condition: Condition, zone: Zone) -> str:
    sentences = []
    for expression, wanted in condition.clauses:
        subject = re.sub(r"\bparams\.|`", "", expression.text)
        is_claim = wanted == [True] and expression.tree["type"] not in ("field", "subexpression")
        sentences.append(subject if is_claim else f"{subject} is {' or '.join(map(dumps, wanted))}")
    reads_time = any(may_read(expression.tree, "now") for expression, _ in condition.clauses)
    return " and ".join(sentences) + (f" (in {zone})" if reads_time else "")


def _limits(on_attempts: Iterable[Limit], quotas: Iterable[Limit]) -> Iterator[str]:
    """Budgets are left out, since they are the agent's and no one capability's."""
    for limit in (*(each for each in on_attempts if each.kind == "rate"), *quotas):
        yield f"{spelled(limit.label)} applies."


def _bounds(schema: JsonObject) -> Iterator[str]:
    for keyword, value in schema.items():
        if keyword in _BOUNDS:
            yield _BOUNDS[keyword].format(", ".join(map(as_text, value)) if keyword == "enum" else as_text(value))
        else:
            yield f"must fit {dumps({keyword: value})}"
