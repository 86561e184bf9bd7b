import pytest

from agent_reach.common.exact_json import dumps, loads
from agent_reach.common.failure import Failure
from agent_reach.common.params.validation import Parameters

INTEGER, TEXT, CODE = {"type": "integer"}, {"type": "string"}, {"type": "string", "pattern": "^[A-Z]+$"}
POINT = {"type": "object", "properties": {"n": INTEGER, "note": TEXT}}
NODE = {"type": "object", "properties": {"n": INTEGER, "next": {"$ref": "#/$defs/node"}}}


def checked(schema, given, **more):
    parameters = Parameters({"properties": {"x": schema}, "$defs": {"node": NODE, "code": CODE}, **more})
    return dumps(parameters.checked({"x": given}))


@pytest.mark.parametrize(
    ("schema", "given", "sent"),
    [
        (INTEGER, " 42 ", "42"),
        (INTEGER, "9007199254740993", "9007199254740993"),
        (INTEGER, loads("2.0"), "2"),
        (INTEGER, "2.0", "2"),
        ({"enum": [1, 2]}, "2", "2"),
        ({"type": "number"}, "1.10", "1.10"),
        ({"type": "boolean"}, "False", "false"),
        (POINT, '{"n":1}', '{"n":1}'),
        (POINT, '{"n":"1","note":"{\\"a\\": 1} "}', '{"n":1,"note":"{\\"a\\": 1} "}'),
        (POINT, {"n": None, "note": None}, "{}"),
        ({"type": "array", "items": INTEGER}, '["1", 2.0]', "[1,2]"),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "7", "7"),
        ({"allOf": [{"$ref": "#/$defs/node"}]}, {"next": {"next": '{"n":"3"}'}}, '{"next":{"next":{"n":3}}}'),
        ({"additionalProperties": INTEGER}, {"a": "1"}, '{"a":1}'),
        ({"$ref": "#/$defs/code"}, "\u200b AB\u3000\n", '"AB"'),
        ({"enum": ["open"]}, "open ", '"open"'),
        ({"type": "string", "format": "email"}, " a@example.com", '"a@example.com"'),
    ],
)
def test_a_slip_with_one_reading_is_mended(schema, given, sent):
    assert checked(schema, given) == f'{{"x":{sent}}}'


@pytest.mark.parametrize(
    ("schema", "given"),
    [
        (TEXT, "  indented\n"),
        (TEXT, '{"n":1}'),
        ({}, " 42"),
        ({"type": ["integer", "string"]}, "42"),
        ({"anyOf": [CODE, TEXT]}, " A "),
        ({"type": "string", "format": "password"}, " secret "),
        ({"enum": [" ", ","]}, " "),
        ({"type": "string", "pattern": "^ +x"}, "  x"),
        ({"type": "number"}, loads("2.0")),
        ({"type": ["integer", "null"]}, None),
        ({"prefixItems": [TEXT], "items": INTEGER}, ["1", 2]),
    ],
)
def test_what_may_be_meant_as_it_came_is_left_alone(schema, given):
    assert checked(schema, given) == dumps({"x": given})


@pytest.mark.parametrize(
    ("schema", "given"),
    [
        (INTEGER, "2.5"),
        (INTEGER, "1,000"),
        (INTEGER, "true"),
        (INTEGER, "1e999999999"),
        (POINT, dumps('{"n":1}')),
        (POINT, '{"n":"one"}'),
        ({"type": "array"}, "[" * 70 + "]" * 70),
        ({"type": "array"}, "[" * 100_000),
    ],
    ids=range(8),
)
def test_anything_else_is_refused(schema, given):
    with pytest.raises(Failure, match="expected"):
        checked(schema, given)


def test_null_means_absent_only_for_an_optional_parameter():
    assert checked(INTEGER, None) == "{}"
    assert checked({**INTEGER, "default": 5}, None) == '{"x":5}'
    with pytest.raises(Failure, match="got null"):
        checked(INTEGER, None, required=["x"])


def test_clean_input_is_not_copied_and_other_input_is_not_changed():
    parameters = Parameters({"properties": {"code": CODE, "points": {"items": POINT}}})
    clean, slipped = {"code": "A", "points": [{"n": 1}]}, {"points": [{"n": "1"}]}
    assert parameters.checked(clean) is clean
    assert (parameters.checked(slipped), slipped) == ({"points": [{"n": 1}]}, {"points": [{"n": "1"}]})


def test_an_end_users_name_is_never_cleaned_into_anothers():
    parameters = Parameters({"properties": {"user": {"type": "string", "format": "email"}}}, hidden={"user"})
    assert parameters.checked({"user": " ann@example.com"}) == {"user": " ann@example.com"}
