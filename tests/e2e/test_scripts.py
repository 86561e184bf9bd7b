"""`reach.run`: what a script can do, what stops it, and what sending it again does."""

import asyncio
import itertools
import re
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx
import pytest
from aiohttp import web

from agent_reach.adapters.toolbox import Toolbox
from agent_reach.v1 import approvals_pb2, registry_pb2
from agent_reach.v1.approvals_pb2_grpc import ApprovalsStub
from agent_reach.v1.registry_pb2_grpc import PausesStub
from tests.support.console import ConsoleStack
from tests.support.processes import PATIENCE, eventually

CATALOG = """
connectors:
  api: {http: {base_url: "%(url)s"}}
capabilities:
  get: &get
    kind: query
    connector: api
    description: Read something.
    input: {type: object, properties: {what: {type: string}, page: {type: integer}}}
    request: {path: "/{what}", query: {page: "{page}"}}
    result: {redact: {fields: [email]}}
  hidden: *get
  report: {<<: *get, approval: true}
  post: &post
    kind: action
    connector: api
    description: Change something.
    input: {type: object, properties: {what: {type: string}, n: {}, password: {type: string}}}
    request: {method: POST, path: "/{what}", json: {n: "{n}", password: "{password}"}}
  download: {kind: query, connector: api, description: Read a file., request: {path: /picture, reply: binary}}
  upload:
    <<: *post
    input: {type: object, properties: {what: {type: string}, file: {type: string, contentEncoding: base64}}}
    request: {method: PUT, path: "/{what}", binary: "{file}"}
  undoable: {<<: *post, undo: {capability: post, params: {what: "{what}", n: undone}}}
  both:
    kind: action
    description: Change two things.
    input: {type: object, properties: {what: {type: string}}}
    steps:
      - {id: one, capability: undoable, params: {what: "{what}", n: 1}}
      - {id: two, capability: undoable, needs: [one], params: {what: "{what}", n: 2}}
  merge: {<<: *post, approval: true}
agents:
  writer:
    allow:
      - capability: reach.run
      - capability: get
      - capability: report
      - capability: post
      - capability: merge
      - capability: both
      - {capability: undoable, direct: false}
      - capability: download
      - capability: upload
      - {capability: hidden, direct: false}
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with ConsoleStack(tmp_path_factory.mktemp("stack")) as stack:
        yield stack


@pytest.fixture(scope="module")
def sidecar(stack, upstream):
    def issues(request):
        page = int(request.query.get("page", 1))
        items = [{"id": n, "label": "ab"[n % 2], "email": "a@example.com"} for n in range(page * 3 - 3, page * 3)]
        link = {"link": f'<{upstream.url}/issues?page={page + 1}>; rel="next"'} if page < 3 else {}
        return web.json_response(items, headers=link)

    counter = itertools.count(1)
    upstream.on("/issues", issues)
    upstream.on("/counter", lambda request: {"n": next(counter)})
    upstream.on("/prices", lambda request: web.json_response(text="[0.1, 0.2, 12345678901234567890123]"))
    upstream.on("/lost", lambda request: request.transport.abort())
    stack.apply(CATALOG % {"url": upstream.url})
    return stack.start_sidecar("writer", "--script-memory-mb", "32")


@pytest.fixture(scope="module")
def client(stack, sidecar):
    return stack.client(sidecar)


@pytest.fixture
def place():
    return f"p{uuid.uuid4().hex}"


@pytest.fixture
def run(client, place):
    """Runs a script in which HERE is a path of this test's own."""
    return lambda code, **options: client.call("reach.run", {"code": code.replace("HERE", place)}, **options)


@pytest.fixture
def sent(upstream, place):
    return lambda prefix="": [seen.json.get("n") for seen in upstream.requests(f"/{prefix}{place}")]


def approve(stack, outcome):
    assert outcome.error.code == "APPROVAL_REQUIRED", outcome.text
    stack.rpc(ApprovalsStub, "Decide", approvals_pb2.Decision(id=outcome.data["approval_id"], approve=True))


READS_THEN_ACTS = """
import random, time
n = (await call("get", {"what": "counter"}))["n"]
await call("post", {"what": "HERE", "n": [n, random.random(), time.time()]})
"""


def test_a_script_reads_every_page_and_shows_only_its_last_expression(run):
    outcome = run('items = await pages("get", {"what": "issues"})\nCounter(i["label"] for i in items), items[8]')
    assert outcome.data == [{"a": 5, "b": 4}, {"id": 8, "label": "a", "email": "[redacted]"}]
    assert not outcome.summary


