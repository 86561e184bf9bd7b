"""Keys, fingerprints, approval conditions and catalog checks."""

import pytest

from agent_reach.catalog.actions import ApprovalSpec
from agent_reach.catalog.spec import parse
from agent_reach.common import exact_json
from agent_reach.common.failure import Failure
from agent_reach.common.params.reading import fingerprint
from agent_reach.common.problems import CatalogError
from agent_reach.core.actions.duplicates import Keys
from agent_reach.core.policy.approvals import applies
from agent_reach.validation.catalog import validate


def print_of(numeral):
    return fingerprint("refund", exact_json.loads(f'{{"amount": [{numeral}]}}'), {})


@pytest.mark.parametrize("spellings", [("10", "10.0", "1e1"), ("0.5", "0.50", "5e-1"), ("0", "-0.0")])
def test_a_number_is_the_same_however_it_is_spelled(spellings):
    assert len(set(map(print_of, spellings))) == 1


def test_numbers_that_differ_far_behind_the_point_are_different_actions():
    assert len(set(map(print_of, ["0." + "1" * 40, "0." + "1" * 41, "1", '"1"', "true"]))) == 5


def test_a_template_key_is_told_apart_by_its_values_capability_and_context():
    keys = [
        Keys("refund", "{a}-{b}").of({"a": "1-2", "b": "3"}, {}, ""),
        Keys("refund", "{a}-{b}").of({"a": "1", "b": "2-3"}, {}, ""),
        Keys("cancel", "{a}-{b}").of({"a": "1", "b": "2-3"}, {}, ""),
        Keys("cancel", "{a}-{b}").of({"a": "1", "b": "2-3"}, {"user": "u"}, ""),
    ]
    assert len({key.digest for key in keys}) == 4


def test_a_template_key_without_its_value_is_refused():
    with pytest.raises(Failure, match="order: a value is required"):
        Keys("refund", "refund-{order}").of({}, {}, "the caller's")


@pytest.mark.parametrize(
    ("params", "needed"),
    [({"amount": 100}, False), ({"amount": 101}, True), ({"amount": "5"}, True), ({"amount": None}, True), ({}, True)],
)
def test_only_a_definite_answer_spares_an_approval(params, needed):
    assert applies(parse(ApprovalSpec, {"when": {"params.amount > `100`": True}}), params, {}) is needed


VERIFY = {"capability": "find", "applied_when": {"result.found": True}}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"idempotency_key": "refund"}, "tells one action from another"),
        ({"idempotency_key": "{ordr}"}, "not a parameter"),
        ({"kind": "query", "idempotency_key": "{order}"}, "Only an action"),
        ({"verify": VERIFY}, "Grant that too"),
        ({"verify": VERIFY | {"capability": "refund"}}, "kind query"),
        ({"verify": VERIFY | {"applied_when": {}}}, "empty condition"),
        ({"verify": VERIFY | {"absent_when": {"result.found": False}}}, "needs 'after'"),
        ({"approval": {"when": {"params.ordr": "1"}}}, "not a parameter"),
        ({"approval": {"expires": "0s"}}, "1s or more"),
    ],
)
def test_a_mistaken_option_is_named(options, complaint):
    find = {"kind": "query", "connector": "api", "description": "Find.", "request": {"path": "/"}}
    refund = find | {"kind": "action", "input": {"type": "object", "properties": {"order": {"type": "string"}}}}
    catalog = {
        "connectors": {"api": {"http": {"base_url": "http://127.0.0.1:9"}}},
        "capabilities": {"find": find, "refund": refund | options},
        "agents": {"support": {"allow": [{"capability": "refund"}]}},
    }
    with pytest.raises(CatalogError, match=complaint):
        validate(catalog)
