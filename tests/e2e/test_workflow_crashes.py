"""Wherever a sidecar is killed, a workflow ends and repeats no effect. `make workflows-chaos` runs the long form."""

import asyncio
import os
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import pytest
from aiohttp import web

from agent_reach import AsyncClient
from agent_reach.v1 import workflows_pb2 as pb
from agent_reach.v1.workflows_pb2_grpc import WorkflowsStub
from control_plane.features.inbox.inbox import MAX_OPEN_FOR_AGENT, MORE
from tests.support.processes import PATIENCE, eventually
from tests.support.stack import Stack

SEED = int(os.environ.get("SEED", "1"))
STEPS, UNDOS = ["a", "b", "c"], ["undo-b", "undo-a"]
HALTING_SIDECAR = Path(__file__).parents[1] / "support/halting_sidecar.py"


def catalog(url):
    """Two workflows of three steps. In one, each action can be verified."""
    names = {"type": "object", "properties": {"name": {}, "part": {}}}
    shared = {"connector": "api", "description": "Do.", "input": names, "timeout": "5s"}
    params = {"name": "{name}", "part": "{part}"}
    capabilities = {"count": {**shared, "kind": "query", "request": {"path": "/count/{name}/{part}"}}}
    verify = {"capability": "count", "params": params, "applied_when": {"result": 1}, "extract": "params"}
    for flow, options in {"blind": {}, "verified": {"verify": verify}}.items():
        action = {**shared, **options, "kind": "action", "request": {"method": "POST", "path": "/do/{name}/{part}"}}
        undo = {"capability": f"{flow}.undo", "params": {"name": "{name}", "part": "undo-{result.part}"}}
        steps = [{"id": part, "capability": f"{flow}.do", "params": params | {"part": part}} for part in STEPS]
        capabilities[f"{flow}.do"], capabilities[f"{flow}.undo"] = action | {"undo": undo}, action
        capabilities[flow] = {"kind": "action", "description": "Do all.", "input": names, "steps": steps}
    return {
        "connectors": {"api": {"http": {"base_url": url}, "breaker": {"failures": 10_000}}},
        "capabilities": capabilities,
        "agents": {"worker": {"allow": [{"capability": "*", "actions": True}]}},
    }


@dataclass
class Case:
    refused: bool  # its last step is
    flow: str = "blind"
    halt: str = ""  # at this boundary
    hang: str = ""  # or in this step or undo,
    lands: bool = True  # which may have taken effect
    pace: float = 0.0  # or wherever it happens to be

    @property
    def expected(self):
        """None if that depends on timing."""
        if self.pace:
            return None
        if self.hang and not (self.lands and self.flow == "verified"):
            return "flagged"
        return "rolled back" if self.refused else "finished"


def every_point():
    for refused, writes in ((False, len(STEPS) + 1), (True, len(STEPS + UNDOS) + 1)):
        yield from (Case(refused, halt=str(point)) for point in range(2 * writes + 1))
    for part in STEPS + UNDOS:
        for flow in ("blind", "verified"):
            yield from (Case(part in UNDOS, flow, hang=part, lands=lands) for lands in (True, False))


class CarelessUpstream:
    """Carries out every request that reaches it, whatever its key."""

    def __init__(self, upstream):
        self.cases, self.effects, self.hanging = {}, defaultdict(list), set()
        upstream.on("/do/", self._do)
        upstream.on("/count/", lambda request: self.effects[request.path.split("/")[2]].count(request.url.name))

    async def _do(self, request):
        name, part = request.path.split("/")[2:]
        case = self.cases[name]
        if part == "c" and case.refused:
            return web.Response(status=400)
        if part != case.hang or case.lands:
            self.effects[name].append(part)
        if part == case.hang:
            self.hanging.add(name)
            while request.transport:
                await asyncio.sleep(0.05)
        await asyncio.sleep(case.pace)
        return {"part": part}


def call(client, name, case):
    context = {"halt": case.halt}
    return client.call(case.flow, {"name": name}, idempotency_key=name, run_id=name, context=context, timeout=PATIENCE)


