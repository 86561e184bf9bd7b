"""A mixed load under faults. A run that fails keeps its evidence and its logs under .reach/chaos/."""

import asyncio
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.chaos.fleet import run
from tests.chaos.promises import breaches
from tests.chaos.removals import REMOVALS
from tests.chaos.report import leaks, occasions, report

SEED = int(os.environ.get("SEED", "1"))
MINUTES = float(os.environ.get("MINUTES", "15"))


@contextmanager
def kept_if_it_fails():
    home = Path(".reach/chaos").resolve()
    home.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"seed-{SEED}-", dir=home))
    print(f"\nThe evidence goes to {folder}")
    yield folder
    shutil.rmtree(folder)


async def briefly(faults):
    await asyncio.sleep(2)
    await faults.inflict([("reset", "sidecar-0", 4), ("freeze", "sidecar-1", 4), ("skew", "replica-0", 4)])
    await faults.inflict([("kill", "sidecar-1", 0), ("kill", "replica-1", 0), ("full disk", "replica-0", 1)])
    await asyncio.sleep(3)


async def test_the_promises_hold_through_a_few_faults():
    with kept_if_it_fails() as folder:
        evidence = await run(folder, briefly, seed=SEED, sidecars=2)
        print(report(evidence))
        assert not breaches(evidence)
        assert evidence.answered("action") and evidence.answered("limited")


@pytest.mark.long
@pytest.mark.timeout(MINUTES * 60 + 600)
async def test_the_promises_hold_and_nothing_leaks_through_every_fault():
    with kept_if_it_fails() as folder:
        evidence = await run(folder, lambda faults: faults.at_random(MINUTES * 60), seed=SEED, sidecars=3)
        print(report(evidence))
        assert not breaches(evidence)
        assert not leaks(evidence)
        assert all(occasions(evidence).values())


@pytest.mark.long
@pytest.mark.timeout(300)
@pytest.mark.parametrize("protection", REMOVALS)
async def test_the_checker_notices_a_protection_that_is_removed(protection):
    async def one_outage(faults):
        await asyncio.sleep(12)
        await faults.inflict([("reset", "sidecar-0", 4)])
        for _ in range(6 if protection == "withdrawal" else 0):  # it matters only to a sidecar that reads a call late
            await faults.inflict([("freeze", "sidecar-1", 5)])
            await asyncio.sleep(3)

    with kept_if_it_fails() as folder:
        broken = breaches(await run(folder, one_outage, seed=SEED, sidecars=2, removed=protection))
        print(
            f"Without {protection}, breaches by promise: { {number: len(found) for number, found in broken.items()} }"
        )
        assert REMOVALS[protection][0] in broken
