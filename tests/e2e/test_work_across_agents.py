"""Where workflows, hand-offs, messages and the audit meet."""

import asyncio
import contextlib
import re
import time

import httpx
import pytest
import redis
from aiohttp import web

from agent_reach import AsyncClient, Provider, Task
from agent_reach.runtime.tokens import Role
from agent_reach.sdk.sync import wait_for
from tests.support.console import ConsoleStack
from tests.support.processes import PATIENCE, eventually
from tests.support.providers import reachable, served
from tests.support.redis_server import RedisServer

CATALOG = """
connectors:
  api: {http: {base_url: "URL"}}
capabilities:
  make: &action
    kind: action
    connector: api
    description: Make a thing.
    input: &named {type: object, properties: {name: {type: string}}}
    request: {method: POST, path: /make, json: {name: "{name}"}}
    output: {type: object, properties: {id: {type: string}, pin: {type: string, format: password}}}
    undo: {capability: unmake, params: {name: "{result.pin}"}}
  unmake: {<<: *action, request: {method: POST, path: /unmake, json: {name: "{name}"}}, undo: null, output: null}
  tell: {<<: *action, request: {method: POST, path: /tell, json: {name: "{name}"}}, undo: null, output: null}
  rush:
    kind: action
    connector: api
    description: Do it, or else hand it over.
    request: {method: POST, path: /busy}
    retry: {attempts: 1}
    result: {redact: {patterns: ["pin-[0-9]+"]}}
    fallback: [{capability: clerk.linger, params: {label: pin-24680}}]
  pass_on:
    kind: action
    description: Make a thing, and tell its PIN.
    steps:
      - {id: made, capability: make, params: {name: a}}
      - {id: told, capability: tell, params: {name: "PIN {steps.made.pin}"}}
  delegate:
    kind: action
    description: Make a thing, and hand the rest over.
    input: {type: object, properties: {to: {type: string}, label: {type: string}}}
    steps:
      - {id: made, capability: make, params: {name: a}}
      - id: rest
        capability: helper.relay
        params: {to: "{to}", label: "{label}", terms: {background: true}}
  risk:
    kind: action
    description: Make a thing, and hand over a task that will be lost.
    steps:
      - {id: made, capability: make, params: {name: a}}
      - {id: rest, capability: clerk.frail, params: {label: risked, terms: {background: true}}}
"""
AGENTS = """
agents:
  boss: {allow: [{capability: "*", actions: true}], writes_to: [helper]}
  helper: {provides: [helper.*], allow: [{capability: clerk.*, actions: true}]}
  clerk: {provides: [clerk.*]}
"""
PIN = "pin-97531"
begun, stopped = [], []


async def linger(label: str, task: Task) -> str:
    """Work until stopped."""
    begun.append(label)
    task.progress(label)
    try:
        await asyncio.Event().wait()
    finally:
        stopped.append(label)


def frail_clerk(stack):
    provider = Provider(stack.clerk)
    provider.task("clerk.frail")(linger)
    return provider


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with ConsoleStack(tmp_path_factory.mktemp("across"), redis=RedisServer) as stack:
        yield stack


@pytest.fixture(scope="module")
def boss(stack, upstream):
    upstream.on("/make", {"id": "thing", "pin": PIN})
    stack.apply(AGENTS, part="agents")
    started = [stack.start_sidecar(agent, wait=False) for agent in ("boss", "helper", "clerk")]
    client, stack.helper, _ = (stack.client(sidecar.wait_until_ready()) for sidecar in started)
    stack.clerk = started[2].address
    helper, clerk, its_client = Provider(started[1].address), Provider(stack.clerk), AsyncClient(started[1].address)

    @helper.task("helper.relay")
    async def relay(to: str, label: str):
        """Hand the work on."""
        return (await its_client.peers.hand_off(to, {"label": label})).unwrap()

    clerk.task("clerk.linger")(linger)
    clerk.task("clerk.echo", description="Answer at once.")(echo)
    with served(helper), served(clerk):
        with served(frail_clerk(stack)):
            stack.apply(CATALOG.replace("URL", upstream.url))
        reachable(client, "helper.relay")
        reachable(stack.helper, "clerk.echo")
        yield client
    wait_for(its_client.close())


def echo(label: str) -> str:
    return label


def test_a_task_with_a_handle_keeps_an_identical_one_from_running_until_it_ends(boss):
    def hand_off(**options):
        return boss.call("clerk.linger", {"label": "twin", "terms": {"background": True}}, **options)

    handles = [hand_off().data["job"]]
    refusal = hand_off(idempotency_key="another").error
    assert (refusal.code, refusal.retryable) == ("IN_PROGRESS", False) and handles[0] in refusal.suggestion
    handles.append(hand_off(repeat=True).data["job"])
    for handle in reversed(handles):
        assert hand_off().error.code == "IN_PROGRESS"
        boss.peers.cancel(handle)
        assert boss.peers.wait(handle).error.code == "CANCELLED"
    assert begun.count("twin") == 2
    assert boss.peers.cancel(hand_off(idempotency_key="another").data["job"]).ok


def test_a_lost_task_keeps_an_identical_one_from_running_until_its_notice_is_dismissed(stack, boss):
    def hand_off():
        return boss.peers.hand_off("clerk.frail", {"label": "lost"}, background=True)

    with served(frail_clerk(stack)):
        handle = hand_off().data["job"]
        eventually(lambda: "lost" in begun)
    assert boss.peers.wait(handle).error.code == "OUTCOME_UNKNOWN"
    with served(frail_clerk(stack)):
        assert hand_off().error.code == "OUTCOME_UNKNOWN"
        (notice,) = [notice for notice in stack.records("inbox") if notice["subject"] == handle]
        stack.reach("inbox", "--dismiss", notice["id"])
        assert hand_off().data["job"] != handle


