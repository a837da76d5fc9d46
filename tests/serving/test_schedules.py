"""Schedulers are turned by hand here, and a night is missed by setting the store's record back."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
from sqlalchemy import update

from evalfleet.runs import notifications
from evalfleet.runs.runner import Runner
from evalfleet.server.scheduled_file import ScheduledFile, scheduled_files
from evalfleet.server.scheduler import Scheduler
from evalfleet.server.supervisor import Supervisor
from evalfleet_collector.store import experiments, schedules, tables
from evalfleet_shared.errors import Refused
from support.processes import wait_until

YEAR = 366 * 86400


def write(project, rows=1, month=1, **keys):
    """Its slots are a year apart, so none comes by itself."""
    cases = [{"query": f"q{n}", "said": "a", "reference": "a"} for n in range(rows)]
    return project.experiment(cases, evaluators=["exact_match"], schedule={"cron": f"0 0 1 {month} *"}, **keys)


@pytest.fixture
def db(project):
    with project.store() as opened:
        yield opened


def started(db):
    scheduler = Scheduler(Runner(db), ScheduledFile(Path("trial.yaml")))
    scheduler.turn()
    return scheduler


def set_back(db, column, seconds):
    with db.writing() as connection:
        connection.execute(update(tables.slots).values({column: tables.slots.c[column] - seconds}))


def totals(db):
    return [experiment.total for experiment in experiments.where(db)]


def test_missed_slots_run_once_among_four_copies_and_a_restart(any_store, project, db):
    write(project)
    copies = [started(db) for _ in range(4)]
    assert totals(db) == []
    set_back(db, "taken_until", 3 * YEAR)
    write(project, rows=3)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(Scheduler.turn, copies))
    assert totals(db) == [3]
    assert project.cli("cancel", "trial").code == project.cli("delete", "trial").code == 0
    started(db).turn()
    assert totals(db) == []


@pytest.mark.parametrize(
    "step", [(experiments, "create"), (schedules, "settle")], ids=["before storing", "after storing"]
)
def test_a_crash_after_the_claim_neither_loses_nor_repeats_the_slot(any_store, project, db, step):
    write(project)
    first, second = started(db), started(db)
    set_back(db, "taken_until", YEAR)
    with mock.patch.object(*step, side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        first.turn()
    before = totals(db)
    second.turn()
    assert totals(db) == before
    set_back(db, "claimed_at", schedules.CLAIM_SECONDS + 1)
    second.turn()
    [cursor] = schedules.cursors(db, "trial")
    assert (totals(db), cursor.starting, cursor.failure) == ([1], None, None)


def test_a_slot_waits_for_its_predecessor_to_end(project, db):
    assert project.cli("run", write(project), "--detach").code == 0
    scheduler = started(db)
    set_back(db, "taken_until", YEAR)
    scheduler.turn()
    assert totals(db) == [1]
    assert project.cli("resume", "trial").code == 0
    scheduler.turn()
    assert totals(db) == [1, 1]


def test_a_changed_schedule_has_missed_nothing_and_a_removed_one_stops(project, db):
    write(project)
    scheduler = started(db)
    set_back(db, "taken_until", YEAR)
    write(project, month=2)
    scheduler.turn()
    set_back(db, "taken_until", YEAR)
    project.experiment([{"query": "q", "said": "a"}])
    scheduler.turn()
    assert totals(db) == []


@pytest.mark.parametrize(("file", "content"), [("trial.jsonl", "{broken"), ("trial.yaml", "name: [broken")])
def test_a_slot_that_cannot_start_is_told_once(project, db, hook, file, content):
    write(project, notify={"url_env": "HOOK"})
    copies = [started(db), started(db)]
    set_back(db, "taken_until", YEAR)
    project.write(file, content)
    for scheduler in copies * 2:
        scheduler.turn()
        notifications.deliver_next(db, None)
    [message] = hook.requests
    assert message.body["text"].startswith(f"trial: the scheduled run could not start\n{file}")
    assert totals(db) == []


def test_a_file_without_a_schedule_is_warned_of_and_runs_once_it_has_one(project, db, capsys):
    [file] = scheduled_files([Path(project.experiment([], notify={"url_env": "UNSET_HOOK"}))], (), embedded=True)
    assert "has no `schedule`" in capsys.readouterr().err
    scheduler = Scheduler(Runner(db), file)
    scheduler.turn()
    write(project)
    scheduler.turn()
    set_back(db, "taken_until", YEAR)
    scheduler.turn()
    assert totals(db) == [1]


def test_serve_refuses_at_once_what_would_fail_at_night(project, provider):
    os.environ["BAD_HOOK"] = "hooks.example.com/T0-secret-path"
    files = [
        write(project, name="a", notify={"url_env": "HOOK"}),
        write(project, name="b", notify={"url_env": "BAD_HOOK"}),
        write(project, name="c", models={"m": {"model": "m", "api_key_env": "UNSET_KEY"}}, target={"model": "m"}),
        project.write("twin.yaml", Path("c.yaml").read_text()).name,
    ]
    outcome = project.cli("serve", "--port", 0, *files)
    assert outcome.code == 2
    for part in ("HOOK is not set", "BAD_HOOK should hold", "UNSET_KEY", "that of c.yaml"):
        assert part in outcome.stderr
    assert "secret-path" not in outcome.stderr


def test_a_slot_runs_a_whole_matrix_with_the_prompts_as_they_then_are(project, db, echo):
    project.write("p.txt", "Old {{ query }}")
    write(project, target={"prompt": {"file": "p.txt"}}, matrix={"target.model": list("abcdefghij")})
    scheduler, supervisor = started(db), Supervisor(Runner(db))
    project.write("p.txt", "New {{ query }}")
    for _ in range(2):  # the second slot waits for the first
        set_back(db, "taken_until", YEAR)
        scheduler.turn()
    assert totals(db) == [1] * 10
    wait_until(lambda: supervisor.turn() or (supervisor.idle and not experiments.queued_or_running(db)))
    assert {each.status for each in experiments.where(db)} == {"completed"}
    assert sorted((each.body["model"], each.text) for each in echo.requests) == [(m, "New q0") for m in "abcdefghij"]


def test_a_mistake_in_a_later_variant_is_refused_at_the_start(project):
    path = write(project, matrix={"evaluators.0": ["exact_match", "exact_mtch"]})
    with pytest.raises(Refused, match="exact_mtch"):
        scheduled_files([Path(path)], [], embedded=True)


def test_each_slot_is_gated_against_the_archive_as_it_then_is(project, db):
    def archive(said):
        cases = [{"query": f"q{n}", "said": said, "reference": "a"} for n in range(20)]
        elsewhere = ("--db", f"sqlite:///{said}.db")
        project.cli("run", project.experiment(cases, "main", evaluators=["exact_match"]), *elsewhere)
        assert project.cli("export", "main", "-o", "main.evalfleet", *elsewhere).code == 0

    gate = [{"metric": "exact_match", "max_drop": 0.05}]
    write(project, rows=20, target={"column": "query"}, baseline={"file": "main.evalfleet"}, gate=gate)
    scheduler, supervisor, verdicts = started(db), Supervisor(Runner(db)), []
    for said in ("a", "b"):
        archive(said)
        set_back(db, "taken_until", YEAR)
        scheduler.turn()
        wait_until(lambda: supervisor.turn() or (supervisor.idle and not experiments.queued_or_running(db)))
        verdicts.append(project.stored("trial").verdict)
        assert project.cli("delete", "trial").code == 0  # the slot comes again, with the same id
    assert verdicts == ["fail", "pass"]
