"""Finds keys, approvals and verifications that cannot mean what their author meant."""

from collections.abc import Iterator

from agent_reach.catalog.actions import ApprovalSpec, VerifySpec
from agent_reach.catalog.model import Capability, Catalog
from agent_reach.common.problems import Place, Problem
from agent_reach.core.policy.grants import GrantIndex
from agent_reach.templates import placeholders_in
from agent_reach.validation.references import check_call, check_condition, check_placeholders, check_roots


def check_actions(catalog: Catalog) -> Iterator[Problem]:
    for name, capability in catalog.capabilities.items():
        for option in ("idempotency_key", "verify"):
            if getattr(capability, option) is not None and not capability.is_action:
                yield Problem(("capabilities", name, option), f"Only an action can have {option!r}. Remove it.")
        if capability.approval and capability.kind == "subscription":
            yield Problem(("capabilities", name, "approval"), "A subscription cannot need approval. Remove it.")
        if capability.idempotency_key is not None:
            yield from _check_key(name, capability)
        if isinstance(capability.approval, ApprovalSpec) and (when := capability.approval.when):
            place = ("capabilities", name, "approval", "when")
            yield from check_condition(capability, when, ["params", "context", "now"], place)
        if capability.verify:
            yield from _check_verify(catalog, capability, capability.verify, ("capabilities", name, "verify"))
    for name, agent in catalog.agents.items():
        if agent.run_budget_approval and agent.run_budget is None:
            yield Problem(("agents", name, "run_budget_approval"), "There is no budget to go over. Add 'run_budget'.")
    yield from _check_verify_grants(catalog)


def _check_key(name: str, capability: Capability) -> Iterator[Problem]:
    place = ("capabilities", name, "idempotency_key")
    roots = {placeholder.root for placeholder in placeholders_in(capability.idempotency_key)}
    if not roots or "idempotency_key" in roots - capability.parameters.keys():
        yield Problem(place, "Build the key from what tells one action from another, such as refund-{order_id}.")
    yield from check_placeholders(capability, capability.idempotency_key, *place)


def _check_verify(catalog: Catalog, capability: Capability, verify: VerifySpec, place: Place) -> Iterator[Problem]:
    yield from check_call(catalog, verify.capability, "query", verify.params, place)
    yield from check_placeholders(capability, verify.params, *place, "params")
    roots = ["result", "params", "context", "idempotency_key"]
    if verify.extract:
        yield from check_roots(verify.extract, roots, (*place, "extract"))
    for option in ("applied_when", "absent_when"):
        if condition := getattr(verify, option):
            yield from check_condition(capability, condition, roots, (*place, option))


def _check_verify_grants(catalog: Catalog) -> Iterator[Problem]:
    queries = {
        name: capability.verify.capability
        for name, capability in catalog.capabilities.items()
        if capability.verify and capability.verify.capability in catalog.capabilities
    }
    for agent_name, agent in catalog.agents.items() if queries else ():
        index = GrantIndex(agent)
        for action, query in queries.items():
            if index.granting(action, catalog) and not index.granting(query, catalog):
                message = f"{action} is verified by {query}. Grant that too: {{capability: {query}, direct: false}}"
                yield Problem(("agents", agent_name, "allow"), message)
