import pytest

from agent_reach.core.limits.account import MAX_LIFE, Account, Accounts, life_of
from agent_reach.core.limits.rules import Limit, Need

RATE = Limit("rate", "k", "", 10, window=6)


def test_a_lease_is_timed_from_its_request_and_never_spent_past_its_size():
    account = Account("k")
    account.open("a", 2, asked_at=100, life=life_of(RATE))
    assert not account.covers(1, now=100.1)
    assert account.covers(2, now=100.05)
    account.spend(1)
    assert not account.covers(2, now=100.05)


def test_demand_doubles_while_leases_run_out_and_falls_to_what_was_used():
    account = Account("k")
    for size, closed_at, demand in [(4, 0.5, 8), (100, 2.0, 4)]:
        account.open("a", size, asked_at=0, life=1)
        account.spend(4)
        account.close(closed_at)
        assert account.demand == demand


def test_a_refusal_is_remembered_briefly_and_only_for_the_same_limit_and_amount():
    account = Account("k")
    account.refuse(RATE, 2, now=0, wait=5)
    assert account.known_wait(RATE, 2, now=0) == 5
    assert account.known_wait(RATE, 1, now=0) is None
    assert account.known_wait(Limit("rate", "k", "", 20, window=6), 2, now=0) is None
    assert account.known_wait(RATE, 2, now=0.1) is None


def in_run(number):
    return [Need(RATE, "k", 1), Need(Limit("total", "run", "", 100), f"run:{number}", 7)]


def serve(accounts, waiting, now, lag):
    """One round that grants what is asked. Returns the calls that it did not serve."""
    for ask in accounts.plan(waiting, now):
        accounts.open(ask.needs, "id", [ask.calls * need.amount for need in ask.needs], now, ask.life)
    accounts.round_took(lag)
    return [needs for needs in waiting if accounts.take(needs, now + lag) is None]


def test_one_round_asks_once_for_a_shared_limit_and_for_every_runs_own():
    asks = Accounts().plan([in_run(number) for number in range(3)], now=0)
    assert [(ask.caller, ask.needs[0].key, ask.calls) for ask in asks] == [
        (0, "k", 3),
        (0, "run:0", 1),
        (1, "run:1", 1),
        (2, "run:2", 1),
    ]


@pytest.mark.parametrize("lag", [0.001, 0.3, 0.95, 4])
def test_a_crowd_is_served_within_three_rounds_however_slow_they_are(lag):
    accounts, waiting = Accounts(), [in_run(number) for number in range(50)]
    for number in range(3):
        waiting = serve(accounts, waiting, number * lag, lag)
    assert not waiting


def test_one_stall_does_not_lengthen_leases_past_the_usual_most():
    accounts = Accounts()
    accounts.round_took(7)
    assert [ask.life for ask in accounts.plan([in_run(0)], now=7)] == [MAX_LIFE]


def test_what_was_leased_for_refused_calls_is_given_back_at_once():
    accounts, (shared, own) = Accounts(), in_run(0)
    accounts.open([shared], "id", [10], asked_at=0, life=1)
    accounts.refuse(own, now=0, wait=0)
    assert accounts.refusal([shared, own], now=0).limit is own.limit
    accounts.give_back([shared, own], now=0)
    assert [(key, lease.used) for key, lease in accounts.ended] == [("k", 0)]
