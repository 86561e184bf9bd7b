from decimal import Decimal

import pytest

from agent_reach.common.exact_json import encode
from agent_reach.core.results.query import query

ROWS = [{"id": n, "state": "error" if n % 1000 == 0 else "ok", "price": Decimal("0.10")} for n in range(5000)]


def ask(text, value=ROWS):
    return query(text, value, len(encode(value)))


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("[?state=='error'].id", [0, 1000, 2000, 3000, 4000]),
        ("sum([].price)", Decimal("500.00")),
        ("reverse(sort_by(@, &id))[0].{n: id}", {"n": 4999}),
        ("length(@)", 5000),
        ("[0].id", 0),
        ("nothing", None),
    ],
)
def test_ordinary_questions_are_answered(text, answer):
    assert ask(text) == answer


@pytest.mark.parametrize(
    "text",
    [
        "|".join(["[@,@]"] * 60),
        "|".join(["{a:@,b:@}"] * 60) + "|@==@",
        "[0].state|" + "|".join(["join('',[@,@])"] * 50),
        "[0].state|" + "|".join(["to_string([@])"] * 50),
        f"join('{'x' * 900}', [].state)",
        f"[].not_null('{'x' * 900}')",
        "|".join(["[*]"] * 240),
    ],
)
def test_an_expression_that_explodes_is_stopped(text):
    with pytest.raises(ValueError, match="too much work"):
        ask(text)


@pytest.mark.parametrize("text", ["[?", "&id", "[::0]", "nope(@)", "a" * 1001, "(" * 499 + "a" + ")" * 499, "abs(@)"])
def test_a_bad_expression_is_a_value_error(text):
    with pytest.raises(ValueError, match=r"\w"):
        ask(text)


def test_a_huge_exponent_is_never_written_out():
    with pytest.raises(ValueError, match="cannot take"):
        ask("ceil(@)", Decimal("1e999999999"))


@pytest.mark.parametrize("value", [[], [{"a": "b"}]])
def test_an_unknown_function_is_named_with_the_nearest_even_if_no_item_reaches_it(value):
    with pytest.raises(ValueError, match=r"no function lenght\(\)\. Did you mean length\(\)"):
        query("[].lenght(a)", value, 10)
