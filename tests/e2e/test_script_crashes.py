"""No script's action happens twice, whatever is dropped or killed. `make scripts-chaos` runs it."""

import asyncio
import contextlib
import itertools
import os
import random
import secrets
import signal
from collections import Counter
from pathlib import Path

import pytest

from agent_reach import AsyncClient
from tests.support.careless import CarelessUpstream, careless_capabilities, new_traceparent
from tests.support.processes import eventually
from tests.support.stack import Stack

SEED = int(os.environ.get("SEED", "1"))
SCRIPTS, CALLERS, TRIES = 500, 12, 8
BETWEEN_KILLS = 25  # scripts, of a sidecar

# An effect is named script-role-detail. Each detail would differ in a second attempt that was not resumed.
SCRIPT = """
import random, time
read = await call("ticket")
await call(ACTION, {"n": f"ID-first-{read}"})
async def branch(role):
    detail = await call("ticket")
    await call(ACTION, {"n": f"ID-{role}-{detail}"})
await asyncio.gather(branch("left"), branch("right"))
for _ in range(2):  # a verify query could not tell the second of these from the first
    await call(ACTION, {"n": "ID-twice-0" if ACTION == "POST.blind" else f"ID-twice-{_}"})
for _ in range(3):
    try:
        await call(ACTION, {"n": f"ID-retried-{time.time()}"})
        break
    except Exception as error:
        failure = error
else:
    raise failure
await call(ACTION, {"n": f"ID-last-{random.random()}"})
"""
MEANT = {"first": 1, "left": 1, "right": 1, "twice": 2, "retried": 1, "last": 1}


def catalog(url):
    ticket = {"kind": "query", "connector": "api", "description": "Take a number.", "request": {"path": "/ticket"}}
    return {
        "connectors": {"api": {"http": {"base_url": url}, "breaker": {"failures": 10_000}}},
        "capabilities": careless_capabilities("api", after="1s") | {"ticket": ticket},
        "agents": {"worker": {"allow": [{"capability": "*", "actions": True}, {"capability": "reach.run"}]}},
    }


def workers_of(sidecar):
    with contextlib.suppress(OSError):
        return [
            int(pid)
            for task in Path(f"/proc/{sidecar.pid}/task").iterdir()
            for pid in (task / "children").read_text().split()
        ]
    return []


class Storm:
    def __init__(self, stack):
        self.sidecars, self.dice = stack.sidecars, random.Random(SEED)
        self.begun, self.succeeded, self.answers, self.kills = 0, set(), Counter(), Counter()
        self.listed = []  # for each failure, its trace and the effects that it lists

    async def run(self):
        async with AsyncClient(self.sidecars[0].address) as one, AsyncClient(self.sidecars[1].address) as two:
            killer = asyncio.create_task(self._kill())
            await asyncio.gather(*(self._caller([one, two]) for _ in range(CALLERS)))
            await killer

    async def _kill(self):
        while self.begun < SCRIPTS:
            await asyncio.sleep(self.dice.uniform(0, 0.5))
            sidecar = self.dice.choice(self.sidecars)
            if self.begun > BETWEEN_KILLS * (self.kills["sidecar"] + 1):
                self.kills["sidecar"] += 1
                sidecar.kill()
                await asyncio.to_thread(sidecar.start)
            elif workers := workers_of(sidecar):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self.dice.choice(workers), signal.SIGKILL)
                    self.kills["worker"] += 1

    async def _caller(self, clients):
        while self.begun < SCRIPTS:
            n, self.begun = self.begun, self.begun + 1
            await self._insist(clients, n)

    async def _insist(self, clients, n):
        """Sends the same script until it sees a success, whatever it is told."""
        dice = random.Random(f"{SEED} caller {n}")
        action = dice.choice(["POST.blind", *["POST.verified"] * 3])
        code = SCRIPT.replace("ACTION", repr(action)).replace("ID", str(n))
        style, run_id, tries = dice.choice(["same key", "derived key", "no key"]), dice.choice(["", f"run-{n}"]), 0
        while tries < TRIES:
            outcome = await dice.choice(clients).call(
                "reach.run",
                {"code": code},
                timeout=3,
                run_id=run_id,
                traceparent=(traceparent := new_traceparent()),
                idempotency_key={"same key": f"key-{n}", "no key": ""}.get(style, secrets.token_hex(8)),
                derived_key=style == "derived key",
                full=True,
            )
            self.answers[outcome.status.name if outcome.ok else outcome.error.code] += 1
            if outcome.ok:
                return self.succeeded.add(str(n))
            if outcome.trace_id:  # the sidecar answered, and not the SDK for it
                actions = (outcome.data or {}).get("actions", [])
                self.listed.append((traceparent.split("-")[1], {each.get("params", {}).get("n") for each in actions}))
            tries += outcome.error.code != "UNAVAILABLE"
            await asyncio.sleep(0.2)
        return None


@pytest.mark.long
@pytest.mark.timeout(900)
async def test_no_effect_of_a_script_is_doubled_unlisted_or_unrecorded(tmp_path, upstream):
    careless, tickets = CarelessUpstream(upstream, SEED), itertools.count()
    upstream.on("/ticket", lambda request: next(tickets))
    with Stack(tmp_path) as stack:
        stack.apply(catalog(upstream.url))
        for sidecar in [stack.start_sidecar("worker", "--script-workers", "8", wait=False) for _ in range(2)]:
            sidecar.wait_until_ready()
        storm = Storm(stack)
        await storm.run()

        def unrecorded():
            records = stack.audit(capability="POST.*")
            recorded = {
                (each["trace_id"], each["params"].get("n"))
                for each in records
                if each["code"] in ("", "OUTCOME_UNKNOWN")
            }
            return {(effect.trace, effect.thing) for effect in list(careless.effects)} - recorded

        counts = Counter(tuple(effect.thing.split("-")[:2]) for effect in careless.effects)
        doubled = [name for name, count in counts.items() if count > MEANT[name[1]]]
        missing = [(n, role) for n in storm.succeeded for role, meant in MEANT.items() if counts[n, role] < meant]
        listed = dict(storm.listed)
        unlisted = [each for each in careless.effects if each.thing not in listed.get(each.trace, [each.thing])]
        print(f"\nSeed {SEED}: {SCRIPTS} scripts, {len(careless.effects)} effects, kills: {dict(storm.kills)}")
        print(f"Doubled: {len(doubled)}. Left out of a failure's list: {len(unlisted)}.")
        print(f"Successes: {len(storm.succeeded)}, with an effect missing: {len(missing)}.")
        print(f"Answers: {dict(storm.answers)}\nFaults: {dict(careless.faults)}")
        assert not (doubled or missing or unlisted)
        eventually(lambda: not unrecorded(), "an audit record of every effect")
        assert len(storm.succeeded) > SCRIPTS / 3, "refusing everything would pass the checks above"
