import pytest

from agent_reach.common.params.secrets import MASK, SecretParams

MARKED = {"type": "string", "writeOnly": True}


@pytest.mark.parametrize(
    "pin",
    [
        MARKED,
        {"$ref": "#/$defs/Pin"},
        {"anyOf": [{"type": "string", "format": "password"}, {"type": "null"}]},
        {"type": "array", "items": {"$ref": "#/$defs/Pin"}},
        {"type": "object", "additionalProperties": MARKED},
    ],
)
def test_a_mark_counts_wherever_the_schema_puts_it(pin):
    loop = {"type": "array", "items": {"$ref": "#/$defs/Loop"}}
    schema = {"properties": {"pin": pin, "items": loop}, "$defs": {"Pin": MARKED, "Loop": loop}}
    assert SecretParams(schema).masked({"pin": "1234", "items": []}) == {"pin": MASK, "items": []}


def test_a_secret_is_masked_in_json_text_and_under_a_name_that_nothing_declares():
    secrets = SecretParams({"properties": {"card": {"properties": {"pin": MARKED}}, "note": {}}})
    given = {"card": '{"pin": "1234"', "pni": "1234", "note": "kept"}
    assert secrets.unchecked.masked(given) == {"card": MASK, "pni": MASK, "note": "kept"}
    assert SecretParams({"properties": {"note": {}}}).unchecked.masked(given) == given
