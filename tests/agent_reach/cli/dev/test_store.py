import tempfile
from pathlib import Path

import redis

from agent_reach.cli.dev.children import Children
from agent_reach.cli.dev.store import start_store


def test_the_memory_store_runs_scripts_and_carries_large_values_between_clients(tmp_path):
    value = b"line\r\n" * 1000 + b"x" * 5_000_000
    with Children() as children, tempfile.TemporaryDirectory() as folder:
        url = start_store(children, None, folder=tmp_path, socket=Path(folder, "redis"))
        with redis.Redis.from_url(url) as writer, redis.Redis.from_url(url) as reader:
            assert reader.get("key") is None
            writer.eval("return redis.call('SET', KEYS[1], ARGV[1])", 1, "key", value)
            assert reader.get("key") == value
