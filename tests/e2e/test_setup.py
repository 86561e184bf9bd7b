"""Set-ups that can lose data are refused, and those that cannot are not."""

import threading

import pytest
from fakeredis import TcpFakeServer

from tests.support.processes import eventually, free_port
from tests.support.redis_server import RedisServer
from tests.support.stack import Stack

DURABLE = ["--appendonly", "yes", "--appendfsync", "always"]
NO_RISK = {"REACH_ACCEPT_RISK": ""}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("setup"), env=NO_RISK, redis=RedisServer, redis_options=DURABLE) as stack:
        yield stack


def refusal(stack, *options):
    with pytest.raises(AssertionError, match="Cannot start") as refused:
        stack.start_control_plane(*options)
    return str(refused.value)


def test_a_redis_that_would_forget_is_refused_at_start_and_reported_later_unless_the_risk_is_accepted(stack):
    with stack.redis.client() as redis:
        redis.config_set("appendonly", "no")
        assert "--accept-risk volatile-redis" in refusal(stack)
        assert "no append-only file" in eventually(lambda: stack.status().problems, "the problem")[0]
        assert eventually(lambda: stack.notices("setup"), "a notice")[0].subject == "volatile-redis"
        stack.start_control_plane("--accept-risk", "volatile-redis").kill()

        redis.config_set("appendonly", "yes")
        eventually(lambda: not stack.status().problems, "the end of the problem")


def test_a_redis_that_can_be_read_but_refuses_writes_is_a_problem(stack):
    with stack.redis.client() as redis:
        redis.config_set("min-replicas-to-write", 1)
        try:
            eventually(lambda: "Redis refuses writes" in stack.control_plane.log, "the log", timeout=20)
            assert "Not enough good replicas" in stack.status().problems[0]
        finally:
            redis.config_set("min-replicas-to-write", 0)
    eventually(lambda: not stack.status().problems, "the end of the problem")


def test_a_redis_that_hides_its_config_is_judged_by_what_it_shows(tmp_path):
    options = [*DURABLE, "--rename-command", "CONFIG", ""]
    with Stack(tmp_path, env=NO_RISK, redis=RedisServer, redis_options=options) as stack:
        assert stack.apply("agents: {support: {}}").version == 1


def test_an_old_redis_is_refused(stack):
    with TcpFakeServer(("127.0.0.1", port := free_port()), server_version=(6, 2)) as old:
        old.daemon_threads = True
        threading.Thread(target=old.serve_forever, daemon=True).start()
        try:
            assert "version 6.2" in refusal(stack, "--redis", f"redis://127.0.0.1:{port}")
        finally:
            old.shutdown()


def test_a_second_replica_with_its_own_sqlite_is_refused_and_a_successor_on_the_same_volume_is_not(stack, tmp_path):
    assert "--audit-url" in refusal(stack, "--state-dir", tmp_path)

    successor = stack.start_control_plane()
    assert stack.control_plane.stop() == 0
    stack.control_plane = successor
    assert not stack.status().problems
