import copy

import jsonschema_rs
import pytest

from agent_reach.adapters.tools import tool_names
from agent_reach.catalog.model import Capability, Grant
from agent_reach.core.params.intake import Intake
from agent_reach.core.policy.values import ValuePolicy
from tests.support.model_apis import broken_rules

NODE = {"type": "object", "properties": {"all": {"type": "array", "items": {"$ref": "#/$defs/Node"}}}}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_4 = "http://json-schema.org/draft-04/schema#"


def taking(member, **more):
    return {"type": "object", "properties": {"a": member}, **more}


def offered(schema, *grants):
    return ValuePolicy(Capability("query", "A query.", input=schema), grants).visible_schema()


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (taking({"type": "array"}), [1, "x"]),
        (taking({"type": ["string", "array"]}), ["x"]),
        (taking({"anyOf": [{"type": "array", "items": {"type": "array"}}, {"type": "null"}]}), [[1]]),
        (taking({"type": "array", "prefixItems": [{"type": "number"}], "items": False}), [1]),
        (taking({"type": "array", "items": [{"type": "number"}]}, **{"$schema": DRAFT_7}), [1]),
        (taking({"type": "number", "minimum": 0, "exclusiveMinimum": True}, **{"$schema": DRAFT_4}), 1),
        (taking(True), 1),
        (taking({"properties": {"b": True}, "required": ["b", "c"]}), {"b": 1, "c": 2}),
        (taking({"type": "string", "properties": {"b": {}}}), "x"),
        (taking({"type": "string", "pattern": r"^\p{L}+$"}), "é"),
        (taking({"type": ["string", "null"], "enum": ["x", "", None]}), None),
        (taking({"type": "string", "enum": [""]}), ""),
        (taking({"enum": [True]}), True),
        (taking({"$ref": "#/definitions/A", "description": "An a."}, definitions={"A": {"type": "array"}}), []),
        (taking({"$ref": "#/$defs/Node"}, **{"$defs": {"Node": NODE | {"required": ["all"]}}}), {"all": []}),
        (taking({"type": "array", "items": {"$ref": "#"}}, required=["a"]), [{"a": []}]),
        (taking({}, oneOf=[{"required": ["a"]}], allOf=[{"required": ["a"]}], **{"not": {"required": ["z"]}}), 1),
        ({"additionalProperties": True, "$ref": "#/$defs/In", "$defs": {"In": taking({"type": "integer"})}}, 1),
    ],
)
def test_a_schema_that_a_model_api_refuses_is_offered_in_a_form_that_all_take(schema, value):
    before, form = copy.deepcopy(schema), offered(schema)
    assert broken_rules(schema)
    assert not broken_rules(form)
    assert "a" in form["properties"]
    assert jsonschema_rs.is_valid(form, {"a": value})
    assert schema == before


def test_alternatives_at_the_root_are_put_in_words():
    schema = {"properties": {"id": {}, "a": {}, "b": {}}, "anyOf": [{"required": ["id"]}, {"required": ["a", "b"]}]}
    assert offered(schema)["description"] == "Give id, or a and b."


def test_a_reference_to_a_bound_parameter_still_leads_to_its_schema():
    schema = {"properties": {"user": {"type": "string"}, "other": {"$ref": "#/properties/user"}}}
    form = offered(schema, Grant("*", bind={"user": "context.user"}))
    assert list(form["properties"]) == ["other"]
    assert not jsonschema_rs.is_valid(form, {"other": 1})


@pytest.mark.parametrize("is_open", [False, True])
def test_a_parameter_is_taken_under_the_name_by_which_it_is_offered(is_open):
    names = ["订单号", "filter[id]", "a-b", "a_b", "x" * 70]
    schema = {"properties": {name: {} for name in names}, "required": names, "additionalProperties": is_open}
    form = offered(schema)
    assert not broken_rules(form)
    given = dict(zip(form["required"], names, strict=True))
    assert Intake(Capability("query", "A query.", input=schema)).checked(given) == {name: name for name in names}


def test_no_tool_s_name_starts_with_a_digit():
    assert tool_names(["1password.list"]) == {"1password.list": "_1password_list"}
