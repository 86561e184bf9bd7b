"""What counts as a loop, on a clock that the test moves."""

import pytest

from agent_reach.core.limits.loops import MAX_RUNS, PAUSE, History, Seen


def history_of(calls, *, acted=False):
    """Each word is a call: its first letter is the question, and the rest the answer."""
    history = History()
    for word in calls.split():
        history.add("run", Seen(ord(word[0]), hash(word[1:]), 0, acted))
    return history


@pytest.mark.parametrize(
    ("calls", "is_loop"),
    [
        ("a a", False),
        ("a a a", True),
        ("a b a b a b", True),
        ("a a a b c d e f g", True),
        ("a a a b c d e f g h", False),
        ("a1 a2 a2", False),
        ("a1 a2 a2 a2", True),
    ],
)
def test_a_loop_is_a_fourth_call_among_ten_with_an_unchanged_answer(calls, is_loop):
    assert bool(history_of(calls).wait("run", ord("a"), 1)) is is_loop


def test_a_loop_ends_with_time_and_an_action_excuses_all_but_repeated_actions():
    assert not history_of("a a a").wait("run", ord("a"), PAUSE)
    for acted in (False, True):
        history = history_of("a a a", acted=acted)
        history.changed("run")
        assert bool(history.wait("run", ord("a"), 1)) is acted


def test_idle_runs_are_forgotten():
    history = history_of("a a a")
    for n in range(MAX_RUNS):
        history.add(str(n), Seen(1, 1, 0, False))
    assert not history.wait("run", ord("a"), 1)
