"""What a script adds to a call and to a sidecar's memory, and what a runaway script does to other calls."""

import asyncio
import itertools
import re
import statistics
import tempfile
import time
from pathlib import Path

from agent_reach import AsyncClient
from tests.support.stack import Stack
from tests.support.upstream import Upstream

COUNT, WARM_UP = 500, 50
CATALOG = """
connectors:
  api: {http: {base_url: "%s"}}
capabilities:
  get: {kind: query, connector: api, description: Read., request: {path: /get}}
  post: {kind: action, connector: api, description: Write., input: {type: object, properties: {n: {}}},
         request: {method: POST, path: /post, json: {n: "{n}"}}}
agents:
  plain: {allow: [{capability: get}]}
  scripting: {allow: [{capability: get}, {capability: post}, {capability: reach.run}]}
"""
RUNAWAYS = {
    "an endless loop": "while True: pass",
    "a memory hog": 'kept = []\nwhile True: kept.append("x" * 10**6)',
    "reading a file": 'open("catalog.yaml").read()',
    "opening a socket": "import socket\nsocket.socket()",
}
numbers = itertools.count()


def megabytes(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


async def timed(client, capability, params=None):
    started = time.perf_counter()
    (await client.call(capability, params)).unwrap()
    return 1000 * (time.perf_counter() - started)


async def overhead(client):
    """The kinds take turns, so that all meet the same load."""
    kinds = {
        "a query": lambda: ("get",),
        "  in a script": lambda: ("reach.run", {"code": 'await call("get")'}),
        "  in a script that computes its name": lambda: ("reach.run", {"code": 'await call("g" + "et")'}),
        "an action": lambda: ("post", {"n": next(numbers)}),
        "  in a script ": lambda: ("reach.run", {"code": f'await call("post", {{"n": {next(numbers)}}})'}),
        "a script with no call": lambda: ("reach.run", {"code": "1 + 1"}),
    }
    rounds = [[await timed(client, *call()) for call in kinds.values()] for _ in range(WARM_UP + COUNT)]
    for kind, times in zip(kinds, zip(*rounds[WARM_UP:], strict=True), strict=True):
        print(f"{kind:<38} p50 {statistics.median(times):5.2f} ms")


async def runaways(client):
    for name, code in RUNAWAYS.items():
        script, others = asyncio.create_task(client.call("reach.run", {"code": code})), []
        while not script.done():
            others.append(await timed(client, "get"))
        print(f"{name}: {script.result().error.code}: {script.result().summary}")
        print(f"  meanwhile {len(others)} queries, p50 {statistics.median(others):.2f} ms, most {max(others):.1f} ms")


async def measure(plain, scripting):
    async with AsyncClient(plain.address) as other, AsyncClient(scripting.address) as client:
        for _ in range(WARM_UP):
            await asyncio.gather(timed(other, "get"), timed(client, "get"))
        print(f"A sidecar with no grant of reach.run: {megabytes(plain.pid):.1f} MB")
        print(f"One with the grant, before any script: {megabytes(scripting.pid):.1f} MB")
        first = await timed(client, "reach.run", {"code": "1"})
        print(f"After its first script, which took {first:.0f} ms: {megabytes(scripting.pid):.1f} MB, and a worker")
        await overhead(client)
        await runaways(client)


def main():
    with tempfile.TemporaryDirectory() as folder, Upstream() as upstream, Stack(Path(folder)) as stack:
        stack.apply(CATALOG % upstream.url)
        asyncio.run(measure(stack.start_sidecar("plain"), stack.start_sidecar("scripting")))


if __name__ == "__main__":
    main()
