from datetime import datetime
from itertools import islice

import pytest

from evalfleet.config.cron import latest_slot, schedule_problems, slots_after
from evalfleet.server.scheduler import slot_id
from evalfleet_shared.spec.experiment import ScheduleSpec


def at(text):
    return datetime.fromisoformat(text).timestamp()


def fired(cron, zone, start, hours):
    """The slots of a `serve` that looks every five minutes."""
    schedule, taken = ScheduleSpec(cron=cron, timezone=zone), [at(start)]
    for tick in range(hours * 12):
        if slot := latest_slot(schedule, taken[-1], at(start) + tick * 300):
            taken.append(slot)
    return taken[1:]


def test_a_time_that_the_clocks_skip_runs_when_they_jump():
    expected = ["2027-03-27T02:30+01:00", "2027-03-28T03:00+02:00", "2027-03-29T02:30+02:00"]
    assert fired("30 2 * * *", "Europe/Berlin", "2027-03-27T00:00+01:00", 60) == list(map(at, expected))


def test_a_time_that_the_clocks_repeat_runs_once():
    expected = ["2027-11-06T01:30-04:00", "2027-11-07T01:30-04:00", "2027-11-08T01:30-05:00"]
    assert fired("30 1 * * *", "America/New_York", "2027-11-06T00:00-04:00", 60) == list(map(at, expected))


def test_a_schedule_first_seen_in_the_repeated_hour_does_not_run_its_first_pass():
    assert fired("30 2 * * *", "Europe/Berlin", "2027-10-31T02:10+01:00", 3) == []


@pytest.mark.parametrize("start", ["2027-03-27T22:10Z", "2027-10-30T22:10Z"])
def test_an_hourly_schedule_keeps_its_hour_through_a_change_of_clocks(start):
    slots = islice(slots_after(ScheduleSpec(cron="0 * * * *", timezone="Europe/Berlin"), at(start)), 6)
    assert [slot - at(start) for slot in slots] == [3000 + 3600 * hour for hour in range(6)]


@pytest.mark.parametrize(("cron", "due"), [("0 2 * * *", "2027-06-10T02:00Z"), ("0 2 * * mon", "2027-06-07T02:00Z")])
def test_of_many_missed_slots_only_the_last_is_due(cron, due):
    assert latest_slot(ScheduleSpec(cron=cron), at("2027-01-01T00:00Z"), at("2027-06-10T09:00Z")) == at(due)


@pytest.mark.parametrize(
    ("cron", "zone", "message"),
    [
        ("0 2 * * * *", "UTC", "schedule.cron: needs 5 fields, and has 6."),
        ("@daily", "UTC", "needs 5 fields"),
        ("0 24 * * *", "UTC", "has a bad hour"),
        ("0 2 30 2 *", "UTC", "has a bad day-of-month"),
        ("0 2 */20 * mon#2", "UTC", "is never due"),
        ("0 2 * * *", "europe/berlin", "Did you mean 'Europe/Berlin'?"),
        ("0 2 * * *", "+02:00", "Use an IANA name"),
    ],
)
def test_a_bad_schedule_is_explained(cron, zone, message):
    [problem] = schedule_problems(ScheduleSpec(cron=cron, timezone=zone))
    assert message in str(problem)


def test_names_that_an_id_cannot_tell_apart_get_different_ids():
    ids = {slot_id(name, at("2027-01-02T03:04Z")) for name in ("a-b", "a b", "a/b", "夜间", "白天")}
    assert len(ids) == 5
    assert "a-b-20270102T0304Z" in ids
