"""Finds preconditions, detectors, quotas and caps that cannot mean what their author meant."""

from collections.abc import Collection, Iterator

from agent_reach.catalog.actions import Precondition
from agent_reach.catalog.model import Agent, Capability, Catalog, Grant
from agent_reach.catalog.results import RedactSpec
from agent_reach.common.built_ins import BUILT_IN_PREFIX
from agent_reach.common.problems import Place, Problem, suggest
from agent_reach.core.policy.grants import GrantIndex
from agent_reach.core.policy.preconditions import CALL_FIELDS, describes_call
from agent_reach.templates import placeholders_in
from agent_reach.validation.references import check_call, check_condition, check_placeholders, check_roots


def check_guards(catalog: Catalog) -> Iterator[Problem]:
    for name, capability in catalog.capabilities.items():
        place = ("capabilities", name)
        yield from _check_preconditions(catalog, capability, capability.preconditions, (*place, "preconditions"))
        yield from _check_quotas(capability.quotas, capability.parameters, (*place, "quotas"))
        yield from _check_detectors(catalog, capability.result.redact, (*place, "result", "redact", "detect_with"))
    for name, agent in catalog.agents.items():
        index = GrantIndex(agent)
        for position, grant in enumerate(agent.allow):
            if grant.quotas or grant.preconditions or grant.max_uses:
                yield from _check_grant(catalog, index, grant, ("agents", name, "allow", position))
        yield from _check_detectors(catalog, agent.redact, here := ("agents", name, "redact", "detect_with"))
        if agent.provides and agent.redact and agent.redact.detect_with:
            yield Problem(here, "The work that an agent is handed cannot be sent to a detector. Use 'detect'.")
        yield from _check_helpers_are_granted(catalog, name, agent, index)


def _check_grant(catalog: Catalog, index: GrantIndex, grant: Grant, place: Place) -> Iterator[Problem]:
    granted = [each for key, each in catalog.capabilities.items() if grant in index.matching(key, each)]
    if granted:  # a pattern can be written for a part that is not applied yet
        declared = {key for each in granted if grant.names_one or each.is_action for key in each.parameters}
        yield from _check_quotas(grant.quotas, declared, (*place, "quotas"))
    together = Capability("query", "", input={"properties": {key: {} for each in granted for key in each.parameters}})
    for problem in _check_preconditions(catalog, together, grant.preconditions, (*place, "preconditions")):
        if granted or "is not a parameter" not in problem.message:
            yield problem
    if grant.max_uses and (grant.capability or "").startswith(BUILT_IN_PREFIX):
        yield Problem((*place, "max_uses"), "A built-in's uses are not counted. Cap the capabilities that it calls.")


def _check_preconditions(
    catalog: Catalog, judged: Capability, specs: tuple[Precondition, ...], place: Place
) -> Iterator[Problem]:
    for position, spec in enumerate(specs):
        here, roots = (*place, position), ["params", "context", "call", "now"]
        if spec.capability:
            yield from check_call(catalog, spec.capability, "query", spec.params, here)
        placeholders = list(placeholders_in(spec.params))
        reads_call = any(map(describes_call, placeholders)) or "call" not in judged.parameters
        for each in placeholders:
            if each.root != "call" or not reads_call:
                yield from check_placeholders(judged, f"{{{each.name}}}", *here, "params")
            elif not describes_call(each):
                known = [f"call.{name}" for name in CALL_FIELDS]
                yield Problem((*here, "params"), f"{{{each.name}}} is not known. {suggest(each.name, known)}")
        with_result = ["result", *roots] if spec.capability else roots
        yield from check_condition(judged, spec.require, with_result, (*here, "require"))
        if spec.when:
            yield from check_condition(judged, spec.when, roots, (*here, "when"))
        if spec.reason:
            yield from check_roots(spec.reason, with_result, (*here, "reason"))


def _check_detectors(catalog: Catalog, spec: RedactSpec | None, place: Place) -> Iterator[Problem]:
    for position, name in enumerate(spec.detect_with if spec else ()):
        for problem in check_call(catalog, name, "query", ["text"], place):
            message = problem.message.replace(", so 'params' must map it", ", in which a detector is sent the text")
            yield Problem((*place, position), message)


def _check_helpers_are_granted(catalog: Catalog, name: str, agent: Agent, index: GrantIndex) -> Iterator[Problem]:
    """Without the grant, every call that the query serves would be refused."""
    needed = {spec.capability for grant in agent.allow for spec in grant.preconditions if spec.capability}
    needed.update(agent.redact.detect_with if agent.redact else ())
    for key, capability in catalog.capabilities.items():
        if (redact := capability.result.redact) and redact.detect_with and index.granting(key, catalog):
            needed.update(redact.detect_with)
    for query in sorted(needed & catalog.capabilities.keys()):
        if not index.granting(query, catalog):
            message = f"{query} checks this agent's calls. Grant that too: {{capability: {query}, direct: false}}"
            yield Problem(("agents", name, "allow"), message)


def _check_quotas(quotas: Collection[str], declared: Collection[str], place: Place) -> Iterator[Problem]:
    for path in quotas:
        if (name := path.partition(".")[0]) not in declared:
            yield Problem((*place, path), f"There is no parameter {name!r} to sum. {suggest(name, declared)}")
