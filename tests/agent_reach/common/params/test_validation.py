import pytest

from agent_reach.common.failure import Failure
from agent_reach.common.params.reading import parse_params
from agent_reach.common.params.secrets import SecretParams
from agent_reach.common.params.validation import Parameters

LINE = {"type": "object", "properties": {"sku": {"type": "string"}, "count": {"minimum": 1, "default": 1}}}
ORDER = Parameters(
    {
        "properties": {
            "id": {"type": "integer"},
            "lines": {"type": "array", "items": {**LINE, "required": ["sku"], "additionalProperties": False}},
            "note": {"$ref": "#/$defs/note"},
            "password": {"type": "string", "minLength": 8},
        },
        "required": ["id"],
        "$defs": {"note": {"type": "string", "maxLength": 3}},
    }
)


def test_defaults_fill_nested_objects_and_leave_the_given_values_alone():
    given = {"id": 1, "lines": [{"sku": "a"}]}
    assert ORDER.checked(given) == {"id": 1, "lines": [{"sku": "a", "count": 1}]}
    assert given == {"id": 1, "lines": [{"sku": "a"}]}


@pytest.mark.parametrize(
    ("params", "complaint"),
    [
        ({}, "id: expected integer, but it is missing"),
        ({"id": True}, "id: expected integer, got true"),
        ({"id": 1, "lines": [{"sku": "a", "count": 0}]}, "lines[0].count: expected at least 1, got 0"),
        ({"id": 1, "lines": [{}]}, "lines[0].sku: expected string, but it is missing"),
        ({"id": 1, "lines": [{"sku": "a", "size": 1}]}, "lines[0].size: not a known field"),
        ({"id": 1, "note": "long"}, 'note: expected at most 3 characters, got "long"'),
        ({"id": 1, "nots": "x"}, "nots: not a parameter. Did you mean 'note'?"),
        ({"id": 1, "password": "hunter2"}, "password: expected at least 8 characters, got a secret value"),
    ],
)
def test_an_error_names_the_field_what_was_expected_and_what_came(params, complaint):
    with pytest.raises(Failure) as failure:
        ORDER.checked(params)
    assert complaint in failure.value.message


def test_a_capability_with_no_input_takes_no_parameters():
    assert Parameters({}).checked(parse_params("")) == {}
    with pytest.raises(Failure, match="There are none"):
        Parameters({}).checked({"a": 1})


def test_deep_parameters_are_refused():
    with pytest.raises(Failure, match="nested more than 64"):
        parse_params('{"a":' * 70 + "1" + "}" * 70)


def test_secrets_are_masked_by_name_and_by_schema_at_any_depth():
    secrets = SecretParams({"properties": {"card": {"properties": {"pin": {"format": "password"}}}}})
    masked = secrets.masked({"card": {"pin": 1}, "rows": [{"X-Api-Key": "k", "accessToken": "t"}], "max_tokens": 5})
    hidden = "[masked]"
    assert masked == {"card": {"pin": hidden}, "rows": [{"X-Api-Key": hidden, "accessToken": hidden}], "max_tokens": 5}
