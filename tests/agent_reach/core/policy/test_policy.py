import pytest

from agent_reach.common.failure import Failure
from agent_reach.common.params.secrets import SecretParams
from agent_reach.core.policy.grants import GrantIndex, is_direct
from agent_reach.core.policy.values import ValuePolicy
from agent_reach.validation.entries import parse_entries

INPUT = {"properties": {"amount": {}, "project": {"enum": ["a", "b", "c"]}, "customer": {"type": "string"}}}


def catalog_with(*grants):
    def capability(kind, connector):
        return {"kind": kind, "connector": connector, "description": "", "input": INPUT}

    http = {"http": {"base_url": "http://127.0.0.1"}}
    catalog, problems = parse_entries(
        {
            "connectors": {"api": http, "mirror": {**http, "read_only": True}},
            "capabilities": {
                "t.get": capability("query", "api"),
                "t.set": capability("action", "api"),
                "m.get": capability("query", "mirror"),
                "m.set": capability("action", "mirror"),
                "tx": capability("query", "api"),
            },
            "agents": {"a": {"allow": list(grants)}},
        }
    )
    assert not problems
    return catalog


def granting(name, *grants):
    catalog = catalog_with(*grants)
    return GrantIndex(catalog.agents["a"]).granting(name, catalog)


def policy(*grants):
    return ValuePolicy(catalog_with().capabilities["t.set"], granting("t.set", *grants))


@pytest.mark.parametrize(
    ("grants", "allowed"),
    [
        ([], set()),
        ([{"capability": "t"}], set()),
        ([{"capability": "t.*"}], {"t.get"}),
        ([{"capability": "*.get"}], {"t.get", "m.get"}),
        ([{"capability": "t.*", "actions": True}], {"t.get", "t.set"}),
        ([{"capability": "t.set"}], {"t.set"}),
        ([{"connector": "api"}], {"t.get", "tx"}),
        ([{"connector": "api", "read_only": True}, {"capability": "t.set"}], {"t.get", "tx"}),
        ([{"connector": "mirror", "actions": True}, {"capability": "m.set"}], {"m.get"}),
    ],
)
def test_only_what_a_grant_allows_is_allowed(grants, allowed):
    assert {name for name in catalog_with().capabilities if granting(name, *grants)} == allowed


def test_a_grant_by_name_decides_whether_a_capability_is_direct():
    assert not is_direct(granting("t.get", {"capability": "t.*"}, {"capability": "t.get", "direct": False}))
    assert is_direct(granting("t.get", {"capability": "t.*", "direct": False}, {"capability": "t.get"}))


@pytest.mark.parametrize(
    "params",
    [
        {"amount": 101, "project": "a"},
        {"amount": "9999", "project": "a"},
        {"amount": [9999], "project": "a"},
        {"amount": None, "project": "a"},
        {"amount": 1, "project": "c"},
        {"amount": 1},
    ],
)
def test_the_constraints_of_every_matching_grant_apply(params):
    both = policy(
        {"capability": "t.*", "params": {"project": {"enum": ["a", "b"]}}},
        {"capability": "t.set", "params": {"amount": {"maximum": 100}}},
    )
    both.check({"amount": 100, "project": "a"}, SecretParams())
    with pytest.raises(Failure, match="NOT_ALLOWED"):
        both.check(params, SecretParams())


def test_a_required_context_value_must_be_set():
    with pytest.raises(Failure, match=r"context\.tenant is not set"):
        policy({"capability": "t.set", "require_context": ["tenant"]}).bind({}, {"tenant": "", "user": "u"})


def test_a_model_sees_the_constraints_and_not_the_bound_parameter():
    grant = {"capability": "t.set", "params": {"project": {"enum": ["b", "z"]}}, "bind": {"customer": "context.user"}}
    schema = policy(grant).visible_schema()
    assert schema["properties"] == {"amount": {}, "project": {"enum": ["b"]}}
    assert schema["required"] == ["project"]
    assert policy(grant).bind({}, {"user": "007"}) == {"customer": "007"}
