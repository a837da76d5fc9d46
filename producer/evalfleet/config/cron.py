"""Validates a schedule, and finds when it is due."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import takewhile
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from evalfleet_shared.errors import Problem, suggest
from evalfleet_shared.spec.experiment import ScheduleSpec

_CRON_FIX = 'Write the minute, hour, day of the month, month and day of the week, as in "0 2 * * *".'
_DAY = 24 * 3600


def schedule_problems(schedule: ScheduleSpec | None) -> list[Problem]:
    if schedule is None:
        return []
    problems = []
    if error := _cron_error(schedule.cron):
        problems.append(Problem(error, _CRON_FIX, key=("schedule", "cron")))
    # `localtime` would mean something else on each machine.
    if schedule.timezone not in (zones := available_timezones() - {"localtime"}):
        guess = suggest(schedule.timezone.title(), zones)
        fix = guess if guess.startswith("Did") else "Use an IANA name, such as Europe/Berlin or UTC."
        problems.append(Problem(f"there is no time zone {schedule.timezone!r}.", fix, key=("schedule", "timezone")))
    return problems


def _cron_error(cron: str) -> str | None:
    # cronsim would read a sixth field as seconds, and so run "0 2 * * * *" every hour.
    if (fields := len(cron.split())) != 5:
        return f"needs 5 fields, and has {fields}."
    try:
        return None if next(CronSim(cron, datetime.now(UTC)), None) else "is never due."
    except CronSimError as error:
        return f"has a {str(error).lower()}."


def slots_after(schedule: ScheduleSpec, after: float) -> Iterator[float]:
    """Yields the due times. A time that the clocks skip is due when they jump, and a repeated one is due once."""
    latest = after
    for moment in CronSim(schedule.cron, datetime.fromtimestamp(after, ZoneInfo(schedule.timezone))):
        if moment.timestamp() > latest:  # from within a repeated hour, cronsim offers that hour's first pass again
            latest = moment.timestamp()
            yield latest


def latest_slot(schedule: ScheduleSpec, after: float, now: float) -> float | None:
    """Returns the last due time in the interval, which is the only one that is run."""
    for start in (max(after, now - _DAY), after):  # the last day first, to avoid iterating over a long downtime
        if slot := max(takewhile(lambda slot: slot <= now, slots_after(schedule, start)), default=None):
            return slot
    return None
