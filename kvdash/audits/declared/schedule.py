"""A cron line in a time zone."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from kvdash_inference.advice.request import read_name
from kvdash_inference.errors import InputError

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
_EXPECTED = "have five fields (minute, hour, day, month, weekday), such as 0 6 * * 1-5"


@dataclass(frozen=True)
class Schedule:
    cron: str = "0 * * * *"
    time_zone: str = "UTC"

    @classmethod
    def read(cls, cron: object = None, time_zone: object = None) -> "Schedule":
        schedule = cls(_read_cron(cron or cls.cron), _read_time_zone(time_zone or cls.time_zone))
        try:
            schedule.next_after(datetime.now(UTC))
        except CronSimError as error:
            message = f"cron must {_EXPECTED}. {error} in {schedule.cron!r:.64}."
            raise InputError(message, field="cron") from error
        except StopIteration:
            message = f"cron {schedule.cron!r} names no day that ever comes."
            raise InputError(message, field="cron") from None
        return schedule

    def next_after(self, moment: datetime) -> datetime:
        """A time that the clocks skip comes as they jump; one that they repeat comes once."""
        times = CronSim(self.cron, moment.astimezone(ZoneInfo(self.time_zone)))
        # In a repeated hour, CronSim offers its first pass, which is over.
        return next(time for local in times if (time := local.astimezone(UTC)) > moment)

    def explain(self) -> str:
        return f"{CronSim(self.cron, datetime.now(UTC)).explain()} ({self.time_zone})"


@cache
def time_zones() -> dict[str, str]:
    """By their names in lower case."""
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime"})}


def _read_cron(given: object) -> str:
    if isinstance(given, str):
        given = " ".join(given.split())
    cron = read_name(given, "cron", _EXPECTED)
    cron = _SHORTHANDS.get(cron.lower(), cron)
    if len(cron.split()) != 5 or len(cron) > 200 or not cron.isascii():
        raise InputError(f"cron must {_EXPECTED}, not {cron!r:.64}.", field="cron")
    return cron


def _read_time_zone(given: object) -> str:
    name = read_name(given, "time_zone", "be a name such as Europe/Berlin")
    if found := time_zones().get(name.lower().replace(" ", "_")):
        return found
    message = f"time_zone must be a name such as Europe/Berlin or UTC, not {name!r:.64}."
    raise InputError(message, field="time_zone")
