"""Mistakes in preconditions, detectors and caps."""

import pytest

from agent_reach.common.problems import CatalogError
from agent_reach.validation.catalog import validate

QUERY = {"kind": "query", "connector": "api", "description": "Read.", "request": {"path": "/"}}
ASK = {"capability": "decide", "require": {"result.allow": True}}


def catalog(grant=None, **agent):
    return {
        "credentials": {},
        "connectors": {"api": {"http": {"base_url": "http://127.0.0.1:1"}}},
        "capabilities": {"get": QUERY, "decide": QUERY | {"input": {"properties": {"who": {}}}}},
        "agents": {"a": {"allow": [{"capability": "get", **(grant or {})}], **agent}},
    }


@pytest.mark.parametrize(
    ("precondition", "complaint"),
    [
        (ASK, "Grant that too"),
        (ASK | {"params": {"who": "{call.agnet}"}}, "call.agent"),
        (ASK | {"cache": "1h"}, "5m or less"),
        ({"require": {"result.allow": True}}, "'result' is not known here"),
        ({"require": {"params.nope": 1}}, "'nope' is not a parameter"),
        ({"require": {"now.hour": 9}, "timezone": "Berlin"}, "not a time zone"),
        ({"require": {"now.hours": 9}}, "now has no 'hours'"),
        ({"require": {"now.weekday": ["Monday"]}}, 'never "Monday"'),
        ({"require": {"now.time >= '9:00'": True}}, "Write a time as '09:00'"),
    ],
)
def test_a_mistake_in_a_grants_precondition_is_named(precondition, complaint):
    with pytest.raises(CatalogError, match=complaint):
        validate(catalog({"preconditions": [precondition]}))


@pytest.mark.parametrize(
    ("document", "complaint"),
    [
        (catalog(redact={"detect": ["emails"]}), "is not known"),
        (catalog(redact={"detect_with": ["decide"]}), "has no parameter 'text'"),
        (catalog({"capability": "reach.run", "max_uses": 1}), "not counted"),
    ],
)
def test_a_mistake_in_a_detector_or_a_cap_is_named(document, complaint):
    with pytest.raises(CatalogError, match=complaint):
        validate(document)