def test_a_script_that_counts_one_page_is_told_that_there_are_more(run):
    outcome = run('len(await call("get", {"what": "issues"}))')
    assert (outcome.data, outcome.summary) == (3, "get: One page of several: use pages().")


def test_a_large_result_is_kept_for_the_next_script(run):
    ref = run("list(range(5000))").ref
    outcome = run(f'sum(await fetch("{ref}"))')
    assert (outcome.data, outcome.summary) == (sum(range(5000)), "")


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ('p = await call("get", what="prices")\n[p[0] + p[1], p[2]]', [Decimal("0.3"), 12345678901234567890123]),
        ('import json\njson.dumps((await call("get", what="prices"))[:2])', "[0.1, 0.2]"),
        ('"json.dumps(x) 0.0", json.dumps(1), 10.0', ["json.dumps(x) 0.0", "1", 10]),
        (
            'total = 0.0\nfor p in await call("get", what="prices"): total += p * isinstance(p, float)\ntotal',
            Decimal("0.3"),
        ),
        ("next((n for n in [1, 2] if n > 1), None), next(iter([]), 0)", [2, 0]),
        ('sorted(re.findall(r"\\d+", "3 12"), key=lambda s: -int(s))', ["12", "3"]),
        ('import datetime\n{datetime.date(2024, 1, 2): {2, 1}, (1, "a"): 0.5}', {"2024-01-02": [1, 2], '[1,"a"]': 0.5}),
        ('  print(f"{1234.5:,.2f}")\n  print("b")', "1,234.50\nb"),
        ("async def main():\n    await asyncio.sleep(0.01)\n    return 1\nasyncio.run(main())", 1),
        ('f = call\nlen(await f("get", {"what": "prices"}))', 3),
        ('[str(r)[:11] for r in await asyncio.gather(call("x"), return_exceptions=True)]', ["NOT_ALLOWED"]),
    ],
)
def test_what_models_commonly_write_works(run, code, result):
    outcome = run(code)
    assert outcome.data == result, outcome.text


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ('Counter()\nx = {"a": 1}\nx.a', ["Line 3: AttributeError", 'item["name"]']),
        ("x = (1,\ny = ", ["Line 2: SyntaxError"]),
        ('call("get")["a"]', ["Line 1", "Put await"]),
        ('[call("get")]', ["not awaited"]),
        ("g = (n for n in [1, 2])\nnext(g), next(g)", ["Line 2", "iter()"]),
        ('call("post", {"what": "HERE"})\n1', ["Line 1: The script ended before its call of post"]),
        ('await call(["get"])', ["Line 1", "Write await call("]),
        ('1\nawait call("postt")', ["NOT_ALLOWED: Line 2", "post"]),
        ('await call("hidden")', ['NOT_ALLOWED: Line 1: This agent has no capability named "hidden"']),
        ('await call("reach.run", {"code": "1"})', ["cannot run a script"]),
        ('await pages("post", {"what": "HERE"})', ["only a query has pages"]),
        ('open("notes.txt").read()', ["PermissionError", "no files, network or environment"]),
        ("import socket", ["no files, network or environment"]),
        ("import os\nos.environ", ["Line 2", "no files, network or environment"]),
        ('x = []\nwhile True: x.append("a" * 10**6)', ["Line 2: MemoryError", "less at a time"]),
        ("x = ['a' * 10**5]\nfor _ in range(50): x = [x, x]\nx", ["TOO_LARGE"]),
        ('[call("get") for _ in range(1001)]', ["at most 1,000 calls"]),
    ],
)
def test_an_error_gives_the_line_and_a_fix(run, sent, code, said):
    outcome = run(code)
    assert not outcome.ok and all(part in outcome.text for part in said), outcome.text
    assert not sent()


def test_an_endless_loop_is_stopped_while_other_calls_go_on(run, client, sent):
    with ThreadPoolExecutor() as pool:
        looping = pool.submit(run, 'await call("post", {"what": "HERE"})\nwhile True: pass', timeout=1.5)
        eventually(sent, "the action")
        assert client.call("get", {"what": "prices"}).ok and run("1 + 1").data == 2
    assert looping.result().error.code == "DEADLINE_EXCEEDED"
    assert [action["effect"] for action in looping.result().data["actions"]] == ["applied"]