async def kill_in_the_middle(victim, careless, number, dice):
    placed = {f"{number}-{n}": case for n, case in enumerate(every_point())}
    flows = ["blind", "verified"]
    loose = {
        f"{number}-loose-{n}": Case(dice.random() < 0.5, dice.choice(flows), pace=dice.uniform(0.001, 0.1))
        for n in range(15)
    }
    careless.cases |= placed | loose

    def all_in_place():
        log = victim.log
        return all(name in careless.hanging or f"Halted {name}." in log for name in placed)

    async with AsyncClient(victim.address) as client:
        calls = [asyncio.create_task(call(client, *each)) for each in placed.items()]
        await asyncio.to_thread(eventually, all_in_place)
        calls += [asyncio.create_task(call(client, *each)) for each in loose.items()]
        await asyncio.sleep(dice.uniform(0.1, 0.5))
        victim.kill()
        for each in calls:
            each.cancel()
        await asyncio.wait(calls)


def end_of(outcome, effects):
    """How a workflow ended, once its outcome has been held against what the upstream did."""
    assert len(effects) == len(set(effects)), "an effect was repeated"
    if outcome.ok:
        assert (effects, list(outcome.data)) == (STEPS, STEPS)
        return "finished"
    said = {key: {line["step"] for line in outcome.data[key]} for key in ("undone", "not_undone", "unknown")}
    standing = {part for part in STEPS if part in effects and f"undo-{part}" not in effects}
    assert all(f"undo-{part}" in effects for part in said["undone"])
    assert said["not_undone"] <= standing <= said["not_undone"] | said["unknown"]
    return "flagged" if said["not_undone"] or said["unknown"] else "rolled back"


@pytest.mark.parametrize("rounds", [1, pytest.param(12, marks=[pytest.mark.long, pytest.mark.timeout(900)])])
async def test_every_workflow_ends_and_no_effect_is_repeated(tmp_path, upstream, rounds):
    careless, dice, kills = CarelessUpstream(upstream), random.Random(SEED), Counter()
    with Stack(tmp_path, redis_options=["--appendonly", "yes", "--appendfsync", "always"]) as stack:
        stack.apply(catalog(upstream.url))
        survivor, victim = (stack.start_sidecar("worker", wait=False) for _ in range(2))
        victim.kill()
        victim.command[1:3] = [str(HALTING_SIDECAR)]
        others = {"second sidecar": survivor, "control plane": stack.control_plane, "Redis": stack.redis}

        def listed():
            return stack.rpc(WorkflowsStub, "List", pb.ListWorkflowsRequest()).workflows

        for number in range(rounds):
            victim.start()
            await kill_in_the_middle(victim, careless, number, dice)
            kills["sidecar"] += 1
            if number:  # something else dies while the workflows are being taken over
                await asyncio.sleep(dice.uniform(3.5, 5.5))
                name = list(others)[number % len(others)]
                others[name].kill()
                others[name].start()
                kills[name] += 1
                await asyncio.sleep(1)
            eventually(lambda: all(each.state == "flagged" for each in listed()), "every workflow to end")

        async with AsyncClient(survivor.wait_until_ready().address) as client:
            outcomes = {name: await call(client, name, case) for name, case in careless.cases.items()}
        ends = {name: end_of(outcome, careless.effects[name]) for name, outcome in outcomes.items()}
        print(f"\nSeed {SEED}: {len(ends)} workflows, kills {dict(kills)}, {dict(Counter(ends.values()))}")
        print(f"Effects: {sum(map(len, careless.effects.values()))}, each once.")

        flagged = {each.run_id: each.id for each in listed()}
        notices = stack.notices(kind="workflow_flagged")
        assert flagged.keys() == {name for name, end in ends.items() if end == "flagged"}
        subjects = {notice.subject for notice in notices}
        assert subjects - {MORE} <= set(flagged.values())
        assert len(subjects - {MORE}) == min(len(flagged), MAX_OPEN_FOR_AGENT)
        assert (MORE in subjects) == (len(flagged) > MAX_OPEN_FOR_AGENT)
        # Flagging everything would pass the checks above. In the first round only the one sidecar dies.
        expected = {name: case.expected for name, case in careless.cases.items() if name[:2] == "0-" and case.expected}
        assert {name: ends[name] for name in expected} == expected
