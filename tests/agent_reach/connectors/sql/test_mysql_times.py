import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from agent_reach.common.failure import Failure
from agent_reach.connectors.sql.mysql_times import as_local, with_offsets


async def in_berlin(text):
    seconds = map(int, re.findall(r"from_unixtime\((\d+)\)", text))
    return [n + int(datetime.fromtimestamp(n, ZoneInfo("Europe/Berlin")).utcoffset().total_seconds()) for n in seconds]


async def test_each_time_has_the_offset_of_its_own_day_unless_it_occurs_twice():
    known = ["01-15T12:00:00+01:00", "03-28T01:59:00+01:00", "03-28T03:00:00+02:00", "10-31T03:00:00+01:00"]
    times = [datetime.fromisoformat(f"2027-{text[:14]}") for text in [*known, "10-31T02:30:00"]]
    found = await with_offsets(times, in_berlin)
    assert [time.isoformat()[5:] for time in found.values()] == known
    assert await as_local(datetime.fromisoformat("2027-07-01T10:00:00Z"), in_berlin) == "2027-07-01 12:00:00"


async def test_an_instant_that_the_server_could_take_for_another_is_not_stored():
    with pytest.raises(Failure, match="occurs twice"):
        await as_local(datetime.fromisoformat("2027-10-31T01:30:00Z"), in_berlin, to_store=True)
