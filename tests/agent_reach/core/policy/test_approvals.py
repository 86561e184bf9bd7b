"""Which calls need a person's approval."""

import pytest

from agent_reach.catalog.actions import ApprovalSpec
from agent_reach.catalog.spec import parse
from agent_reach.core.policy.approvals import applies


@pytest.mark.parametrize(
    ("params", "needed"),
    [({"amount": 100}, False), ({"amount": 101}, True), ({"amount": "5"}, True), ({"amount": None}, True), ({}, True)],
)
def test_only_a_definite_answer_spares_an_approval(params, needed):
    assert applies(parse(ApprovalSpec, {"when": {"params.amount > `100`": True}}), params, {}) is needed
