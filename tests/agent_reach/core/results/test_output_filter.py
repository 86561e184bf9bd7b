import copy
from decimal import Decimal

import pytest

from agent_reach.catalog.model import Capability
from agent_reach.catalog.results import ResultSpec
from agent_reach.catalog.spec import parse
from agent_reach.common.failure import Effect, Failure
from agent_reach.common.problems import CatalogError
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.replies.reply import Reply


def output_filter(output=None, is_action=False, **result):
    kind = "action" if is_action else "query"
    return OutputFilter(Capability(kind, "", output=output, result=parse(ResultSpec, result)))


def object_of(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("fields", "value", "allowed"),
    [
        (["id"], {"id": 1, "ssn": 2}, {"id": 1}),
        (["id"], [{"id": 1, "ssn": 2}, {"ssn": 3}], [{"id": 1}, {}]),
        (["a.b"], {"a": [[{"b": 1, "c": 2}], None]}, {"a": [[{"b": 1}], None]}),
        (["a[].b", "[*].c"], [{"a": [{"b": 1, "x": 2}], "c": 3}], [{"a": [{"b": 1}], "c": 3}]),
        (["a", "a.b"], {"a": {"b": 1, "c": 2}}, {"a": {"b": 1, "c": 2}}),
        (["a.b"], {"a": "text where fields were expected"}, {}),
        (["*.p", "x.q"], {"x": {"p": 1, "q": 2}, "y": {"p": 3, "q": 4}}, {"x": {"p": 1, "q": 2}, "y": {"p": 3}}),
        (['l."a.io/n"'], {"l": {"a.io/n": 1, "b": 2}}, {"l": {"a.io/n": 1}}),
        (["user.name"], {"user.name": 1, "user.ssn": 2}, {"user.name": 1}),
        (["订单 号"], {"订单 号": 1, "b": 2}, {"订单 号": 1}),
        ([], {"a": 1}, {}),
        (["id"], None, None),
    ],
)
def test_only_listed_fields_pass(fields, value, allowed):
    original = copy.deepcopy(value)
    assert output_filter(fields=fields).result(value) == allowed
    assert value == original


def test_text_cannot_slip_past_a_list_of_fields():
    with pytest.raises(Failure, match="SCHEMA_UNSAFE"):
        output_filter(fields=["id"]).result('{"id": 1, "ssn": 2}')


@pytest.mark.parametrize(
    "result",
    [
        {"fields": ["id, name"]},
        {"fields": ["a..b"]},
        {"fields": ["items[0].id"]},
        {"on_demand": ["custom_*"]},
        {"redact": {"patterns": ["("]}},
        {"redact": {"patterns": [r"\d*"]}},
        {"max_tokens": 5},
    ],
)
def test_a_mistake_in_result_is_refused(result):
    with pytest.raises(CatalogError):
        parse(ResultSpec, result)


TREE = {"$ref": "#/$defs/n", "$defs": {"n": object_of(v={}, kids={"type": "array", "items": {"$ref": "#/$defs/n"}})}}


@pytest.mark.parametrize(
    ("output", "value", "allowed"),
    [
        (object_of(a={}) | {"additionalProperties": False}, {"a": 1, "x": 2}, {"a": 1}),
        (object_of(a={}) | {"additionalProperties": True}, {"a": 1, "x": 2}, {"a": 1}),
        (object_of(a={"type": "object"}), {"a": {"any": 1}}, {"a": {"any": 1}}),
        (TREE, {"v": 1, "x": 0, "kids": [{"kids": [{"v": 3, "x": 0}]}]}, {"v": 1, "kids": [{"kids": [{"v": 3}]}]}),
        ({"allOf": [object_of(a={}), object_of(b={})]}, {"a": 1, "b": 2, "x": 3}, {"a": 1, "b": 2}),
        ({"anyOf": [object_of(a={}), {"type": "string"}]}, "id_1", "id_1"),
        ({"oneOf": [object_of(a={}) | {"additionalProperties": False}, object_of(b={})]}, {"b": 1, "x": 2}, {"b": 1}),
        ({"additionalProperties": object_of(a={})}, {"k": {"a": 1, "x": 2}}, {"k": {"a": 1}}),
        ({"patternProperties": {"^n_": {}}}, {"n_1": 1, "x": 2}, {"n_1": 1}),
        ({"items": object_of(a={})}, {"ssn": 1}, {}),
        (object_of(n={"type": "number"}), {"n": Decimal("1.10")}, {"n": Decimal("1.10")}),
    ],
)
def test_an_output_schema_is_the_default_allowlist_and_extra_fields_are_not_drift(output, value, allowed):
    assert output_filter(output).result(value) == allowed


