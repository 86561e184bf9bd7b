"""The times at which a schedule fires. Cron expressions mean what they do in Debian's cron, also when clocks change."""

from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

from agent_reach.catalog.events import Schedule
from agent_reach.catalog.scalars import Zone
from agent_reach.common.problems import mistake


class Timetable:
    """Times are whole seconds since the epoch."""

    def __init__(self, schedule: Schedule) -> None:
        """Raises `CatalogError`."""
        self._cron, self._every = schedule.cron or "", int(schedule.every.seconds) if schedule.every else 0
        try:
            self._zone = Zone(schedule.timezone).info
        except ValueError as error:
            raise mistake(str(error), "timezone") from None
        if not self._every and len(self._cron.split()) != 5:
            raise mistake("Write five fields: minute, hour, day, month and weekday, such as '0 9 * * MON-FRI'.", "cron")
        try:
            self.first_after(int(datetime(2000, 1, 1, tzinfo=UTC).timestamp()))
        except (CronSimError, StopIteration) as error:
            raise mistake(f"{str(error) or 'No day matches'} in {self._cron!r}.", "cron") from None

    def first_after(self, moment: int) -> int:
        if self._every:
            return (moment // self._every + 1) * self._every
        times = (int(each.timestamp()) for each in CronSim(self._cron, self.local(moment)))
        return next(each for each in times if each > moment)

    def last_until(self, moment: int) -> int:
        if self._every:
            return moment // self._every * self._every
        times = (int(each.timestamp()) for each in CronSim(self._cron, self.local(moment + 1), reverse=True))
        return next(each for each in times if each <= moment)

    def local(self, moment: int) -> datetime:
        return datetime.fromtimestamp(moment, self._zone)