def test_a_failed_script_lists_its_actions_and_repeats_none_though_its_reads_have_changed(run, sent):
    first, again = (run(f"{READS_THEN_ACTS}1 / 0") for _ in range(2))
    assert first.error.code == "SCRIPT_ERROR" and "Line 5" in first.summary and "1 action took effect" in first.summary
    assert [(each["capability"], each["effect"], each["line"]) for each in first.data["actions"]] == [
        ("post", "applied", 4)
    ]
    assert "1 earlier, and not sent again" in again.summary
    assert len(sent()) == 1


def test_a_resumed_script_that_cannot_reach_an_actions_claim_does_not_forget_the_action(stack, run, sent):
    def switch(method, code):
        stack.rpc(PausesStub, method, registry_pb2.Stop(scope="capability", name="post"))
        eventually(lambda: run('await call("post", {"what": []})').error.code == code, "the sidecar to follow")

    code = f"{READS_THEN_ACTS}1 / 0"
    run(code)
    switch("Pause", "NOT_ALLOWED")
    refused = run(code)
    switch("Resume", "INVALID_PARAMS")
    assert [each["effect"] for each in refused.data["actions"]] == ["unknown"]
    assert "1 earlier" in run(code).summary and len(sent()) == 1


def test_an_attempt_with_no_effect_does_not_hide_what_another_did_meanwhile(run, sent, upstream, place):
    arrivals, released = itertools.count(), threading.Event()

    async def first_is_slow(request):
        is_first = not next(arrivals)
        while is_first and not released.is_set():
            await asyncio.sleep(0.01)
        return 0 if is_first else 1

    upstream.on(f"/slow{place}", first_is_slow)
    code = f'1 / await call("get", {{"what": "slowHERE"}}){READS_THEN_ACTS}1 / 0'
    with ThreadPoolExecutor() as pool:
        first = pool.submit(run, code)
        eventually(lambda: upstream.requests(f"/slow{place}"), "the first attempt")
        run(code)
        released.set()
    assert first.result().data is None
    assert "1 earlier" in run(code).summary and len(sent()) == 1


def test_the_failure_that_stopped_a_script_is_tried_again_beside_its_gathered_actions(run, sent, upstream, place):
    statuses = iter([400, 200])
    upstream.on(f"/shaky{place}", lambda request: web.json_response({}, status=next(statuses)))
    code = 'await asyncio.gather(call("get", what="shakyHERE"), *[call("post", what="HERE", n=n) for n in range(7)])'
    assert run(code).error.code == "UPSTREAM_ERROR"
    assert run(code).ok and sorted(sent()) == list(range(7))


def test_a_workflow_in_a_script_runs_once_and_can_be_rolled_back(client, run, sent, place):
    code = 'await call("both", what="HERE")\n1 / 0'
    assert [len(run(code, run_id=place).data["actions"]) for _ in range(2)] == [1, 1]
    assert client.call("reach.rollback", run_id=place).ok
    assert sent() == [1, 2, "undone", "undone"]


def test_a_corrected_script_gets_the_outcome_of_what_the_failed_one_did(run, sent):
    assert not run('done = await call("post", {"what": "HERE"})\ndone["pth"]', run_id="r").ok
    corrected = run('done = await call("post", {"what": "HERE"})\ndone["path"]', run_id="r")
    assert corrected.ok and corrected.replayed and len(sent()) == 1


@pytest.mark.parametrize(
    "code",
    [
        'for n in [1, 1, 2]: await call("post", {"what": "HERE", "n": n})',
        'await asyncio.gather(*[call("post", {"what": "HERE", "n": n}) for n in [1, 1, 2]])',
    ],
)
def test_identical_actions_of_one_script_each_run_once(run, sent, code):
    assert [run(code, idempotency_key=code[:3]).replayed for _ in range(2)] == [False, True]
    assert sorted(sent()) == [1, 1, 2]


def test_a_script_whose_success_was_heard_runs_again_unless_it_has_the_same_key(run, sent, place):
    assert [run(READS_THEN_ACTS).summary for _ in range(2)] == ["1 action took effect."] * 2
    first, again = (run(f"{READS_THEN_ACTS}n", idempotency_key=place) for _ in range(2))
    assert again.replayed and again.data == first.data and len(sent()) == 3
    assert run(f"{READS_THEN_ACTS}0", idempotency_key=place).error.code == "KEY_REUSED"


def test_a_models_tool_call_that_is_sent_twice_runs_once(client, sent, place):
    tools, arguments = Toolbox(client), {"code": READS_THEN_ACTS.replace("HERE", place)}
    for call_id in ("a", "b", "a"):
        assert not tools.call("reach_run", arguments, call_id, {"run_id": place}).failed
    assert len(sent()) == 2


