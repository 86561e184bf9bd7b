"""The retry strategy, the retry budget and the breaker, on a clock that the test moves."""

import pytest

from agent_reach.catalog.model import Capability, Grant
from agent_reach.catalog.recovery import BreakerSpec
from agent_reach.catalog.results import ResponseSpec
from agent_reach.catalog.spec import parse
from agent_reach.common.failure import Cause, Effect, Failure
from agent_reach.core.resilience.breaker import EVERYONE, Breaker, shows_upstream_up
from agent_reach.core.resilience.retries import FLOOR, WINDOW, RetryBudget, Strategy, provably_refused
from agent_reach.replies.classifier import ResponseClassifier
from agent_reach.replies.reply import Reply


def classified(status, body=None, headers=None, **response):
    with pytest.raises(Failure) as raised:
        ResponseClassifier("api", parse(ResponseSpec, response)).result_of(Reply(body, status, headers or {}))
    return raised.value


def test_the_narrowest_grant_overrides_only_what_it_sets():
    capability = parse(Capability, {"kind": "query", "description": "", "retry": {"attempts": 5, "backoff": "1s"}})
    named = parse(Grant, {"capability": "a.b", "retry": {"attempts": 1}})
    pattern = parse(Grant, {"capability": "a.*", "retry": {"attempts": 9, "max_backoff": "2s"}})
    assert Strategy.of(capability, [named, pattern]) == Strategy(attempts=1, backoff=1, max_backoff=2)


@pytest.mark.parametrize(
    ("made", "retry_after", "least", "most"), [(1, 0, 0.1, 0.2), (2, 0, 0.2, 0.4), (9, 0, 2.5, 5), (1, 7, 7, 7.1)]
)
def test_waits_double_up_to_a_cap_with_jitter_and_honour_retry_after(made, retry_after, least, most):
    waits = {Strategy().wait(made, retry_after) for _ in range(100)}
    assert len(waits) > 90
    assert least <= min(waits) <= max(waits) <= most


def test_the_budget_is_a_floor_plus_a_share_of_recent_calls():
    budget = RetryBudget(0.3)
    for _ in range(1000):
        budget.earn(100)
    assert sum(budget.spend(100 + WINDOW) for _ in range(1000)) == 300 + FLOOR
    assert sum(budget.spend(200) for _ in range(1000)) == FLOOR


def fail(breaker, user, now, **options):
    """A call that the breaker lets through, and that fails. Returns whom the breaker opened for."""
    assert not breaker.refusing(user, now)
    trials = breaker.begin_trials(user)
    breaker.end_trials(trials, passed=False)
    return [outage.of for outage in breaker.failed(user, now, now, trials, **options)]


def test_the_breaker_opens_on_five_in_a_row_and_lets_one_trial_through():
    breaker = Breaker(BreakerSpec())
    assert [fail(breaker, "ada", now) for now in range(1, 6)] == [[]] * 4 + [["ada"]]
    breaker.answered(5.5)
    assert breaker.refusing("ada", 5.9)
    assert not breaker.refusing("ada", 6)
    trials = breaker.begin_trials("ada")
    assert breaker.refusing("ada", 6)
    breaker.end_trials(trials, passed=False)
    assert not breaker.refusing("ada", 6)
    breaker.end_trials(breaker.begin_trials("ada"), passed=True)
    assert not breaker.outages


def test_the_first_trial_is_after_a_second_and_the_wait_doubles_up_to_open_for():
    breaker, now, waits = Breaker(BreakerSpec(failures=1)), 1, []
    for _ in range(8):
        fail(breaker, "ada", now)
        waits.append(breaker.outages["ada"].until - now)
        now += waits[-1]
    assert waits == [1, 2, 4, 8, 16, 32, 60, 60]


@pytest.mark.parametrize("limited_for", [None, 0])
def test_one_end_users_failures_do_not_shut_others_out(limited_for):
    breaker = Breaker(BreakerSpec())
    for number in range(1, 20):
        fail(breaker, "ada", 100 * number, limited_for=limited_for)
    assert breaker.refusing("ada", 1900)
    assert not breaker.refusing("bob", 1900)


def test_rate_limits_open_it_only_for_those_who_met_them_and_for_as_long_as_the_upstream_asked():
    breaker = Breaker(BreakerSpec())
    opened = [scope for user in "abcdef" * 5 for scope in fail(breaker, user, 1, limited_for=30)]
    assert opened == list("abcdef")
    assert breaker.refusing("a", 2).until == 31


def test_five_end_users_open_it_for_everyone_and_cannot_keep_it_open_by_themselves():
    breaker = Breaker(BreakerSpec())
    assert [fail(breaker, user, 1) for user in "abcde"] == [[]] * 4 + [[EVERYONE]]
    assert breaker.refusing("z", 1.9)
    assert fail(breaker, "a", 2) == []
    assert fail(breaker, "f", 2) == [EVERYONE]
    assert breaker.refusing("z", 2).until == 4


def test_scattered_failures_that_end_together_are_not_a_run():
    breaker = Breaker(BreakerSpec())
    breaker.answered(started=10)
    assert not any(breaker.failed("ada", started, now=11) for started in range(1, 10))


def test_a_rule_gives_its_code_and_words_but_cannot_make_an_action_safe_to_repeat():
    rule = {"when": {"status": [409, 503]}, "treat_as": "transient", "code": "BUSY", "meaning": "It is locked"}
    locked, broken = classified(409, {"message": "held"}, errors=[rule]), classified(503, errors=[rule])
    assert (locked.code, locked.cause, locked.retryable) == ("BUSY", Cause.TRANSIENT, True)
    assert locked.message == 'It is locked. api answered 409: "held".'
    assert broken.effect is Effect.UNKNOWN
    assert [provably_refused(failure) for failure in (locked, broken, classified(429))] == [False, False, True]
    assert [shows_upstream_up(failure) for failure in (locked, broken, classified(404))] == [True, False, True]


def test_a_rule_can_read_the_body_of_a_business_failure():
    rules = [{"when": {"body.code": 42}, "treat_as": "recoverable"}]
    causes = [classified(200, {"code": code}, success_when={"body.code": 0}, errors=rules).cause for code in (42, 43)]
    assert causes == [Cause.CREDENTIAL, Cause.PERMANENT]


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("3", 3), ("0.5", 0.5), ("-1", 0), ("soon", 0), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("1 Oct 99999 7:28 GMT", 0)],
)
def test_retry_after_is_read_or_ignored(header, seconds):
    assert classified(429, headers={"retry-after": header}).retry_after == seconds
