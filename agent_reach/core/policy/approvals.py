"""Which calls need a person's approval."""

from collections.abc import Mapping

from agent_reach.catalog.actions import ApprovalSpec
from agent_reach.catalog.model import Capability, Grant
from agent_reach.common.exact_json import JsonObject
from agent_reach.core.policy.conditions import Doubt, first_unmet


def rules_of(capability: Capability, grants: tuple[Grant, ...]) -> list[ApprovalSpec]:
    settings = [capability.approval, *(grant.approval for grant in grants)]
    return [setting if isinstance(setting, ApprovalSpec) else ApprovalSpec() for setting in settings if setting]


def applies(rule: ApprovalSpec, params: JsonObject, context: Mapping[str, str]) -> bool:
    """Only a definite answer spares the approval. An amount that is left out may well mean all of it."""
    try:
        return rule.when is None or first_unmet(rule.when, {"params": params, "context": dict(context)}) is None
    except Doubt:
        return True


def reason_of(rule: ApprovalSpec) -> str:
    if rule.reason:
        return rule.reason
    return f"It needs approval when {rule.when}." if rule.when else "It always needs approval."
