from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.catalog.expressions import Condition, Expression
from agent_reach.common.failure import Failure
from agent_reach.templates import Text, compile_value, scope_of


def test_a_whole_placeholder_keeps_its_type_and_an_absent_one_is_left_out():
    render = compile_value({"a": "{a}", "b": "{b}", "c": ["{c.x}", "{b}", "n={a}"], "d": "x{b}", "e": "{e}"})
    assert render(scope_of({"a": False, "c": {"x": 0}, "e": None}, {})) == {"a": False, "c": [0, "n=false"], "e": None}


@settings(derandomize=True)
@given(st.text() | st.sampled_from(["{secret}", "{context.user}", "{{a}}", "\\1"]))
def test_a_callers_text_is_never_read_as_a_template(text):
    scope = scope_of({"a": text, "secret": "s"}, {"user": "u"})
    assert compile_value(["{a}", "<{a}>"])(scope) == [text, f"<{text}>"]


def test_no_parameter_can_stand_in_for_the_context():
    scope = scope_of({"context": {"user": "forged"}, "$context": {"user": "forged"}}, {"user": "real"})
    assert compile_value(["{context.user}", "{context}"])(scope) == ["real", {"user": "forged"}]


def test_a_missing_context_value_is_refused_rather_than_left_out():
    with pytest.raises(Failure, match=r"context\.user"):
        compile_value({"owner": "{context.user}"})(scope_of({}, {}))


def test_other_braces_are_literal():
    assert Text("query { user { id } } {{id}} {id}").render({"id": 1}) == "query { user { id } } {id} 1"


@pytest.mark.parametrize(
    ("expression", "value"),
    [("a <= '95.00'", False), ("sum(n) == `0.3`", True), ("a > `1`", None), ("to_number(a)", Decimal("900.00"))],
)
def test_expressions_compare_money_exactly(expression, value):
    assert Expression(expression).search({"a": "900.00", "n": [Decimal("0.1"), Decimal("0.2")]}) == value


def test_a_condition_does_not_take_false_for_zero():
    assert Condition({"code": [0, 200]}).holds({"code": 200})
    assert Condition({"code": 0}).unmet({"code": False}) == ("code", False)
