"""What is done to a fleet. Each fault is a context manager, and touches only the run's own processes and relays."""

import asyncio
import itertools
import random
import resource
import signal
import sys
import time
from contextlib import asynccontextmanager

from tests.chaos.evidence import Fault
from tests.chaos.promises import RECOVERY
from tests.chaos.relay import CUTS

SKEWS = (-7200, -90, -3, 3, 90, 7200)
FILLS = (0.85, 0.95, 1.2)  # of Redis's memory: nearly full, past where work is refused, and past its own limit
BALLAST = 64 * 2**20
NEVER_KILLED = ("sidecar-0", "replica-0")  # so that a leak has the whole run in which to show


class Faults:
    def __init__(self, fleet, seed):
        self.done = []
        self._fleet, self._dice = fleet, random.Random(f"{seed} faults")
        self._fills = itertools.cycle(sorted(FILLS, reverse=True))

    def every_kind(self):
        """Each pair of a kind and a victim, but for the pause."""
        processes, relays = self._fleet.processes, self._fleet.relays
        return [
            *(("kill", name) for name in processes if name not in NEVER_KILLED),
            *((kind, name) for name in processes for kind in ("freeze", "full disk")),
            *[("full memory", "redis")] * len(FILLS),
            *(("skew", name) for name in processes if name != "redis"),
            *(("flood", name) for name in processes if name.startswith("sidecar")),
            *((cut, name) for name in relays for cut in CUTS),
        ]

    async def at_random(self, seconds):
        """Deals from a shuffled deck, so that none is left out, and often two at once."""
        end, deck = time.monotonic() + seconds, []
        await self.inflict([("flood", NEVER_KILLED[0], 0)])  # so that the memory which a flood takes is no later growth
        while time.monotonic() < end:
            if not deck:
                await asyncio.sleep(RECOVERY)  # so that every sidecar is in touch, and can hear of the pause
                await self.inflict([("pause", "pausable", 10)])
                deck = self._dice.sample(self.every_kind(), len(self.every_kind()))
            hand = [deck.pop()]
            if deck and deck[-1][1] != hand[0][1] and self._dice.random() < 0.4:
                hand.append(deck.pop())
            await self.inflict([(*fault, self._dice.choice([0.5, 2, 4, 4, 7])) for fault in hand])
            await asyncio.sleep(self._dice.uniform(0.5, 6))

    async def inflict(self, faults):
        """Takes the kind, the victim and the seconds of each fault. They begin together."""
        await asyncio.gather(*(self._inflict(*fault) for fault in faults))

    async def _inflict(self, kind, victim, seconds):
        asked = time.time()
        async with self._cut(victim, kind) if kind in CUTS else getattr(self, "_" + kind.replace(" ", "_"))(victim):
            began = time.time()
            await asyncio.sleep(seconds)
            lifted = time.time()
        self.done.append(Fault(kind, victim, asked, began, lifted, time.time()))

    @asynccontextmanager
    async def _kill(self, name):
        process = self._fleet.processes[name]
        process.kill()
        yield
        await asyncio.to_thread(process.start)

    @asynccontextmanager
    async def _freeze(self, name):
        self._fleet.processes[name].signal(signal.SIGSTOP)
        yield
        self._fleet.processes[name].signal(signal.SIGCONT)

    @asynccontextmanager
    async def _full_disk(self, name):
        """No file of that process can be written. A sidecar also loses its control plane, or it would not try to."""
        process = self._fleet.processes[name]
        before = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
        if name.startswith("sidecar"):
            async with self._cut(name, "reset"):
                yield
        else:
            yield
        if name == "redis":  # which exits, sooner than acknowledge a write that it could not keep
            process.kill()
            await asyncio.to_thread(process.start)
        else:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, before)

    @asynccontextmanager
    async def _full_memory(self, name, fill=None):
        """Another program's data takes up Redis's memory."""
        with self._fleet.processes[name].client() as redis:
            redis.setrange("ballast", BALLAST, "x")
            redis.config_set("maxmemory", int(redis.info("memory")["used_memory"] / (fill or next(self._fills))))
            yield
            redis.config_set("maxmemory", 0)
            redis.delete("ballast")

    @asynccontextmanager
    async def _flood(self, name):
        address = self._fleet.processes[name].address
        flooding = await asyncio.create_subprocess_exec(sys.executable, "-m", "tests.chaos.flood", address)
        yield
        assert await flooding.wait() == 0

    @asynccontextmanager
    async def _skew(self, name):
        self._fleet.set_clock(name, self._dice.choice(SKEWS))
        yield
        self._fleet.set_clock(name, self._dice.choice([0, 0, 45, -45]))

    @asynccontextmanager
    async def _cut(self, name, how):
        self._fleet.relays[name].set(how)
        yield
        self._fleet.relays[name].set(None)

    @asynccontextmanager
    async def _pause(self, capability):
        async with self._full_memory("redis", max(FILLS)):  # when an operator needs it most
            await asyncio.to_thread(self._fleet.operate, "pause", "--capability", capability)
        yield
        await asyncio.to_thread(self._fleet.operate, "resume", "--capability", capability)
