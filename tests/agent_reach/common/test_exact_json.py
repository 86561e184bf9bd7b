from decimal import Decimal

import pytest

from agent_reach.common import exact_json

LONG = "é" * 2**20


@pytest.mark.parametrize(
    "value",
    [
        LONG,
        [{"id": 2**70 + n, "price": Decimal("0.10"), 'a"\\': [None, "订单"]} for n in range(30_000)],
        {"z": 1, "data": {"items": [LONG, {}], "next": None}, "a": []},
        [[[[[[[[LONG]]]]]]]],
    ],
    ids=["text", "records", "envelope", "deep"],
)
def test_long_text_is_decoded_as_short_text_is(value):
    text = exact_json.dumps(value)
    assert exact_json.dumps(exact_json.loads(text)) == exact_json.dumps(exact_json.loads(text.encode())) == text


@pytest.mark.parametrize(
    "rest", [b"", b",]", b"]]", b',"\xff"]', b",1e99999999999999999999]", b"," + b"[" * 10**5], ids=len
)
def test_long_text_that_is_not_json_is_refused(rest):
    with pytest.raises(ValueError):
        exact_json.loads(f'["{LONG}"'.encode() + rest)


@pytest.mark.parametrize("wrap", ["%s", ' {"series": %s} '])
def test_a_long_array_of_numbers_keeps_every_digit_and_shares_short_decimals(wrap):
    text = wrap % f"[{','.join(f'{n % 100}.50, -{n}, {n}.0000001,null' for n in range(1, 50_000))} ]"
    value = exact_json.loads(text)
    assert exact_json.dumps(value) == text.replace(" ", "")
    numbers = value["series"] if "series" in wrap else value
    assert numbers[0] is numbers[400]


@pytest.mark.parametrize(
    "text", ["[1" + " " * 2**20 + ",]", "[" + " " * 2**20 + ",1]", "[" + "1," * 2**20 + "x]"], ids=len
)
def test_a_long_array_with_a_stray_comma_or_word_is_refused(text):
    with pytest.raises(ValueError, match="malformed"):
        exact_json.loads(text)
