"""Where features meet: no one of them is a way round another."""

import asyncio
from decimal import Decimal

import pytest
from aiohttp import web

from agent_reach import AsyncClient, Status
from agent_reach.core.results.tokens import estimate
from tests.support.processes import eventually

CATALOG = """
connectors:
  api: {http: {base_url: "URL"}, breaker: {failures: 1000}}
  far: {http: {base_url: "URL"}}
capabilities:
  person: &query {kind: query, connector: api, description: Read., request: {path: /person}}
  listed: {<<: *query, result: {fields: [email, salary]}}
  forbidden: {<<: *query}
  my.guarded: &guarded
    <<: *query
    request: {path: /down}
    retry: {attempts: 1}
    result: {fields: [id, email], redact: {fields: [email]}, next_steps: [Greet them.]}
    fallback: [{capability: person}]
  my.reshaped: {<<: *guarded, fallback: [{capability: listed}]}
  my.down: {<<: *guarded, fallback: []}
  my.judged: {<<: *query, result: {fields: [id]}, response: {success_when: {body.trouble: null}}}
  my.varied: {kind: query, connector: api, description: Read., variants: [{capability: forbidden}]}
  my.rows:
    <<: *query
    request: {path: /rows}
    result: {next_steps: [Read one ticket with tickets.get and its number., Or search again with fewer words.]}
  my.pages:
    <<: *query
    input: {type: object, properties: {page: {type: integer}}}
    request: {path: /pages, query: {page: "{page}"}}
    paging: {by: link, param: page}
  my.relayed: {kind: query, connector: api, description: Read., cache: {ttl: 1h}, variants: [{capability: my.far}]}
  my.far: {<<: *query, connector: far, request: {path: /far}}
  my.cached: {<<: *query, request: {path: /state}, cache: {ttl: 1h}}
  my.state: {<<: *query, request: {path: /state}}
  my.dear: {<<: *query, cost: 0.4}
  my.slow: &action {kind: action, connector: api, description: Do., request: {method: POST, path: /slow}}
  my.far_write: {<<: *action, connector: far, request: {method: POST, path: /write}}
  my.checked: {<<: *action, preconditions: [{capability: forbidden, require: {result.id: 1}}]}
  my.job:
    <<: *action
    request: {method: POST, path: /job}
    result: {on_demand: [log]}
    job: {poll: {capability: my.state, every: 50ms}, done_when: {result.state: done}}
  my.search:
    <<: *query
    job: {poll: {capability: my.state, every: 50ms}, done_when: {result.state: never}}
  my.sorted:
    kind: query
    connector: api
    description: Read.
    variants: [{capability: my.search}]
    job: {poll: {capability: person}, done_when: {result.id: 1}}
  my.credit: &credit
    <<: *action
    input: {type: object, properties: {ids: {type: array}, amount: {type: number}}}
    request: {method: POST, path: /credit, json: {ids: "{ids}", amount: "{amount}"}}
    batch: {param: ids, size: 1, pause: 1ms}
    quotas: {amount: 100/day}
    cost: 0.01
  my.paced: {<<: *credit, request: {method: POST, path: /paced}, batch: {param: ids, size: 1, pause: 1h}}
  my.lazy: {<<: *credit, request: {method: POST, path: /person}, quotas: {}, result: {on_demand: [salary]}}
agents:
  support:
    allow:
      - {capability: my.*, actions: true}
      - {capability: my.pages, params: {page: {maximum: 2}}}
      - {capability: person, direct: false}
      - {capability: listed, direct: false}
    run_budget: 1.00
"""


@pytest.fixture(scope="module")
def client(stack, upstream):
    upstream.on("/down", lambda request: web.Response(status=503))
    upstream.on("/person", {"id": 1, "email": "a@b.c", "salary": 99, "trouble": {"salary": 99, "message": "Locked"}})
    stack.apply(CATALOG.replace("URL", upstream.url))
    return stack.client("support")


def test_a_fallback_is_no_way_round_the_allowlist_or_redaction(client):
    assert client.call("my.guarded").data == {"id": 1, "email": "[redacted]"}
    assert client.call("my.reshaped").data == {"email": "[redacted]", "salary": 99}


def test_a_business_failure_quotes_its_message_and_no_other_field(client):
    text = client.call("my.judged").text
    assert "Locked" in text
    assert "salary" not in text


def test_no_refusal_names_a_capability_that_the_agent_is_not_granted(client):
    for outcome in (client.call("my.varied"), client.call("my.checked"), client.dry_run([("my.checked", {})])):
        assert "not granted" in outcome.text
        assert "forbidden" not in outcome.text


def test_a_failure_carries_the_next_steps_as_ones_for_a_success(client):
    outcome = client.call("my.down")
    assert list(outcome.next_steps) == ["Greet them."]
    assert outcome.text.endswith("Next, only after a success: Greet them.")


