"""Retries, breakers and fallbacks, through real processes."""

import asyncio
import itertools
from decimal import Decimal

import pytest
from aiohttp import web

from agent_reach import Status
from tests.support.processes import eventually, free_port

CATALOG = """
connectors:
  api: {http: {base_url: "%(url)s"}, retry_budget: 10, breaker: {failures: 1000}}
  fragile: {http: {base_url: "%(url)s"}, breaker: {open_for: 2s}}
  usual: {http: {base_url: "%(url)s"}}
  thrifty: {http: {base_url: "%(url)s"}, retry_budget: 0, breaker: {failures: 1000}}
  closed: {http: {base_url: "http://127.0.0.1:%(closed_port)s"}, retry_budget: 10, breaker: {failures: 1000}}
capabilities:
  get: &get
    kind: query
    connector: api
    description: Read a path.
    input: {type: object, properties: {name: {type: string}}}
    request: {path: "/{name}"}
    retry: {backoff: 5ms}
  get.priced: {<<: *get, cost: 0.01, rate_limit: 5/min}
  get.once: *get
  get.impatient: {<<: *get, retry: {backoff: 5ms, attempt_timeout: 1s}}
  get.fragile: {<<: *get, connector: fragile, retry: {attempts: 1}}
  get.usual: {<<: *get, connector: usual, retry: {attempts: 1}}
  get.thrifty: {<<: *get, connector: thrifty}
  get.mapped:
    <<: *get
    response:
      errors:
        - {when: {status: 404}, code: NO_TICKET, meaning: No such ticket., suggestion: Search for it.}
        - {when: {status: 503, body.reason: retired}, treat_as: permanent}
  get.chained:
    <<: *get
    fallback:
      - {capability: forbidden}
      - {capability: spare, params: {name: "spare-{name}"}}
      - {last_good: 1h}
  get.remembered: {<<: *get, fallback: [{last_good: 1h}]}
  get.forgetful: {<<: *get, fallback: [{last_good: 1ms}]}
  spare: *get
  forbidden: *get
  post: &post {<<: *get, kind: action, request: {method: POST, path: "/{name}"}}
  post.eager:
    <<: *post
    retry: {attempts: 5, backoff: 5ms, attempt_timeout: 1ms}
    response: {errors: [{when: {status: [409, 500]}, treat_as: transient}]}
  post.idempotent: {<<: *post, idempotent: true}
  post.scarce: {<<: *post, idempotent: true, rate_limit: 1/min}
  post.keyed: {<<: *post, idempotency_header: Idempotency-Key}
  post.closed: {<<: *post, connector: closed}
  post.chained: {<<: *post, fallback: [{capability: post, params: {name: "spare-{name}"}}, {capability: post}]}
agents:
  support:
    allow:
      - {capability: get*}
      - {capability: post*, actions: true}
      - {capability: get.once, retry: {attempts: 1}}
      - {capability: spare, direct: false}
"""


@pytest.fixture(scope="module")
def client(stack, upstream):
    stack.apply(CATALOG % {"url": upstream.url, "closed_port": free_port()})
    return stack.client("support")


@pytest.fixture
def script(upstream):
    """Answers a path with each of the answers in turn, and then the last for ever. Returns a call's parameters."""

    def play(name, *answers, headers=None, body=None):
        remaining = itertools.chain(answers, itertools.repeat(answers[-1]))

        async def answer(request):
            status = next(remaining)
            if isinstance(status, int):
                return web.json_response(body or {"from": name}, status=status, headers=headers)
            if status == "drop":
                request.transport.abort()
            while request.transport:  # "hang", until the sidecar gives up
                await asyncio.sleep(0.02)
            return {}

        upstream.on(f"/{name}", answer)
        return {"name": name}

    return play


