from datetime import datetime

import pytest

from agent_reach.catalog.events import Schedule
from agent_reach.catalog.spec import parse
from agent_reach.core.schedules import Timetable


def fired(start, count, **schedule):
    timetable, moment, times = Timetable(parse(Schedule, schedule)), int(datetime.fromisoformat(start).timestamp()), []
    for _ in range(count):
        moment = timetable.first_after(moment)
        assert timetable.last_until(moment) == moment
        times.append(timetable.local(moment).isoformat()[5:])
    return times


@pytest.mark.parametrize(
    ("start", "times"),
    [
        ("2027-03-27T12:00+01:00", ["03-28T03:00:00+02:00", "03-29T02:30:00+02:00"]),
        ("2027-10-30T12:00+02:00", ["10-31T02:30:00+02:00", "11-01T02:30:00+01:00"]),
    ],
)
def test_a_daily_time_fires_once_on_the_days_when_clocks_change(start, times):
    assert fired(start, 2, cron="30 2 * * *", timezone="Europe/Berlin") == times


def test_an_hourly_time_fires_in_both_of_the_hours_that_have_one_name():
    times = fired("2027-10-31T01:30+02:00", 3, cron="0 * * * *", timezone="Europe/Berlin")
    assert times == ["10-31T02:00:00+02:00", "10-31T02:00:00+01:00", "10-31T03:00:00+01:00"]


def test_an_interval_fires_at_its_multiples_whenever_it_starts():
    assert fired("2027-01-04T10:07:09+00:00", 2, every="15m") == ["01-04T10:15:00+00:00", "01-04T10:30:00+00:00"]
