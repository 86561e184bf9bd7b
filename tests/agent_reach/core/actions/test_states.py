"""The tables of an action's states, and of what a call does about an identical one."""

import itertools
from typing import get_args

import pytest

from agent_reach.common.failure import Effect
from agent_reach.core.actions.duplicates import Phase, Relation, Step, next_step, relation_of
from agent_reach.core.actions.states import MOVES, Action, IllegalMoveError, Move, State


def after(*events):
    action = Action()
    for event in events:
        action.move(event)
    return action


def test_every_state_is_in_the_table_and_can_be_reached():
    assert set(MOVES) == set(State) == {state for moves in MOVES.values() for state in moves.values()}


@pytest.mark.parametrize("requests", [1, 2, 3, 4])
def test_nothing_happened_only_if_every_request_was_turned_away(requests):
    for effects in itertools.product(Effect, repeat=requests):
        action = Action()
        for effect in effects:
            action.move(Move.SEND)
            assert action.may_have_happened
            action.move(effect)
        assert action.may_have_happened == any(effect is not Effect.NONE for effect in effects)


def test_a_refused_retry_does_not_clear_the_doubt_about_the_attempt_before_it():
    assert after(Move.SEND, Effect.UNKNOWN, Move.SEND, Effect.NONE).state is State.UNKNOWN


@pytest.mark.parametrize("end", [Move.WITHDRAW, Move.REPLAY])
def test_an_action_that_is_withdrawn_or_replayed_cannot_be_sent(end):
    action = after(end)
    state = action.state
    with pytest.raises(IllegalMoveError):
        action.move(Move.SEND)
    assert action.state is state


@pytest.mark.parametrize("state", [State.IN_FLIGHT, State.UNKNOWN, State.APPLIED])
@pytest.mark.parametrize("move", [Move.WITHDRAW, Move.REPLAY])
def test_an_action_that_may_have_happened_is_neither_withdrawn_nor_replayed(state, move):
    with pytest.raises(IllegalMoveError):
        Action(state).move(move)


@pytest.mark.parametrize(
    ("same_run", "chosen_key", "relation"),
    [(True, False, Relation.RETRY), (True, True, Relation.SEPARATE), (False, False, Relation.SEPARATE)],
)
def test_only_a_call_of_the_same_run_with_no_key_of_its_own_is_a_retry(same_run, chosen_key, relation):
    assert relation_of(same_key=False, same_run=same_run, chosen_key=chosen_key) is relation


@pytest.mark.parametrize(("phase", "can_wait"), list(itertools.product(get_args(Phase), [True, False])))
def test_a_separate_action_is_never_given_another_calls_success(phase, can_wait):
    assert next_step(Relation.SEPARATE, phase, can_wait=can_wait) is not Step.REPLAY


@pytest.mark.parametrize("relation", Relation)
def test_no_call_gets_past_an_unknown_action(relation):
    assert next_step(relation, "unknown", can_wait=True) is Step.UNKNOWN
