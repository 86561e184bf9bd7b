"""Limits under a crowd: calls served when each caller has its own run, and a quiet agent beside a busy one."""

import asyncio
import itertools
import time
from collections import Counter

from agent_reach import AsyncClient
from agent_reach.validation.files import CatalogFiles
from benchmarks.calls.reach import deploy
from benchmarks.calls.report import print_table
from benchmarks.connectors.catalogs import write_json
from benchmarks.wide.timing import WORDS_ONLY
from tests.support.stack import Stack

CALLERS, SECONDS = 2000, 5
SHARED_LIMIT, QUIET_CALLS = "50/s", 50

_ids = itertools.count(1)  # or the loop guard would refuse a run's calls


async def measure(rig):
    catalog = CatalogFiles(rig.render("catalog.yaml")).document
    await _runs(rig, catalog)
    await _shares(rig, catalog)


async def _outcome(client, **options):
    error = (await client.call("tickets.get", {"id": next(_ids)}, **options)).error
    return error.code if error else "OK"


async def _runs(rig, catalog):
    catalog["agents"]["bench"]["run_budget"] = 1000
    client = (await deploy(rig, catalog=write_json(rig, "runs.json", catalog), env=WORDS_ONLY)).client
    numbers, rows = itertools.count(), []

    async def caller(run_of, number, outcomes, ends):
        while time.monotonic() < ends:
            outcomes[await _outcome(client, run_id=run_of(number))] += 1

    runs = {"one run": lambda _: "one", "a run each": str, "a run for each call": lambda _: f"call-{next(numbers)}"}
    for name, run_of in runs.items():
        outcomes, started = Counter(), time.monotonic()
        await asyncio.gather(*(caller(run_of, number, outcomes, started + SECONDS) for number in range(CALLERS)))
        rate = outcomes.pop("OK", 0) / (time.monotonic() - started)
        rows.append((name, f"{rate:,.0f}", str(dict(outcomes) or "none")))
    print_table([f"{CALLERS:,} callers under run_budget", "served a second", "failures"], rows)


async def _shares(rig, catalog):
    catalog["connectors"]["tickets"]["rate_limit"] = SHARED_LIMIT
    catalog["agents"]["quiet"] = catalog["agents"]["bench"]
    stack = rig.enter_context(Stack(rig.folder, env={"TICKETS_TOKEN": "a token for the benchmark"}))
    stack.apply(catalog)
    busy, quiet = [
        await rig.enter_async_context(AsyncClient(stack.start_sidecar(a).address)) for a in catalog["agents"]
    ]
    hammered = Counter()

    async def hammer():
        while True:
            hammered[await _outcome(busy)] += 1

    async def call_in(seconds):
        await asyncio.sleep(seconds)
        return await _outcome(quiet)

    hammers, started = [asyncio.create_task(hammer()) for _ in range(20)], time.monotonic()
    outcomes = Counter(await asyncio.gather(*(call_in(1 + number / 5) for number in range(QUIET_CALLS))))
    for task in hammers:
        task.cancel()
    rate = (hammered["OK"] + outcomes["OK"]) / (time.monotonic() - started)
    row = ("5 a second", f"{outcomes['OK']} of {QUIET_CALLS}", f"{rate:.1f}")
    print_table([f"a quiet agent on a hammered {SHARED_LIMIT}", "served", "both agents, a second"], [row])
