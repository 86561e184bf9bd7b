"""Connectors that come from another package, and libraries that are not installed."""

import re
import sys
from pathlib import Path

import pytest

from agent_reach.common.failure import Code, Effect
from tests.support.connectors import Driven
from tests.support.processes import free_port
from tests.support.stack import Stack

MANUAL = (Path(__file__).parents[3] / "docs/reference/connectors.md").read_text()
CATALOG = """
connectors:
  greeter: {greeter: {greeting: Hello}}
capabilities:
  greet:
    kind: query
    connector: greeter
    description: Greet someone.
    input: {type: object, properties: {name: {type: string}}}
    request: {to: "{name}"}
agents:
  host: {allow: [{capability: greet}]}
"""


def test_the_manuals_connector_loads_through_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "my_package.py").write_text(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1])
    metadata = tmp_path / "my_package-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: my-package\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[agent_reach.connectors]\ngreeter = my_package:Greeter\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Stack(tmp_path) as stack:
        stack.apply(CATALOG)
        assert stack.client("host").call("greet", {"name": "Ann"}).data == {"text": "Hello, Ann"}


@pytest.mark.parametrize(
    ("extra", "library", "module", "kind", "scheme", "request_"),
    [
        ("postgresql", "psycopg", "sql.postgresql", "sql", "postgresql", {"statement": "select 1"}),
        ("mysql", "asyncmy.connection", "sql.mysql", "sql", "mysql", {"statement": "select 1"}),
        ("nats", "nats", "nats.connection", "nats", "nats", {"request": "a"}),
        ("websocket", "websockets.asyncio.client", "websocket.connection", "websocket", "ws", {"text": "a"}),
        ("mcp", "mcp", "mcp.server", "mcp", "http", {"tool": "a"}),
    ],
)
async def test_a_missing_extra_is_named(monkeypatch, extra, library, module, kind, scheme, request_):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"agent_reach.connectors.{module}", raising=False)
    async with Driven({kind: {"url": f"{scheme}://127.0.0.1:{free_port()}"}}) as driven:
        failure = await driven.failure(request_)
    assert (failure.code, failure.effect) == (Code.UNAVAILABLE, Effect.NONE)
    assert f"pip install '.[{extra}]'" in failure.suggestion
