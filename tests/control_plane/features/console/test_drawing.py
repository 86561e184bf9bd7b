import pytest

from agent_reach.catalog.model import Capability, Catalog
from agent_reach.common.failure import Code
from agent_reach.v1.audit_pb2 import CallReport, Figures
from agent_reach.v1.fleet_pb2 import FleetStatus, SidecarState
from control_plane.features.console.view import formats, words
from control_plane.features.console.view.activity import Activity
from control_plane.features.console.view.charts import indents
from control_plane.features.console.view.health import Health
from control_plane.features.health.probes import Outage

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


@pytest.mark.parametrize(
    ("figures", "disabled", "outages", "label"),
    [
        (None, {}, {}, "Quiet"),
        (Figures(calls=100, succeeded=10, denied=90), {}, {}, "Healthy"),
        (Figures(calls=100, succeeded=95), {}, {}, "Some failures"),
        (Figures(calls=100, succeeded=3, denied=96), {}, {}, "Failing"),
        (None, {"orders.get": "no driver"}, {}, "Not working"),
        (Figures(calls=9, succeeded=9), {}, {"shop": Outage("", "its probe fails")}, "System down"),
    ],
)
def test_health_counts_failures_and_not_refusals(figures, disabled, outages, label):
    catalog = Catalog(capabilities={"orders.get": Capability(kind="query", description="Read.", connector="shop")})
    health = Health(catalog, FleetStatus(sidecars=[SidecarState(disabled=disabled)]), [], outages)
    assert health.of_capability("orders.get", figures).label == label