@pytest.mark.parametrize("tokens", [125, 150, 200])
def test_a_small_limit_is_kept(client, upstream, tokens):
    upstream.on("/rows", [{"id": number, "subject": "A printer is on fire"} for number in range(500)])
    rows = client.call("my.rows", max_tokens=tokens)
    wrong = client.call("my.rows", {f"wrong{number}": 1 for number in range(20)}, max_tokens=tokens)
    for outcome in (rows, wrong, client.fetch(rows.ref, offset=9, max_tokens=tokens)):
        assert estimate(outcome.text.encode()) <= tokens, outcome.text
    assert rows.data[0]["id"] == 0


def test_a_limit_below_the_least_counts_as_the_least(client, upstream):
    upstream.on("/rows", [{"id": number} for number in range(500)])
    least = client.call("my.rows", max_tokens=100)
    assert client.call("my.rows", max_tokens=1).data == least.data != []
    assert not least.next_steps


def test_a_grants_constraint_holds_for_a_link(client, upstream):
    def page(request):
        number = int(request.query["page"])
        return web.json_response([number], headers={"Link": f'</pages?page={number + 1}>; rel="next"'})

    upstream.on("/pages", page)
    outcome = client.call("my.pages", {"page": 1})
    assert (outcome.status, outcome.data) == (Status.DEGRADED, [1, 2])


def test_a_job_that_is_waited_for_drops_the_cache_and_keeps_its_own_gate(client, upstream):
    upstream.on("/state", {"state": "running"})
    handle = client.call("my.job", timeout=2).data
    eventually(lambda: "cached" in client.call("my.cached").summary)
    upstream.on("/state", {"state": "done", "log": "long"})
    done = client.call("reach.wait", handle)
    assert client.call("my.cached").data["state"] == "done"
    assert (done.data, client.fetch(done.ref, "log").data) == ({"state": "done"}, "long")


def test_a_variants_handle_is_not_taken_for_a_jobs_submission(client, upstream):
    upstream.on("/state", {"state": "running"})
    outcome = client.call("my.sorted", timeout=1)
    assert outcome.error.code == "IN_PROGRESS"
    assert client.call("reach.wait", outcome.data, timeout=0.5).data == outcome.data


def test_what_another_capability_served_is_not_cached_past_a_write_to_its_connector(client, upstream):
    upstream.on("/far", {"version": 1})
    eventually(lambda: client.call("my.relayed").ok and "cached" in client.call("my.cached").summary)
    assert client.call("my.relayed").data == {"version": 1}
    upstream.on("/far", {"version": 2})
    assert client.call("my.far_write").ok
    assert client.call("my.relayed").data == {"version": 2}


def test_a_batch_that_runs_out_of_time_says_so_and_how_to_go_on(client):
    outcome = client.call("my.paced", {"ids": [1, 2], "amount": 1})
    assert "No time was left" in outcome.data[1]["error"]
    assert "call again with only those" in outcome.summary


def test_a_field_on_demand_is_held_back_in_each_part_of_a_batch(client):
    outcome = client.call("my.lazy", {"ids": [1, 2]})
    assert ["salary" in part["result"] for part in outcome.data] == [False, False]
    assert client.fetch(outcome.ref, "[].result.salary").data == [99, 99]


def test_a_quota_counts_the_amount_that_each_part_sends(client, upstream):
    assert client.call("my.credit", {"ids": [1, 2], "amount": 40}).ok
    assert client.call("my.credit", {"ids": [3], "amount": 40}).error.code == "BUDGET_EXCEEDED"
    assert len(upstream.requests("/credit")) == 2
    eventually(lambda: not client.dry_run([("my.credit", {"ids": [3], "amount": 40})]).data["allowed"])
    assert client.dry_run([("my.credit", {"ids": [3, 4], "amount": 10})]).data["cost"] == Decimal("0.02")


def test_a_dry_run_holds_the_calls_against_what_is_left_of_a_budget(client):
    run = client.run("planning")

    def allowed():
        return [verdict["allowed"] for verdict in run.dry_run([("my.dear", {})] * 3).data["calls"]]

    assert allowed() == [True, True, False]
    assert run.call("my.dear").ok
    eventually(lambda: allowed() == [True, False, False])


async def test_an_action_that_its_caller_cancelled_is_not_repeated_by_a_retry(stack, client, upstream):
    released = upstream.hold("/slow")
    async with AsyncClient(stack.sidecars[0].address) as impatient:
        calling = asyncio.create_task(impatient.call("my.slow"))
        await asyncio.to_thread(eventually, lambda: upstream.requests("/slow"))
        calling.cancel()
        await asyncio.wait([calling])
        await impatient.call("my.state")  # by when the sidecar has heard
        released.set()
        await asyncio.to_thread(stack.audit, capability="my.slow")
        retry = await impatient.call("my.slow", idempotency_key="new", derived_key=True)
    assert (retry.status, len(upstream.requests("/slow"))) == (Status.DEGRADED, 1)