def test_a_query_is_tried_three_times_and_gives_one_outcome(client, script):
    recovered = client.call("get", script("flaky", "drop", 503, 200))
    assert (recovered.status, [a.result == "ok" for a in recovered.attempts]) == (Status.OK, [False, False, True])
    failed = client.call("get", script("dead", 503))
    assert (failed.error.code, failed.error.retryable, len(failed.attempts)) == ("UPSTREAM_ERROR", True, 3)
    assert "tried 3 times" in failed.summary


def test_a_permanent_error_is_not_retried_and_a_grant_can_turn_retries_off(client, script):
    assert len(client.call("get", script("absent", 404)).attempts) == 1
    assert len(client.call("get.once", script("once", 503)).attempts) == 1


def test_every_attempt_is_charged_and_a_refused_retry_keeps_the_upstreams_error(client, script):
    params = script("priced", 503)
    first, second = client.call("get.priced", params), client.call("get.priced", params)
    assert (first.cost, second.cost) == (Decimal("0.03"), Decimal("0.02"))
    assert second.error.code == "UPSTREAM_ERROR"
    assert "rate limit" in second.summary


def test_retry_after_is_waited_for_or_passed_on(client, script, upstream):
    assert client.call("get", script("soon", 429, 200, headers={"Retry-After": "1"})).ok
    first, second = upstream.requests("/soon")
    assert second.time - first.time >= 1
    later = client.call("get", script("later", 429, headers={"Retry-After": "120"}))
    assert (len(later.attempts), later.error.retry_after) == (1, 120)


def test_an_attempt_that_hangs_is_given_up_and_made_again(client, script):
    assert client.call("get.impatient", script("hangs", "hang", 200)).status is Status.OK


def test_the_budget_stops_a_retry_storm(client, script):
    params = script("storm", 503)
    assert sum(len(client.call("get.thrifty", params).attempts) - 1 for _ in range(30)) in range(10, 31)


def test_a_capability_names_and_reclassifies_its_errors(client, script):
    error = client.call("get.mapped", script("unknown", 404)).error
    assert (error.code, error.suggestion, error.message[:15]) == ("NO_TICKET", "Search for it.", "No such ticket.")
    retired = client.call("get.mapped", script("retired", 503, body={"reason": "retired"}))
    assert (len(retired.attempts), retired.error.retryable) == (1, False)


@pytest.mark.parametrize(("answer", "code"), [(500, "OUTCOME_UNKNOWN"), ("drop", "OUTCOME_UNKNOWN"), (409, None)])
def test_no_setting_makes_an_action_go_twice(client, script, upstream, answer, code):
    outcome = client.call("post.eager", script(f"eager-{answer}", answer, 200))
    assert outcome.error.code == (code or "UPSTREAM_ERROR")
    assert len(upstream.requests(f"/eager-{answer}")) == 1


def test_an_action_that_provably_took_no_effect_is_sent_again(client, script):
    assert len(client.call("post", script("throttled", 429, 200)).attempts) == 2
    unreachable = client.call("post.closed", {"name": "x"})
    assert (len(unreachable.attempts), unreachable.error.retryable) == (3, True)
    assert "Nothing was changed" in unreachable.summary


def test_an_idempotent_action_is_sent_again_under_the_same_key(client, script, upstream):
    assert client.call("post.keyed", script("keyed", "drop", 500, 200), idempotency_key="k1").ok
    assert len({seen.headers["idempotency-key"] for seen in upstream.requests("/keyed")}) == 1


def test_a_doubtful_attempt_leaves_the_action_unknown_whatever_follows(client, script):
    assert client.call("post.idempotent", script("then-404", "drop", 404)).error.code == "OUTCOME_UNKNOWN"
    assert client.call("post.scarce", script("then-limited", 500)).error.code == "OUTCOME_UNKNOWN"


