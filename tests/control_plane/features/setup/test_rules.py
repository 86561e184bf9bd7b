"""Which Redis is good enough, from what it says of itself."""

import pytest

from control_plane.features.setup.rules import Server, flaws, replicas_to_wait_for

LOGGING, ALWAYS = {"aof_enabled": 1}, {"appendfsync": "always", "no-appendfsync-on-rewrite": "no"}


@pytest.mark.parametrize(
    ("info", "config", "replicas", "found"),
    [
        (LOGGING, ALWAYS, 0, set()),
        (LOGGING, {}, 0, set()),
        ({"aof_enabled": 0}, {}, 1, set()),
        ({"aof_enabled": 0}, ALWAYS, 0, {"volatile-redis"}),
        ({}, {}, 0, {"volatile-redis"}),
        (LOGGING, {"appendfsync": "everysec"}, 0, {"volatile-redis"}),
        (LOGGING, ALWAYS | {"no-appendfsync-on-rewrite": "yes"}, 0, {"volatile-redis"}),
        ({"redis_version": "6.2.14"}, {}, 1, {"old-redis"}),
        ({"redis_version": "7.0.0"}, {}, 1, set()),
        ({"redis_version": "10.0.1"}, {}, 1, set()),
        ({"maxmemory_policy": "volatile-lru"}, {}, 1, {"evicting-redis"}),
    ],
)
def test_a_flaw_of_any_primary_is_found(info, config, replicas, found):
    servers = [Server.described_by(LOGGING, ALWAYS), Server.described_by(info, config)]

    assert flaws(servers, replicas).keys() == found


def test_a_backup_that_is_being_taken_is_not_a_replica():
    info = {"connected_slaves": 2, "slave0": {"state": "wait_bgsave"}, "slave1": {"state": "online"}}

    assert Server.described_by(info, {}).replicas == 1


@pytest.mark.parametrize(
    ("connected", "accepted", "wanted"), [(0, [], 2), (0, ["lone-primary"], 0), (3, ["lone-primary"], 2)]
)
def test_absent_replicas_are_waited_for_unless_the_risk_is_accepted(connected, accepted, wanted):
    assert replicas_to_wait_for([Server(replicas=2), Server(replicas=connected)], 2, accepted) == wanted
