import pytest

from agent_reach.common.failure import Failure
from agent_reach.common.params.names import is_legal, legal_names, with_legal_names
from agent_reach.common.params.validation import Parameters


@pytest.mark.parametrize(
    "names",
    [
        {"Sent<": "Sent_lt", "Sent>": "Sent_gt", "Sent": "Sent"},
        {"age>=": "age_gte", "age<=": "age_lte", "age!=": "age_not", "created[gte]": "created_gte"},
        {"$top": "dollar_top", "top": "top", "$skip": "skip", "@type": "type"},
        {"ids[]": "ids_list", "ids": "ids", "a.b": "a_dot_b", "a_b": "a_b"},
        {"X-Request-Id": "X_Request_Id", "année": "annee", "2fa": "_2fa"},
    ],
)
def test_a_legal_name_says_what_the_upstream_s_did(names):
    assert legal_names(names) == names


def test_names_that_cannot_be_spelled_stay_apart_and_are_described():
    names = ["订单号", "用户名", "", "a b", "a  b", "a,b", f"{'x' * 40}_one_{'y' * 40}", f"{'x' * 40}_two_{'y' * 40}"]
    schema, legal = with_legal_names({"properties": {name: {} for name in names}, "required": ["订单号"]})
    assert len(schema["properties"]) == len(names)
    assert all(map(is_legal, schema["properties"]))
    assert schema["properties"][schema["required"][0]] == {"description": "Sent as `订单号`."}
    assert legal["用户名"] == legal_names(["用户名"])["用户名"]


def test_a_parameter_in_the_upstream_s_spelling_is_taken_and_masked_like_the_declared_one():
    parameters = Parameters({"properties": {"status_types": {}, "card_pin": {"writeOnly": True}}})
    given = {"status-types": 1, "card[pin]": 2}
    assert parameters.checked(given) == {"status_types": 1, "card_pin": 2}
    assert parameters.secrets.masked(given) == {"status-types": 1, "card[pin]": "[masked]"}


@pytest.mark.parametrize("hidden", [(), ("user_id",)])
def test_another_spelling_never_replaces_a_value_that_is_given_or_bound(hidden):
    with pytest.raises(Failure, match="user-id: not a parameter"):
        Parameters({"properties": {"user_id": {}, "b": {}}}, hidden).checked({"user_id": "ann", "user-id": "bob"})
