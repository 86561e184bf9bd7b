import re

import pytest

from agent_reach.common.problems import CatalogError
from agent_reach.validation.catalog import validate
from tests.support.events import HOOKS

CONNECTORS = {
    "hooks": HOOKS,
    "api": {"http": {"base_url": "http://127.0.0.1:1"}},
    "bus": {"nats": {"url": "nats://127.0.0.1:1"}},
    "local": {"sql": {"url": "sqlite:///a.db"}},
}
OTHERS = {
    "rows": {"kind": "query", "description": "", "connector": "local", "request": {"statement": "select 1"}},
    "mine": {"kind": "query", "description": "", "connector": "api", "request": {"path": "/{context.user}"}},
    "done": {"kind": "subscription", "description": "", "connector": "hooks", "input": {"properties": {"id": {}}}},
}
JOB = {"callback": {"capability": "done", "params": {"id": 1}}, "done_when": {"result.done": True}}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "where its events come from"),
        ({"connector": "hook"}, "No connector is named"),
        ({"connector": "local"}, "sends no events"),
        ({"connector": "bus"}, "'subscribe' is missing"),
        ({"connector": "bus", "request": {"subscribe": "a.>.b"}}, "words joined by dots"),
        ({"connector": "api", "request": {"path": "/{id}"}}, "Parameters filter"),
        ({"connector": "hooks", "rate_limit": "1/s"}, "does nothing for a subscription"),
        ({"connector": "hooks", "events": {"filter": {"id": "body.id"}}}, "Not a parameter"),
        ({"connector": "hooks", "events": {"invalidates": {"api": ["a:{id}"]}}}, "Write {body.id}"),
        ({"connector": "hooks", "events": {"keep": {"age": "31d"}}}, "at most 30d"),
        ({"events": {"poll": {"capability": "rows"}}}, "sidecar's own files"),
        ({"events": {"poll": {"capability": "mine"}}}, "reads the context"),
        ({"connector": "hooks", "events": {"schedule": {"every": "1m"}}}, "where its events come from"),
        ({"events": {"schedule": {"every": "500ms"}}}, "whole number of seconds"),
        ({"events": {"schedule": {"cron": "@daily"}}}, "five fields"),
        ({"events": {"schedule": {"cron": "0 25 * * *"}}}, "Bad hour"),
        ({"events": {"schedule": {"cron": "0 9 * * *", "timezone": "Berlin"}}}, "not a time zone"),
        ({"kind": "query", "connector": "hooks"}, "serves no query"),
        ({"kind": "query", "connector": "api", "events": {"id": "body.id"}}, "Only a subscription"),
        ({"kind": "action", "connector": "api", "job": JOB}, "Any job's event"),
    ],
)
def test_a_subscription_that_cannot_work_is_refused(entry, message):
    capabilities = OTHERS | {"it": {"kind": "subscription", "description": "", **entry}}
    with pytest.raises(CatalogError, match=re.escape(message)):
        validate({"connectors": CONNECTORS, "capabilities": capabilities})