def test_a_fallbacks_progress_is_no_way_round_redaction(boss, upstream):
    upstream.on("/busy", lambda request: web.Response(status=429))
    outcome = boss.call("rush", timeout=2)
    boss.peers.cancel(outcome.data["job"])
    assert "pin-24680" not in outcome.text


def test_cancelling_reaches_the_tasks_that_the_receiver_handed_on(boss):
    handle = boss.peers.hand_off("helper.relay", {"to": "clerk.linger", "label": "far"}, background=True).data["job"]
    eventually(lambda: "far" in begun)
    boss.peers.cancel(handle)
    eventually(lambda: "far" in stopped)


def test_a_step_whose_task_is_lost_is_unknown_and_flags_its_workflow(stack, boss):
    with served(frail_clerk(stack)):
        handle = boss.call("risk", timeout=1).data["job"]
        eventually(lambda: "risked" in begun)
    outcome = boss.call("reach.wait", {"job": handle}, timeout=PATIENCE)
    assert outcome.error.code == "OUTCOME_UNKNOWN"
    assert [[line["step"] for line in outcome.data[part]] for part in ("undone", "unknown")] == [["made"], ["rest"]]
    assert [each["state"] for each in stack.records("workflows")] == ["flagged"]


def test_one_tree_is_drawn_across_steps_hand_offs_and_undos(stack, boss):
    run = boss.run("tree")
    assert run.call("delegate", {"to": "clerk.echo", "label": "done"}).data["rest"] == "done"
    assert run.call("reach.rollback").data["undone"] == [{"capability": "make", "step": "made"}]
    stack.audit(7, run_id="tree")
    drawn = stack.reach("trace", "tree").stdout
    assert [line.partition(" {")[0] for line in drawn.splitlines() if "─" in line] == [
        "├─ delegate",
        "│  ├─ step made: make",
        "│  ├─ step rest: helper.relay",
        "│  │  └─ clerk.echo",
        "│  └─ reach.wait",
        "└─ reach.rollback",
        "   └─ undo make: unmake",
    ]
    with httpx.Client(base_url=stack.console, headers={"origin": stack.console}, timeout=PATIENCE) as web:
        web.post("/sign-in", data={"token": stack.token()})
        page = web.get("/run", params={"id": "tree"}).text
    rows = page.split('<tr id="call-')[1:]
    assert [row.count("<i class=") for row in rows] == [0, 1, 1, 2, 1, 0, 1]
    assert "by helper" in rows[3] and "Already running" not in page


def test_a_secret_in_a_steps_result_is_in_no_record(stack, boss):
    run = boss.run("hush")
    assert run.call("pass_on").data["made"]["pin"] == PIN
    run.call("reach.rollback")
    assert [r["capability"] for r in stack.audit(5, run_id="hush") if PIN in repr(r)] == []


def test_redis_holds_no_task_message_or_state_in_the_clear(stack, boss):
    run = boss.run("dump")
    handle = run.peers.hand_off("clerk.linger", {"label": "hush-1"}, goal="hush-2", background=True).data["job"]
    assert run.peers.hand_off("clerk.echo", {"label": "hush-3"}).ok
    run.state.put("plan", "hush-4", 0)
    asked = run.call("reach.send", {"kind": "request", "to": "helper", "payload": "hush-5"}, timeout=1)
    with contextlib.closing(stack.helper.subscribe("reach.messages", {"kind": "request"})) as events:
        stack.helper.peers.respond(next(events).data, "hush-6")
    assert run.peers.wait(asked.data["job"]).data["payload"] == "hush-6"
    with redis.Redis.from_url(stack.redis.url) as server:
        server.config_set("rdbcompression", "no")
        found = {key: re.findall(rb"hush-\d", server.dump(key) or b"") for key in server.scan_iter()}
    # Audit records, which are masked, pass through the claims on their way to the database.
    assert [key for key, hits in found.items() if hits and not key.startswith(b"reach:{actions}")] == []
    run.peers.cancel(handle)


def test_a_message_that_keeps_failing_waits_for_a_person_with_its_secrets_masked(stack, boss):
    boss.peers.notify("helper", {"note": "poison", "password": "hunter22"}, task="poison")
    for _ in range(5):
        with contextlib.closing(stack.helper.subscribe("reach.messages", {"task": "poison"})) as events:
            next(events).fail("It cannot be read.")
    (letter,) = eventually(lambda: stack.records("dead-letters"))
    assert (letter["agent"], letter["data"]["payload"]) == ("helper", {"note": "poison", "password": "[masked]"})


@pytest.mark.long
def test_a_provider_goes_on_across_its_tokens_expiry(stack, boss):
    sidecar = stack.start_sidecar("clerk", token=stack.token(Role.AGENT, "clerk", lifetime=6))
    expiry = time.time() + 6
    provider = Provider(sidecar.address)

    @provider.task("clerk.patient")
    async def patient() -> str:
        """Outlast a token."""
        await asyncio.sleep(expiry + 1.5 - time.time())
        return "done"

    with served(provider):
        reachable(boss, "clerk.patient")
        sidecar.token_file.write_text(stack.token(Role.AGENT, "clerk"))
        assert boss.peers.hand_off("clerk.patient").data == "done"
        assert boss.peers.hand_off("clerk.patient").data == "done"
