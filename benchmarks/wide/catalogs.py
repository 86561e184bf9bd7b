"""A large catalog: checking it, applying it, searching it, and calling in it."""

import asyncio
import json
import os
from dataclasses import replace
from functools import partial

import yaml

from agent_reach.adapters.tools import CALL
from agent_reach.common import exact_json
from agent_reach.validation.files import CatalogFiles
from benchmarks.calls.mcp_caller import McpCaller
from benchmarks.calls.reach import deploy
from benchmarks.wide.inputs import grown
from benchmarks.wide.interfaces import command
from benchmarks.wide.timing import WORDS_ONLY, Timer, plain_call, print_growth
from tests.support.processes import free_port

CAPABILITIES = (1000, 10_000)


async def measure(rig):
    usual, large = [await _costs(rig, count) for count in CAPABILITIES]
    print_growth("1,000 and 10,000 capabilities", {name: (usual[name], large[name]) for name in usual})


async def _costs(rig, count):
    base = rig.render("catalog.yaml")
    mcp = McpCaller(mcp_port := free_port(), CALL)
    rig.callback(mcp.close)
    deployment = await deploy(rig, catalog=base, env=WORDS_ONLY, sidecar_options=["--mcp-listen", mcp_port])
    timer, client = Timer(deployment), deployment.client
    last = f"team{(count - 1) // 10}.report{count - 1}"

    def written(name, catalog):
        path = rig.folder / f"{name}-{count}.yaml"
        path.write_text(yaml.dump(json.loads(exact_json.encode(catalog)), Dumper=yaml.CSafeDumper, sort_keys=False))
        return path

    async def apply(path, newest):
        """Until the sidecar serves it."""
        await command("apply", path, env=os.environ | deployment.admin)
        while not (await client.call(newest, {"id": 1})).ok:
            await asyncio.sleep(0.05)

    async def resolve():
        if not (await client.resolve(last, min_confidence=0)).candidates:
            raise RuntimeError("Resolve found nothing")

    async def listed():
        if (await client.capabilities()).count < count:
            raise RuntimeError("the listing is not whole")

    catalog = grown(CatalogFiles(base).document, count)
    first = written("first", catalog)
    catalog["capabilities"]["tickets.added"] = catalog["capabilities"]["tickets.get"]
    second = written("second", catalog)
    catalog["capabilities"]["tickets.last"] = catalog["capabilities"]["tickets.get"]
    catalog["agents"]["bench"]["budget"] = "200000/day"
    third = written("third", catalog)
    return {
        "reach validate": replace(await timer.alone(partial(command, "validate", first)), cpu_ms=0),  # offline
        "reach apply": await timer.beside_others(partial(apply, first, last)),
        "the first Resolve": await timer.beside_others(resolve),
        "a later Resolve": await timer.alone(resolve),
        "a call": await timer.alone(partial(plain_call, client, last)),
        "a call over MCP": await timer.both(partial(mcp.text, {"capability": last, "params": {"id": 1}})),
        "listing them all": await timer.both(listed),
        "reach apply, of one more": await timer.beside_others(partial(apply, second, "tickets.added")),
        "reach apply, changing all": await timer.beside_others(partial(apply, third, "tickets.last")),
    }