def test_an_unknown_action_is_reported_and_never_tried_again_though_the_script_catches_it(run, sent):
    code = (
        'for _ in range(3):\n  try:\n    await call("post", {"what": "lostHERE"})\n  except Exception as e: said = e\n'
    )
    caught = run(f"{code}said")
    assert caught.status.name == "DEGRADED" and "Unknown: post (line 3)" in caught.summary
    failed = run(f"{code}1 / 0")
    assert failed.error.code == "OUTCOME_UNKNOWN" and [each["effect"] for each in failed.data["actions"]] == ["unknown"]
    assert len(sent("lost")) == 1


def test_a_script_that_meets_approvals_is_resumed(stack, run, sent):
    code = f"""{READS_THEN_ACTS}
await call("report", {{"what": "prices"}})
try:
    await call("merge", {{"what": "HERE", "n": n}})
except Exception:
    pass
n"""
    approve(stack, run(code))
    approve(stack, held := run(code))
    assert "send exactly the same script again" in held.text and len(held.data["actions"]) == 1
    done = run(code)
    assert done.ok and "Resumed" in done.summary
    assert [sent()[0][0], *sent()[1:]] == [done.data] * 2


def test_a_script_whose_readings_are_lost_is_stopped_before_a_different_action(stack, run, sent):
    code = f"{READS_THEN_ACTS}1 / 0"
    run(code)
    stack.redis.client().delete("reach:{results:writer}:expiries")
    stopped = run(code)
    assert stopped.error.code == "DUPLICATE_ACTION" and stopped.data["actions"][0]["capability"] == "post"
    assert run(code).error.code == "DUPLICATE_ACTION" and len(sent()) == 1


def test_a_secret_that_a_script_passes_on_is_masked_and_hides_nothing_else(stack, upstream, run):
    upstream.on("/keys", [{"token": f"secret-{n:04}"} for n in range(500)])
    outcome = run(
        'key = (await call("get", what="keys"))[400]["token"]\nawait call("post", what="HERE", n=[key, "ok"])'
    )
    records = stack.audit(3, trace_id=outcome.trace_id)
    assert "secret-0400" not in str(records)
    assert [each["params"]["n"][1] for each in records if each["capability"] == "post"] == ["ok"]


def test_a_secret_in_a_script_that_makes_no_call_is_masked_by_its_name(stack, run):
    (record,) = stack.audit(trace_id=run('call("post", {"password": "hunter2222", "n": "seen"}').trace_id)
    assert "hunter2222" not in str(record) and "seen" in record["params"]["code"]


def test_a_scripts_ref_closes_with_what_the_script_read(stack, client, run):
    ref = run('await call("get", what="prices")\nlist(range(5000))').ref
    ref, stop = run(f'await fetch("{ref}")').ref, registry_pb2.Stop(scope="capability", name="get")
    stack.rpc(PausesStub, "Pause", stop)
    eventually(lambda: not client.fetch(ref).ok, "the ref to close")
    stack.rpc(PausesStub, "Resume", stop)
    eventually(lambda: client.fetch(ref).ok, "the ref to open")


def test_a_script_moves_a_file_that_the_model_never_reads(upstream, client, run, place):
    content = bytes(range(256)) * 2**11
    upstream.on("/picture", lambda request: web.Response(body=content, content_type="application/octet-stream"))
    upstream.on(f"/{place}", {})
    ref = client.call("download").data["ref"]
    for file in ('await call("download")', f'await fetch("{ref}")'):
        assert run(f'await call("upload", {{"what": "HERE", "file": {file}}})').ok
    assert [seen.body for seen in upstream.requests(f"/{place}")] == [content] * 2


def test_the_trace_shows_the_code_with_its_calls_beneath_it_and_no_secret(stack, run):
    outcome = run('await call("get", what="prices")\nawait call("post", {"what": "HERE", "password": "hunter2222"})\n1')
    records = stack.audit(3, trace_id=outcome.trace_id)
    assert "hunter2222" not in str(records)

    drawn = stack.reach("trace", outcome.trace_id).stdout
    with httpx.Client(base_url=stack.console, headers={"origin": stack.console}, timeout=PATIENCE) as web:
        web.post("/sign-in", data={"token": stack.token()})
        page = web.get("/run", params={"id": outcome.trace_id}).text
    assert re.search(r"reach\.run .*\n.*1  await call.*\n.*2  await.*\n.*\n.*─ line 1: get .*\n.*─ line 2: post", drawn)
    assert re.search(r"<pre>1  await call.*</pre>.*From line 1 of.*From line 2 of", page, re.DOTALL)
