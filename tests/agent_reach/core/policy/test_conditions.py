"""A guard's condition never holds by accident."""

import pytest

from agent_reach.catalog.expressions import Condition
from agent_reach.common import exact_json
from agent_reach.core.policy.conditions import Doubt, first_unmet, may_hold

FACTS = exact_json.loads("""{"result": {
    "status": "open", "total": "95.00", "paid": 0.3, "none": null, "flag": "false", "on": true, "price": "$900",
    "due": "2030-01-02", "refunds": [{"amount": 0.1}, {"amount": 0.2}], "gaps": [{"amount": 1}, {}]
}}""")


@pytest.mark.parametrize(
    ("expression", "wanted", "holds"),
    [
        ("result.status", ["open", "pending"], True),
        ("result.status != 'open'", True, False),
        ("'900.00' <= result.total", True, False),
        ("sum(result.refunds[*].amount) == result.paid", True, True),
        ("result.due > '2029-12-31'", True, True),
        ("result.on || result.absent", True, True),
        ("result.none", None, True),
        ("result.status", None, False),
        ("result.none == `null`", True, True),
        ("not_null(result.absent, `0`) < result.paid", True, True),
    ],
)
def test_a_condition_on_sound_values_is_evaluated(expression, wanted, holds):
    assert (first_unmet(Condition({expression: wanted}), FACTS) is None) is holds


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("result.absent != 'closed'", True),
        ("result.none != 'closed'", True),
        ("result.none == 'closed'", False),
        ("result.paid != '0.3'", True),
        ("!(result.total > `100`)", True),
        ("result.price <= '$95'", True),
        ("result.status >= result.total", True),
        ("!(result.none)", True),
        ("result.flag && result.on", True),
        ("contains(['closed'], result.none)", False),
        ("contains(['0.3'], result.paid)", False),
        ("to_number(result.price) != `0`", True),
        ("sum(result.gaps[*].amount) < `5`", True),
        ("result.refunds[5] != 'x'", True),
        ("result.absent", None),
        ("result.none.deeper", None),
        ("result.absent == `null`", True),
    ],
)
def test_a_missing_null_or_mistyped_value_is_a_doubt(expression, wanted):
    with pytest.raises(Doubt):
        first_unmet(Condition({expression: wanted}), FACTS)


@pytest.mark.parametrize(
    ("params", "applies"), [({"amount": 11}, True), ({"amount": 10}, False), ({}, False), ({"amount": "11"}, True)]
)
def test_in_doubt_a_guard_is_switched_on(params, applies):
    assert may_hold(Condition({"params.amount > `10`": True}), {"params": params}) is applies
