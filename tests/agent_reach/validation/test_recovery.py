"""Mistakes in fallbacks, probes, error rules, cache options and guards."""

import pytest

from agent_reach.common.problems import CatalogError
from agent_reach.validation.catalog import validate

QUERY = {
    "kind": "query",
    "connector": "api",
    "description": "Read.",
    "input": {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]},
    "request": {"path": "/"},
}
ACTION = QUERY | {"kind": "action"}


def guarded(**precondition):
    return ACTION | {"preconditions": [{"capability": "read", "require": {"result.a[0].b": 1}, **precondition}]}


@pytest.mark.parametrize(
    ("subject", "connector", "complaint"),
    [
        (QUERY | {"fallback": [{"capability": "raed"}]}, {}, "Did you mean 'read'"),
        (QUERY | {"fallback": [{"capability": "write"}]}, {}, "of the kind action"),
        (ACTION | {"fallback": [{"capability": "read"}]}, {}, "of the kind query"),
        (QUERY | {"fallback": [{"capability": "subject"}]}, {}, "leads back to subject"),
        (QUERY | {"fallback": [{"capability": "read", "params": {"key": 1}}]}, {}, "no parameter 'key'"),
        (QUERY | {"fallback": [{"capability": "read", "params": {"id": "{key}"}}]}, {}, "{key} is not a parameter"),
        (ACTION | {"fallback": [{"last_good": "1h"}]}, {}, "Only a query has a last good result"),
        (QUERY | {"response": {"errors": [{"when": {}, "code": "NOT_ALLOWED"}]}}, {}, "own codes"),
        (ACTION | {"cache": {"ttl": "1s"}}, {}, "Only a query"),
        (QUERY | {"cache": {"ttl": "1s", "tags": ["order:{key}"]}}, {}, "{key} is not a parameter"),
        (QUERY | {"invalidates": []}, {}, "A query changes nothing"),
        (QUERY | {"response": {"extract": "data"}}, {}, "response.extract: 'data' is not known here. Start with body"),
        (QUERY | {"response": {"success_when": {"code": 0}}}, {}, "Start with body"),
        (QUERY | {"response": {"errors": [{"when": {"code": 1}, "code": "X"}]}}, {}, "Start with body"),
        (QUERY | {"paging": {"by": "cursor", "param": "id", "next": "cursor"}}, {}, "paging.next: 'cursor' is not"),
        (ACTION | {"job": {"poll": {"capability": "read"}, "done_when": {"state": "done"}}}, {}, "Start with result"),
        (guarded(require={"result.total > 5": True}), {}, "in backticks"),
        (guarded(capability="write"), {}, "of the kind action"),
        (guarded(require={}), {}, "'require' is empty"),
        (guarded(require={"status": "open"}), {}, "Start with result or params"),
        (guarded(when={"length(params.idd[*]) > `1`": True}), {}, "'idd' is not a parameter"),
        (ACTION | {"quotas": {"amount": "5/day"}}, {}, "no parameter 'amount' to sum"),
        (QUERY, {"health": {"capability": "write", "params": {"id": 1}}}, "of the kind action"),
        (QUERY, {"sql": {"url": "sqlite:///a.db"}, "health": {"capability": "read"}}, "sidecar's own files"),
        (QUERY, {"health": {"capability": "read"}}, "health.params: id"),
    ],
)
def test_a_mistake_is_named(subject, connector, complaint):
    http = {} if "sql" in connector else {"http": {"base_url": "http://127.0.0.1:9"}}
    document = {
        "connectors": {"api": http | connector},
        "capabilities": {"read": QUERY, "write": ACTION, "subject": subject},
    }
    with pytest.raises(CatalogError) as raised:
        validate(document)
    assert complaint in str(raised.value)


def test_a_fallback_must_be_given_what_a_grant_binds():
    def catalog(params, **grant):
        allow = [{"capability": "subject", "bind": {"id": "context.user"}}, {"capability": "read", **grant}]
        subject = QUERY | {"fallback": [{"capability": "read", "params": params}]}
        return {
            "connectors": {"api": {"http": {"base_url": "http://127.0.0.1:9"}}},
            "capabilities": {"read": QUERY, "subject": subject},
            "agents": {"support": {"allow": allow}},
        }

    validate(catalog({"id": "{id}"}))
    validate(catalog({"id": 1}, bind={"id": "context.user"}))
    with pytest.raises(CatalogError, match="could reach another's data"):
        validate(catalog({"id": 1}))