def test_listed_fields_replace_the_schemas():
    assert output_filter(object_of(a={}, b={}), fields=["b", "c"]).result({"a": 1, "b": 2, "c": 3}) == {"b": 2, "c": 3}


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ([{"id": "secret"}], "[0].id is a string, not integer"),
        ([{"other": "secret"}], '[0] lacks the required field "id"'),
        ([{"id": 1, "state": "secret"}], "[0].state breaks the schema's 'enum'"),
        (None, "the result is null, not array"),
    ],
)
def test_drift_is_named_without_quoting_the_reply(value, reason):
    row = object_of(id={"type": "integer"}, state={"enum": ["open"]}) | {"required": ["id"]}
    with pytest.raises(Failure) as caught:
        output_filter({"type": "array", "items": row}).result(value)
    assert caught.value.code == "SCHEMA_UNSAFE"
    assert reason in caught.value.message
    assert "secret" not in caught.value.message


def test_an_action_whose_reply_drifted_says_that_it_took_effect():
    with pytest.raises(Failure, match="took effect") as caught:
        output_filter({"type": "object"}, is_action=True).result([])
    assert (caught.value.effect, caught.value.retryable) == (Effect.APPLIED, False)


@pytest.mark.parametrize("output", [{"type": "objekt"}, {"$ref": "#/nowhere"}, {"$ref": "other.json"}])
def test_a_bad_output_schema_is_refused_when_compiled(output):
    with pytest.raises(ValueError, match="Not a valid JSON Schema"):
        output_filter(output)


def test_a_field_is_redacted_at_any_depth_and_in_any_spelling():
    value = {"rows": [{"apiKey": "k", "card": {"number": 4}, "number": 1, "x.card.number": 4, "API-KEY": None}]}
    assert output_filter(redact={"fields": ["api_key", "card.number"]}).result(value)["rows"] == [
        {
            "apiKey": "[redacted]",
            "card": {"number": "[redacted]"},
            "number": 1,
            "x.card.number": "[redacted]",
            "API-KEY": None,
        }
    ]


def test_a_pattern_is_redacted_in_text_numbers_and_keys():
    value = {"note": "call 13800138000 now", "phone": 13800138000, "n": 7, "13800138001": 1, "13800138002": 2}
    assert output_filter(redact={"patterns": [r"1\d{10}"]}).result(value) == {
        "note": "call [redacted] now",
        "phone": "[redacted]",
        "n": 7,
        "[redacted] 4": 1,
        "[redacted] 5": 2,
    }


def test_a_failure_shows_nothing_that_a_result_could_not():
    body = {"id": 1, "token": "t0ps3cret", "salary": 9}
    failure = Failure("X", "bad t0ps3cret for ann@x.io and bob@x…", reply=Reply(body), data=body)
    redact = {"fields": ["token"], "patterns": [r"\w+@\w+\.io"]}
    output_filter(fields=["id", "token"], redact=redact).failure(failure)
    assert failure.message == "bad [redacted] for [redacted] and …"
    assert failure.data == {"id": 1, "token": "[redacted]"}
