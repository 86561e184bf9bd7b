"""Preconditions and quotas that would guard nothing."""

from collections.abc import Collection, Iterator
from typing import Any

from agent_reach.catalog.model import Capability, Catalog
from agent_reach.catalog.problems import Place, Problem, suggest
from agent_reach.catalog.references import check_call, check_parameter, check_placeholders
from agent_reach.expressions import Condition, Expression
from agent_reach.policy.grants import GrantIndex

# In these, every child reads the same value. In any other node only the first does, and the rest read its result.
_SIDE_BY_SIDE = {
    "comparator",
    "and_expression",
    "or_expression",
    "function_expression",
    "multi_select_list",
    "multi_select_dict",
}


def check_guards(catalog: Catalog) -> Iterator[Problem]:
    for name, capability in catalog.capabilities.items():
        yield from _check_preconditions(catalog, capability, ("capabilities", name, "preconditions"))
        yield from _check_quotas(capability.quotas, capability.parameters, ("capabilities", name, "quotas"))
    for name, agent in catalog.agents.items():
        index = GrantIndex(agent)
        for position, grant in enumerate(agent.allow):
            if grant.quotas:
                granted = [each for key, each in catalog.capabilities.items() if grant in index.matching(key, each)]
                declared = {key for each in granted if grant.names_one or each.is_action for key in each.parameters}
                if granted:  # a pattern can be written for a part that is not applied yet
                    yield from _check_quotas(grant.quotas, declared, ("agents", name, "allow", position, "quotas"))


def check_condition(capability: Capability, condition: Condition, roots: list[str], place: Place) -> Iterator[Problem]:
    """Each expression must start from one of `roots`, and read only `params` that the capability has."""
    for expression, _ in condition.terms:
        yield from check_roots(expression, roots, (*place, expression.text))
        for root, *rest in paths_in(expression.tree):
            if root == "params" and root in roots and rest:
                yield from check_parameter(capability, rest[0], *place, expression.text)


def check_roots(expression: Expression, roots: list[str], place: Place) -> Iterator[Problem]:
    for root, *_ in paths_in(expression.tree):
        if root not in roots:
            yield Problem(place, f"{root!r} is not known here. Start with {' or '.join(roots)}.")


def paths_in(node: Any) -> Iterator[list[str]]:
    """The first one or two names of each path that starts from the value on which `node` is evaluated."""
    children = node["children"]
    if node["type"] == "field":
        yield [node["value"]]
    elif node["type"] == "subexpression" and children[0]["type"] == "field":
        yield [children[0]["value"], *next(paths_in(children[1]), [])[:1]]
    else:
        for child in _on_the_same_value(node):
            yield from paths_in(child)


def may_read(node: Any, name: str) -> bool:
    """Whether `node` can depend on this member of its value: by naming it, or by taking the whole with `@` or `*`."""
    if node["type"] == "field":
        return bool(node["value"] == name)
    return node["type"] in ("current", "identity") or any(may_read(child, name) for child in _on_the_same_value(node))


def _on_the_same_value(node: Any) -> list[Any]:
    children = [child for child in node["children"] if isinstance(child, dict) and node["type"] != "expref"]
    return children if node["type"] in _SIDE_BY_SIDE else children[:1]


def _check_preconditions(catalog: Catalog, capability: Capability, place: Place) -> Iterator[Problem]:
    if capability.preconditions and not capability.is_action:
        yield Problem(place, "Only an action has preconditions. Remove them.")
    for position, precondition in enumerate(capability.preconditions):
        here = (*place, position)
        yield from check_call(catalog, precondition.capability, "query", precondition.params, here)
        yield from check_placeholders(capability, precondition.params, *here, "params")
        yield from check_condition(
            capability, precondition.require, ["result", "params", "context"], (*here, "require")
        )
        if precondition.when:
            yield from check_condition(capability, precondition.when, ["params", "context"], (*here, "when"))


def _check_quotas(quotas: Collection[str], declared: Collection[str], place: Place) -> Iterator[Problem]:
    for path in quotas:
        if (name := path.partition(".")[0]) not in declared:
            yield Problem((*place, path), f"There is no parameter {name!r} to sum. {suggest(name, declared)}")
