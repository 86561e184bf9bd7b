import json

from control_plane.features.audit.patterns import Seen, failing_parameters, repeated_queries, sequences

PLAIN = Seen(0, "support", "run", "get", "query", 0, "", 1, 5, "{}", "", "")


def test_only_queries_known_to_be_identical_count_as_repeated():
    others = [{"kind": "action"}, {"attempts": 0}, {"params": '{"token":"[masked]"}'}, {"code": "UPSTREAM_ERROR"}]
    calls = [PLAIN] * 3 + [PLAIN._replace(context='{"user":"b"}')] + [PLAIN._replace(**each) for each in others] * 2
    assert [(each.calls, each.wasted_micros) for each in repeated_queries(calls)] == [(3, 10)]


def test_each_failing_parameter_of_a_message_is_counted():
    said = 'idd: not a parameter. Did you mean id? items[{}].sku: expected a string, got "a: b".'
    calls = [PLAIN._replace(details=json.dumps({"message": said.format(n)})) for n in range(2)]
    assert [(each.parameter, each.calls) for each in failing_parameters(calls)] == [("idd", 2), ("items[].sku", 2)]


def test_sequences_are_found_within_runs_and_only_the_longest_is_a_workflow():
    calls = [PLAIN._replace(run_id=str(run), capability=name) for name in "abbcd" for run in range(3)]
    assert ["".join(each.capabilities) for each in sequences(calls)] == ["ab", "bc", "cd", "abcd"]
