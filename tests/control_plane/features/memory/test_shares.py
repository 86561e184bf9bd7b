from hypothesis import given
from hypothesis import strategies as st

from control_plane.features.memory.alarms import alarms_of
from control_plane.features.memory.shares import USABLE, Account, Demand, Overdrafts, Pool, Shares

MB = 2**20
SIZE = 512 * MB
AGENTS = ("a", "b", "c", "d")
QUEUES = (Account("events", "pushes"), Account("events", "mail"), Account("messages", "to a"))
DEMAND = Demand(len(AGENTS), dict.fromkeys(QUEUES, 170 * MB))
A, B = Account("records", "a"), Account("records", "b")


def shares(held, uncharged=0, demand=DEMAND):
    return Shares(SIZE, sum(held.values()) + uncharged, held, demand)


@given(
    st.lists(st.sampled_from([*QUEUES, *(Account(k, a) for k in ("records", "outcomes", "results") for a in AGENTS)]))
)
def test_the_shares_fit_whoever_takes_all_that_they_can_in_whatever_order(takers):
    held = {}
    for taker in takers:
        held[taker] = max(held.get(taker, 0), shares(held).of(taker))
        for account in held:
            if account.kind != "records":
                held[account] = min(held[account], shares(held).of(account))

    assert sum(held.values()) <= SIZE * USABLE
    assert all(shares(held).of(Account("records", agent)) > 10 * MB for agent in AGENTS)


def test_one_owner_of_many_can_have_half_and_leaves_a_third_of_the_rest():
    first = Pool(1000 * MB, {}, 1000).share("first")
    assert round(first / MB) == 500
    assert round(Pool(1000 * MB, {"first": first}, 1000).share("second") / MB) == 167


def test_results_take_nothing_from_the_share_for_records_and_give_way_to_them():
    outcomes = Account("outcomes", "a")
    assert shares({outcomes: 80 * MB, Account("results", "b"): 30 * MB}).of(A) == shares({}).of(A)
    assert shares({B: 100 * MB}).of(outcomes) < shares({}).of(outcomes)


def test_other_data_shrinks_the_agents_shares_and_drops_no_events():
    crowded = shares({}, uncharged=400 * MB)
    assert 0 < crowded.of(A) < shares({}).of(A) / 5
    assert crowded.of(QUEUES[0]) == shares({}).of(QUEUES[0])


def test_an_overdraft_counts_from_where_the_agent_stood_when_its_share_fell():
    overdrafts = Overdrafts()
    overdrafts.update(shares({A: 100 * MB}, uncharged=400 * MB))
    whole = overdrafts.left("a")
    overdrafts.update(shares({A: 100 * MB + whole}, uncharged=400 * MB))

    assert whole > 10 * MB
    assert overdrafts.left("a") <= 0 < overdrafts.left("b")


def test_alarms_warn_before_anything_is_refused_and_name_who_holds_the_memory():
    def alarms(*arguments):
        return {alarm.subject: alarm for alarm in alarms_of(shares(*arguments))}

    share = shares({}).of(A)
    assert alarms({A: share // 2}) == {}
    assert not alarms({A: share * 9 // 10})["a"].is_failure
    assert alarms({A: share})["a"].is_failure
    assert "dropped, read or not" in alarms({QUEUES[0]: shares({}).of(QUEUES[0])})["pushes"].message
    nearly_full = alarms({B: 2 * MB}, 420 * MB)["Redis"].message
    assert "nearly full" in nearly_full
    assert "other data, 420.0 MiB; the records of b, 2.0 MiB" in nearly_full
