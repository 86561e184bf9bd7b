import pytest

from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import parse
from agent_reach.common.exact_json import dumps, loads
from agent_reach.common.failure import Failure
from agent_reach.core.params.intake import Intake
from agent_reach.core.policy.values import ValuePolicy

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def capability(schema, **more):
    return parse(Capability, {"kind": "query", "description": "A.", "input": {"properties": {"x": schema}}, **more})


def cleaned(schema, rules, given):
    return dumps(Intake(capability(schema, clean={"x": rules})).checked({"x": given})["x"])


@pytest.mark.parametrize(
    ("schema", "rules", "given", "sent"),
    [
        (TEXT, {"strip_prefix": ["#", "No", "No."], "case": "upper"}, " no. ab-1 ", '"AB-1"'),
        (TEXT, {"strip_suffix": "@example.com", "case": "lower"}, "Ann@Example.com", '"ann"'),
        ({"type": "integer"}, {"half_width": True, "strip_prefix": "#"}, "＃４２", "42"),
        ({"type": "array", "items": TEXT}, {"case": "upper"}, '["a", "b"]', '["A","B"]'),
        (TEXT, {"date": True}, "2024年7月1日", '"2024-07-01"'),
        (TEXT, {"date": True}, "2024/7/1", '"2024-07-01"'),
        (TEXT, {"date": True}, 20240701, '"2024-07-01"'),
        (TEXT, {"date": True}, "July 1, 2024", '"2024-07-01"'),
        (TEXT, {"date_patterns": "%d/%m/%Y"}, "01/07/2024", '"2024-07-01"'),
        (NUMBER, {"decimals": 2}, 12, "12.00"),
        (NUMBER, {"decimals": 2, "strip_prefix": "$"}, "$1,234.5", "1234.50"),
        (TEXT, {"decimals": 2}, "123456789012345678901234567890.7", '"123456789012345678901234567890.70"'),
        (NUMBER, {"decimals": 2, "round": "half_up"}, loads("1.005"), "1.01"),
        (NUMBER, {"decimals": 2, "round": "half_even"}, loads("1.005"), "1.00"),
    ],
)
def test_a_rule_gives_the_one_spelling_and_keeps_it(schema, rules, given, sent):
    assert cleaned(schema, rules, given) == sent
    assert cleaned(schema, rules, loads(sent)) == sent


@pytest.mark.parametrize(
    ("rules", "given"),
    [
        ({"date": True}, "01/07/2024"),
        ({"date": True}, "2024-02-30"),
        ({"date_patterns": ["%d/%m/%Y", "%m/%d/%Y"]}, "01/07/2024"),
        ({"decimals": 2}, "1.005"),
        ({"decimals": 2}, "1,234"),
        ({"decimals": 2}, "NaN"),
    ],
)
def test_a_rule_refuses_to_guess(rules, given):
    with pytest.raises(Failure, match=f'x: expected .*, got "{given}"'):
        cleaned(TEXT, rules, given)


def test_a_rule_reaches_into_a_list_of_objects():
    lines = capability({"items": {"properties": {"sku": TEXT, "note": TEXT}}}, clean={"x.sku": {"case": "upper"}})
    assert Intake(lines).checked({"x": [{"sku": "a", "note": "b"}]}) == {"x": [{"sku": "A", "note": "b"}]}


@pytest.mark.parametrize(("path", "sent"), [("/a/{x}", "b"), ("/a?q={x}", " b ")])
def test_a_value_in_a_path_is_an_identifier(path, sent):
    assert Intake(capability(TEXT, request={"path": path})).checked({"x": " b "}) == {"x": sent}


def test_a_hint_is_in_the_schema_and_in_an_error_about_its_parameter():
    hinted = capability({**NUMBER, "description": "The id."}, hints={"x": "orders.search"})
    visible = ValuePolicy(hinted, ()).visible_schema()
    assert visible["properties"]["x"]["description"] == "The id. It usually comes from orders.search."
    for params, is_hinted in [({"x": "a"}, True), ({"y": 1}, False)]:
        with pytest.raises(Failure) as failure:
            Intake(hinted).checked(params)
        assert failure.value.suggestion.endswith("x usually comes from orders.search.") == is_hinted
