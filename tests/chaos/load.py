"""The mixed load. Errands start at a steady pace whatever becomes of earlier ones, so no fault thins them out."""

import asyncio
import itertools
import random
import time
from contextlib import suppress
from decimal import Decimal
from functools import partial

from agent_reach import Status
from agent_reach.cli.check.faults import AWKWARD
from agent_reach.common import exact_json
from tests.chaos.evidence import Told
from tests.chaos.world import PASSWORD
from tests.support.careless import METHODS, TIMEOUT, insist, new_traceparent

PACE = 25  # errands a second
MIX = {
    "action": 16,
    "workflow": 4,
    "impatient": 6,
    "limited": 16,
    "paid": 12,
    "cached": 14,
    "write": 3,
    "free": 8,
    "pausable": 4,
    "denied": 6,
    "text": 7,
    "exact": 3,
    "leaky": 3,
    "rows": 2,
    "hanging": 2,
}
USERS, ERRANDS_A_SHIFT = 5, 400  # new end users keep coming, so that budgets keep running out
DENIED = [
    ("forbidden", {}),
    ("forbidder", {}),  # there is none
    ("team.erase", {}),
    ("constrained", {}),
    ("constrained", {"project": "theirs"}),
    ("constrained", {"project": "ours", "undeclared": 1}),
]


class Load:
    def __init__(self, clients, seed):
        self.calls = []
        self.clients, self.seed = clients, seed

    async def run(self, is_over):
        async with asyncio.TaskGroup() as errands:
            for n in itertools.takewhile(lambda _: not is_over(), itertools.count()):
                errands.create_task(Errand(self, n).run())
                await asyncio.sleep(1 / PACE)


class Errand:
    """Has one method for each purpose in MIX."""

    def __init__(self, load, n):
        self._load, self._n, self._dice = load, n, random.Random(f"{load.seed} errand {n}")
        self._user = f"user-{n // ERRANDS_A_SHIFT}-{n % USERS}"
        [self._purpose] = self._dice.choices(list(MIX), list(MIX.values()))

    async def run(self):
        await getattr(self, self._purpose)()

    async def action(self):
        await self._insist(f"{self._dice.choice(METHODS)}.{self._dice.choice(['blind', 'verified'])}")

    async def workflow(self):
        await self._insist("flow")

    async def impatient(self):
        """Cancels an action that has no key, and makes it again at once, on whichever sidecar."""
        capability = self._dice.choice(["POST.blind", "POST.verified", "flow"])
        for patience in (self._dice.choice([0.002, 0.01, 0.05]), 0.3, 0.5, 1, TIMEOUT * 2):
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    if (await self._call(capability, {"n": str(self._n)}, timeout=None, run_id=f"errand-{self._n}")).ok:
                        return

    async def limited(self):
        await self._call("limited")

    async def paid(self):
        await self._call("paid", run_id=f"run-{self._n // 70}")

    async def cached(self):
        await self._call("stock.get")

    async def write(self):
        await self._call("stock.add", {"n": self._n})

    async def free(self):
        await self._call("free")

    async def pausable(self):
        await self._call("pausable")

    async def denied(self):
        await self._call(*self._dice.choice(DENIED))

    async def text(self):
        place = self._dice.choice(["path", "query", "json", "form", "xml", "header", "sql"])
        await self._call(f"text.{place}", {"text": "".join(self._dice.sample(AWKWARD, 2))})

    async def exact(self):
        digits = self._dice.getrandbits(90)
        await self._call("exact", {"number": self._dice.choice([digits, Decimal(f"0.{digits}1")])})

    async def leaky(self):
        await self._call("leaky", {"how": self._dice.choice([200, 307, 400, 500]), "password": PASSWORD})

    async def rows(self):
        if ref := (await self._call("rows", max_tokens=300)).ref:
            await self._call("reach.fetch", {"ref": ref}, full=True)
            self._user = "stranger"
            await self._call("reach.fetch", {"ref": ref}, full=True)

    async def hanging(self):
        await self._call("hanging", timeout=None)  # so that it is the sidecar that must answer, and not the SDK

    async def _insist(self, capability):
        shared_by_end_users = f"key-{self._n // USERS}"
        params = {"n": str(self._n)}
        await insist(self._dice, shared_by_end_users, partial(self._call, capability, params))

    async def _call(self, capability, params=None, timeout=TIMEOUT, **options):
        sidecar, client = self._dice.choice(list(self._load.clients.items()))
        traceparent, began = new_traceparent(), time.time()
        outcome = await client.call(
            capability, params, context={"user": self._user}, timeout=timeout, traceparent=traceparent, **options
        )
        error = outcome.error
        told = Told(
            self._purpose,
            capability,
            exact_json.dumps(params or {}),
            self._user,
            options.get("run_id", ""),
            sidecar,
            traceparent.split("-")[1],
            began,
            time.time(),
            error.code if error else "",
            bool(error and error.retryable),
            outcome.status is Status.DEGRADED,
            outcome.truncated,
            " ".join([outcome.summary, error.suggestion if error else "", *(a.result for a in outcome.attempts)]),
            outcome.data_json or "null",
            "" if options.get("derived_key") else options.get("idempotency_key", ""),
            outcome.replayed,
        )
        self._load.calls.append(told)
        return outcome
