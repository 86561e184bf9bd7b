import pytest

from agent_reach.common.problems import CatalogError
from agent_reach.validation.catalog import validate

BY_NO = {"when_given": ["no"], "request": {"path": "/{no}"}}
BY_USER = {"when_given": ["user"], "request": {"query": {"u": "{user}"}}}


def problems(grant=None, **entry):
    properties = {"no": {}, "user": {}, "state": {"enum": ["paid", "open"]}}
    capability = {"kind": "query", "description": "A.", "connector": "api", "input": {"properties": properties}}
    with pytest.raises(CatalogError) as error:
        validate(
            {
                "connectors": {"api": {"http": {"base_url": "http://127.0.0.1:1"}}},
                "capabilities": {"a": capability | entry, "b": capability | {"fallback": [{"capability": "a"}]}},
                "agents": {"support": {"allow": [{"capability": "a", **(grant or {})}]}},
            }
        )
    return str(error.value)


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"variants": [{"request": {"pth": "/"}}]}, "variants[0].request.pth: Unknown key"),
        ({"variants": [BY_NO, {"request": {"path": "/{usr}"}}]}, "variants[1].request.path: {usr} is not a parameter"),
        ({"variants": [BY_NO | {"when_given": ["nr"]}]}, "variants[0].when_given: 'nr' is not a parameter"),
        ({"variants": [{"request": {}}, BY_NO]}, "variants[1]: An earlier variant takes all its calls"),
        ({"variants": [BY_NO | {"fall_through": True}]}, "fall_through: No variant follows"),
        ({"variants": [BY_NO], "request": {"path": "/"}}, "a.request: With 'variants'"),
        ({"variants": [{"capability": "c"}]}, "variants[0].capability: No capability is named 'c'"),
        ({"variants": [{"capability": "b"}]}, "b leads back to a"),
        ({"variants": [{"capability": "b"}], "kind": "action"}, "An action's variant is a 'request'"),
        ({"clean": {"nr": {"case": "upper"}}}, "clean.nr: Not a parameter"),
        ({"clean": {"no": {"date_patterns": "DD/MM/YYYY"}}}, "clean.no: 'DD/MM/YYYY' is not a date pattern"),
        ({"hints": {"nr": "a search"}}, "hints.nr: Not a parameter"),
        ({"mapping": {"nr": {"prefix": "A"}}}, "mapping.nr: Not a parameter"),
        ({"mapping": {"state": {"values": {"paid": 1}}}}, "mapping.state: 'input' allows \"open\""),
        ({"mapping": {"no": {"date": "unix", "timezone": "Mars"}}}, "'Mars' is not a time zone"),
        ({"mapping": {"no": {"period": "inclusive"}}, "request": {"path": "/{no.strat}"}}, "Did you mean 'start'?"),
        ({"example_calls": [{"params": {"nr": 1}}]}, "example_calls[0].params: nr: not a parameter"),
    ],
)
def test_a_mistake_is_named_with_its_place(entry, said):
    assert said in problems(**entry)


def test_a_variant_may_not_drop_the_parameter_that_keeps_end_users_apart():
    said = problems({"bind": {"user": "context.user"}}, variants=[BY_NO, BY_USER])
    assert said.startswith("capabilities.a.variants[0]: A grant binds user to context.user")
    assert "variants[1]" not in said