def test_the_breaker_ignores_callers_mistakes_opens_on_five_failures_and_closes_after_a_trial(client, script, upstream):
    for params, timeout in [(script("bad-input", 400), 15), ({"name": 7}, 15), (script("slow", "hang"), 0.05)]:
        assert all(client.call("get.fragile", params, timeout=timeout).error.code != "UNAVAILABLE" for _ in range(6))
    params = script("outage", *[503] * 6, 200)
    errors = [client.call("get.fragile", params).error for _ in range(6)]
    assert [error.code for error in errors] == ["UPSTREAM_ERROR"] * 5 + ["UNAVAILABLE"]
    assert errors[-1].retryable
    assert client.call("get", {"name": "other-connector"}).ok
    eventually(lambda: client.call("get.fragile", params).ok, "the breaker to close")
    fifth, failed_trial, good_trial = upstream.requests("/outage")[4:]
    assert failed_trial.time - fifth.time > 0.9
    assert good_trial.time - failed_trial.time > 1.9


def test_by_default_a_short_outage_is_followed_by_a_trial_within_a_second(client, script):
    params = script("blip", *[503] * 5, 200)
    assert not any(client.call("get.usual", params).ok for _ in range(5))
    outcome = client.call("get.usual", params)
    assert outcome.ok or outcome.error.retry_after <= 1
    eventually(lambda: outcome.ok or client.call("get.usual", params).ok, "the breaker to close")


@pytest.mark.parametrize("status", [429, 500])
def test_one_end_users_failures_leave_the_connector_open_to_others(client, script, status):
    params, context = script(f"own-{status}", status, headers={"Retry-After": "30"}), {"user": f"met-{status}"}
    errors = [client.call("get.usual", params, context=context).error for _ in range(6)]
    assert client.call("get.usual", {"name": "fine"}, context={"user": "bob"}).ok
    assert status == 500 or "usual is down for this end user" in errors[-1].message


def test_a_fallback_runs_under_its_own_grant_and_says_so(client, script, upstream):
    outcome = client.call("get.chained", script("primary", 503))
    assert (outcome.status, outcome.data["path"]) == (Status.DEGRADED, "/spare-primary")
    assert "fallback spare" in outcome.summary
    assert "forbidden" not in outcome.summary
    assert [attempt.capability for attempt in outcome.attempts] == ["get.chained"] * 3 + ["spare"]
    assert client.call("spare", {"name": "x"}).error.code == "NOT_ALLOWED"
    assert client.call("get.chained", script("missing", 404)).error.code == "UPSTREAM_ERROR"
    assert not upstream.requests("/spare-missing")


def test_an_upstream_that_hangs_leaves_time_for_the_fallback(client, script):
    assert client.call("get.chained", script("stuck", "hang"), timeout=3).status is Status.DEGRADED


def test_the_last_good_result_is_its_own_users_and_has_an_age_limit(client, script):
    ann = client.run("", context={"user": "ann"})
    params = script("kept", 200, 503)
    assert ann.call("get.remembered", params).status is Status.OK
    stale = ann.call("get.remembered", params)
    assert (stale.status, stale.data) == (Status.DEGRADED, {"from": "kept"})
    assert "last good result" in stale.summary
    assert not client.call("get.remembered", params, context={"user": "bob"}).ok
    assert not ann.call("get.remembered", params, user_token="another").ok
    params = script("aged", 200, 503)
    assert [client.call("get.forgetful", params).ok for _ in range(2)] == [True, False]


def test_a_last_good_result_is_forgotten_once_the_upstream_refuses_it(client, script):
    params = script("revoked", 200, 403, 503)
    assert [client.call("get.remembered", params).ok for _ in range(3)] == [True, False, False]


def test_an_action_falls_back_only_while_nothing_can_have_happened(client, script, upstream):
    assert client.call("post.chained", script("refused", 429)).status is Status.DEGRADED
    assert client.call("post.chained", script("doubtful", 500)).error.code == "OUTCOME_UNKNOWN"
    assert not upstream.requests("/spare-doubtful")
    script("spare-twice", "hang")
    assert client.call("post.chained", script("twice", 429), timeout=2).error.code == "OUTCOME_UNKNOWN"
    assert len(upstream.requests("/twice")) == 3
