"""The keys and fingerprints that make two calls the same action."""

import pytest

from agent_reach.common import exact_json
from agent_reach.common.failure import Failure
from agent_reach.common.params.reading import fingerprint
from agent_reach.core.actions.duplicates import Keys


def print_of(numeral):
    return fingerprint("refund", exact_json.loads(f'{{"amount": [{numeral}]}}'), {})


@pytest.mark.parametrize("spellings", [("10", "10.0", "1e1"), ("0.5", "0.50", "5e-1"), ("0", "-0.0")])
def test_a_number_is_the_same_however_it_is_spelled(spellings):
    assert len(set(map(print_of, spellings))) == 1


def test_numbers_that_differ_far_behind_the_point_are_different_actions():
    assert len(set(map(print_of, ["0." + "1" * 40, "0." + "1" * 41, "1", '"1"', "true"]))) == 5


def test_a_template_key_is_told_apart_by_its_values_capability_and_context():
    keys = [
        Keys("refund", "{a}-{b}").of({"a": "1-2", "b": "3"}, {}, ""),
        Keys("refund", "{a}-{b}").of({"a": "1", "b": "2-3"}, {}, ""),
        Keys("cancel", "{a}-{b}").of({"a": "1", "b": "2-3"}, {}, ""),
        Keys("cancel", "{a}-{b}").of({"a": "1", "b": "2-3"}, {"user": "u"}, ""),
    ]
    assert len({key.digest for key in keys}) == 4


def test_a_template_key_without_its_value_is_refused():
    with pytest.raises(Failure, match="order: a value is required"):
        Keys("refund", "refund-{order}").of({}, {}, "the caller's")
