from agent_reach.common.failure import Code
from agent_reach.v1.audit_pb2 import CallReport, Figures
from control_plane.features.console.view import formats, words
from control_plane.features.console.view.activity import Activity
from control_plane.features.console.view.charts import indents

HOUR = 3600 * 10**6


def test_every_error_code_has_plain_words():
    assert set(Code) <= set(words.CAUSES)


def test_a_share_never_hides_that_some_failed_or_some_worked():
    shares = [formats.share(part, 100_000) for part in (0, 1, 50_000, 99_999, 100_000)]
    assert shares == ["0%", "0.1%", "50%", "99.9%", "100%"]


def test_a_chart_stacks_to_scale_and_shows_one_failure_among_thousands():
    steps = [Figures(calls=10_001, succeeded=7500, denied=2500), Figures(start_us=HOUR)]
    chart = Activity("24h", {}, CallReport(until_us=2 * HOUR, step_us=HOUR, series=steps)).outcomes

    assert [label for _, label in chart.levels] == ["15,000", "7,500", "0"]
    assert chart.bars[0].blocks == [("good", 50, 50), ("warn", 33.33, 16.67), ("bad", 32.53, 0.8)]
    assert (chart.bars[1].x, chart.bars[1].blocks) == (50, [])


def test_a_trees_lines_join_each_call_to_its_parent():
    assert indents([0, 1, 2, 2, 1, 2, 0, 1]) == [
        [],
        ["fork"],
        ["through", "fork"],
        ["through", "last"],
        ["last"],
        ["none", "last"],
        [],
        ["last"],
    ]
