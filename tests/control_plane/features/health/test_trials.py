"""Which query the control plane may send in order to try a credential."""

import pytest

from control_plane.features.health.trials import query_to_try
from control_plane.features.registry.store import Manifest
from control_plane.features.registry.version import Version


def chosen(change=None, grant=None, **connector):
    query = {"kind": "query", "connector": "api", "description": "Read.", "request": {"path": "/user"}}
    part = {
        "connectors": {"api": {"http": {"base_url": "http://127.0.0.1:1"}, **connector}},
        "capabilities": {"me": query | (change or {}), "ungranted": query},
        "agents": {"a": {"allow": [{"capability": "me", **(grant or {})}]}},
    }
    return query_to_try(Version(Manifest(), {"default": part}), "api")


def test_it_is_the_health_probe_or_else_a_granted_query():
    assert chosen() == ("me", {})
    assert chosen(health={"capability": "ungranted", "params": {"a": 1}}) == ("ungranted", {"a": 1})


@pytest.mark.parametrize(
    ("change", "grant"),
    [
        ({"kind": "action"}, None),
        ({"cost": 1}, None),
        ({"approval": True}, None),
        ({"input": {"required": ["id"]}}, None),
        ({"request": {"path": "/logout"}}, None),
        ({"request": {"path": "/users/{context.user}"}}, None),
        (None, {"approval": True}),
        (None, {"bind": {"user": "context.user"}}),
    ],
)
def test_nothing_is_sent_that_could_act_cost_or_get_round_a_grant(change, grant):
    assert chosen(change, grant) is None
