"""Options of actions that cannot work."""

import pytest

from agent_reach.common.problems import CatalogError
from agent_reach.validation.catalog import validate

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
