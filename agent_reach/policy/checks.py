"""Grants that cannot mean what their author meant."""

import re
from collections import defaultdict
from collections.abc import Iterator

from agent_reach.catalog.actions import ApprovalSpec
from agent_reach.catalog.model import Catalog, Grant
from agent_reach.catalog.problems import Place, Problem, problems_of, suggest
from agent_reach.catalog.references import no_connector
from agent_reach.guards.checks import check_roots, paths_in
from agent_reach.params.schemas import Schema
from agent_reach.policy.constraints import KEYWORDS
from agent_reach.policy.grants import GrantIndex
from agent_reach.providers.names import may_be_provided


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
    elif grant.capability and grant.names_one and not matches and not grant.capability.startswith("reach."):
        # A pattern may match nothing: it can be written for a part that is not applied yet.
        if may_be_provided(catalog, grant.capability):
            return
        message = f"No capability here is named {grant.capability!r}. {suggest(grant.capability, catalog.capabilities)}"
        yield Problem((*place, "capability"), message)


def _check_approval(catalog: Catalog, grant: Grant, matches: list[str], place: Place) -> Iterator[Problem]:
    if not (isinstance(grant.approval, ApprovalSpec) and grant.approval.when):
        return
    takes_any_name = any(catalog.capabilities[name].takes_any_name for name in matches)
    for expression, _ in grant.approval.when.terms:
        yield from check_roots(expression, ["params", "context"], (*place, expression.text))
        for root, *rest in paths_in(expression.tree):
            if root == "params" and rest and not takes_any_name:
                yield from _check_declared(catalog, matches, rest[0], (*place, expression.text))


def _check_declared(catalog: Catalog, matches: list[str], parameter: str, place: Place) -> Iterator[Problem]:
    declared = {key for name in matches for key in catalog.capabilities[name].parameters}
    if matches and parameter not in declared:
        yield Problem(place, f"What this grants has no parameter {parameter!r}. {suggest(parameter, declared)}")


def _check_parameters(catalog: Catalog, grant: Grant, matches: list[str], place: Place) -> Iterator[Problem]:
    for option, names in (("params", grant.params), ("bind", grant.bind)):
        for name in names:
            yield from _check_declared(catalog, matches, name, (*place, option, name))
    for name, rule in grant.params.items():
        try:
            Schema(rule)
        except ValueError as error:
            yield from problems_of(error, *place, "params", name)
        for key in rule.keys() - KEYWORDS:
            # JSON Schema ignores a keyword that it does not know, and the grant would then allow anything.
            yield Problem((*place, "params", name, key), f"Not a JSON Schema keyword. {suggest(key, KEYWORDS)}")
