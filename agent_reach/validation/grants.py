"""Finds grants that cannot mean what their author meant."""

import re
from collections import defaultdict
from collections.abc import Iterator

from agent_reach.catalog.actions import ApprovalSpec
from agent_reach.catalog.expressions import paths_in
from agent_reach.catalog.model import Catalog, Grant
from agent_reach.common.built_ins import BUILT_IN_PREFIX
from agent_reach.common.params.schemas import Schema
from agent_reach.common.problems import Place, Problem, problems_of, suggest
from agent_reach.core.policy.grants import GrantIndex
from agent_reach.core.policy.values import KEYWORDS
from agent_reach.core.providers import may_be_provided
from agent_reach.validation.references import check_roots, no_connector


def check_grants(catalog: Catalog) -> Iterator[Problem]:
    for agent_name, agent in catalog.agents.items():
        index = GrantIndex(agent)
        matches: dict[int, list[str]] = defaultdict(list)
        for name, capability in catalog.capabilities.items():
            for grant in index.matching(name, capability):
                matches[id(grant)].append(name)
        for position, grant in enumerate(agent.allow):
            place = ("agents", agent_name, "allow", position)
            yield from _check_target(catalog, grant, bool(matches[id(grant)]), place)
            yield from _check_parameters(catalog, grant, matches[id(grant)], place)
            yield from _check_approval(catalog, grant, matches[id(grant)], (*place, "approval", "when"))


def check_service_accounts(catalog: Catalog) -> Iterator[Problem]:
    holders: dict[str, str] = {}
    for name, agent in catalog.agents.items():
        for position, account in enumerate(agent.service_accounts):
            place = ("agents", name, "service_accounts", position)
            if not re.fullmatch(r"[a-z0-9-]+/[a-z0-9.-]+", account):
                yield Problem(place, "Write a service account as namespace/name.")
            elif holders.setdefault(account, name) != name:
                yield Problem(place, f"The agent {holders[account]} has this service account too. Give each its own.")


def _check_target(catalog: Catalog, grant: Grant, matches: bool, place: Place) -> Iterator[Problem]:
    if grant.connector is not None and grant.connector not in catalog.connectors:
        yield no_connector(grant.connector, catalog.connectors, *place, "connector")
    elif grant.capability and grant.names_one and not matches and not grant.capability.startswith(BUILT_IN_PREFIX):
        # A pattern may match nothing: it can be written for a part that is not applied yet.
        if may_be_provided(catalog, grant.capability):
            return
        message = f"No capability here is named {grant.capability!r}. {suggest(grant.capability, catalog.capabilities)}"
        yield Problem((*place, "capability"), message)


def _check_approval(catalog: Catalog, grant: Grant, matches: list[str], place: Place) -> Iterator[Problem]:
    """A condition that cannot be judged would hold every call for a person."""
    if not (isinstance(grant.approval, ApprovalSpec) and grant.approval.when):
        return
    granted = [catalog.capabilities[name] for name in matches]
    declared = {key for capability in granted for key in capability.parameters}
    is_closed = bool(granted) and not any(capability.takes_any_name for capability in granted)
    for expression, _ in grant.approval.when.clauses:
        yield from check_roots(expression, ["params", "context", "now"], here := (*place, expression.text))
        for root, *rest in paths_in(expression.tree):
            if root == "params" and rest and is_closed and rest[0] not in declared:
                yield Problem(here, f"What this grants has no parameter {rest[0]!r}. {suggest(rest[0], declared)}")


def _check_parameters(catalog: Catalog, grant: Grant, matches: list[str], place: Place) -> Iterator[Problem]:
    if not (grant.params or grant.bind):
        return
    declared = {key for name in matches for key in catalog.capabilities[name].parameters}
    for option, names in (("params", grant.params), ("bind", grant.bind)):
        for name in names:
            if matches and name not in declared:
                message = f"What this grants has no parameter {name!r}. {suggest(name, declared)}"
                yield Problem((*place, option, name), message)
    for name, rule in grant.params.items():
        try:
            Schema(rule)
        except ValueError as error:
            yield from problems_of(error, *place, "params", name)
        for key in rule.keys() - KEYWORDS:
            # JSON Schema ignores a keyword that it does not know, and the grant would then allow anything.
            yield Problem((*place, "params", name, key), f"Not a JSON Schema keyword. {suggest(key, KEYWORDS)}")
