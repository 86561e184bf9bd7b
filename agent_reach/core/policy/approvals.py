"""Which calls need a person's approval."""

import time
from collections.abc import Iterable, Mapping

from agent_reach.catalog.actions import ApprovalSpec
from agent_reach.catalog.model import Agent, Capability, Grant
from agent_reach.common.exact_json import JsonObject
from agent_reach.core.policy.conditions import Doubt, first_unmet, local_time


def rules_of(capability: Capability, grants: tuple[Grant, ...]) -> list[ApprovalSpec]:
    settings = [capability.approval, *(grant.approval for grant in grants)]
    return [setting if isinstance(setting, ApprovalSpec) else ApprovalSpec() for setting in settings if setting]


def may_be_held(agent: Agent, capability: Capability) -> bool:
    return agent.after_untrusted == "approve" and (capability.is_action or capability.guarded is not None)


def may_need_approval(agent: Agent, capability: Capability, grants: tuple[Grant, ...]) -> bool:
    return agent.run_budget_approval or may_be_held(agent, capability) or bool(rules_of(capability, grants))


def may_ask_user(agent: Agent, capability: Capability, grants: tuple[Grant, ...]) -> bool:
    return may_be_held(agent, capability) or any(rule.by == "user" for rule in rules_of(capability, grants))


def applies(rule: ApprovalSpec, params: JsonObject, context: Mapping[str, str], moment: float | None = None) -> bool:
    """Only a definite answer spares the approval. An amount that is left out may well mean all of it."""
    if rule.when is None:
        return True
    now = local_time(rule.timezone, time.time() if moment is None else moment)
    try:
        return first_unmet(rule.when, {"params": params, "context": dict(context), **now}) is None
    except Doubt:
        return True


def reason_of(rule: ApprovalSpec) -> str:
    if rule.reason:
        return rule.reason
    needed = "the user's confirmation" if rule.by == "user" else "approval"
    return f"It needs {needed} when {rule.when}." if rule.when else f"It always needs {needed}."


def reason_for_user(rules: Iterable[ApprovalSpec], held: str = "") -> str:
    """Only what was written for a person. A condition would mean nothing to them."""
    return " ".join(dict.fromkeys(filter(None, [*(rule.reason for rule in rules), held])))
