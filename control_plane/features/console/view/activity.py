"""The figures and charts for a period, which the overview, a capability and an agent all show."""

import time
from dataclasses import dataclass

from agent_reach.catalog.scalars import Duration
from agent_reach.core.audit.outcomes import ANY
from agent_reach.v1.audit_pb2 import CallReport, Figures, ReportRequest
from control_plane.features.console.view import formats
from control_plane.features.console.view.charts import Chart, Series, bar_chart
from control_plane.features.console.view.visit import Visit
from control_plane.features.console.view.words import PERIODS

DEFAULT_PERIOD = "24h"


def failed(figures: Figures) -> int:
    return figures.calls - figures.succeeded - figures.denied


_OUTCOMES = (
    Series("Worked", "good", lambda figures: figures.succeeded),
    Series("Refused", "warn", lambda figures: figures.denied),
    Series("Failed", "bad", failed),
)
_TIMES = (Series("95% took less than", "accent", lambda figures: figures.p95_us),)
_SPEND = (Series("Spent", "accent", lambda figures: figures.cost_micros),)


@dataclass(frozen=True)
class Activity:
    period: str
    scope: dict[str, str]  # the agent or the capability, as a search names it
    report: CallReport

    def link(self, outcome: str = ANY, **narrower: str) -> str:
        """The address of the very calls that a figure counts. Nested calls count only for their own capability."""
        scope = self.scope | narrower
        since, until = map(formats.field_time, (self.report.since_us, self.report.until_us))
        direct = "" if "capability" in scope else "yes"
        return formats.link("/calls", result=outcome, since=since, until=until, direct=direct, **scope)

    @property
    def outcomes(self) -> Chart:
        return bar_chart(self.report, _OUTCOMES, "{:,}".format)

    @property
    def times(self) -> Chart:
        return bar_chart(self.report, _TIMES, formats.duration)

    @property
    def spend(self) -> Chart:
        return bar_chart(self.report, _SPEND, formats.amount)


async def activity_of(visit: Visit, **scope: str) -> Activity:
    period = visit.query("period") if visit.query("period") in PERIODS else DEFAULT_PERIOD
    since = int((time.time() - Duration(period).seconds) * 1e6)
    request = ReportRequest(since_us=since, agent=scope.get("agent", ""), capability=scope.get("capability", ""))
    return Activity(period, scope, await visit.call("Reports.Report", request))
