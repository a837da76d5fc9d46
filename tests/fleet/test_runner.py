"""How a run ends when something happens in its last moment."""

from evalfleet.runs.driver import Driver
from evalfleet_collector.store import experiments
from evalfleet_collector.store.leases import Lease

ROWS = [{"query": "q", "reference": "a", "said": "a"}]
GATED = {"evaluators": ["exact_match"], "gate": [{"metric": "exact_match", "pass_rate": 1}]}


def test_the_verdict_is_given_even_if_another_run_deletes_the_experiment_at_once(project, monkeypatch):
    complete = Lease.complete

    def complete_and_delete(lease, *arguments):
        complete(lease, *arguments)
        experiments.remove(lease.db, lease.experiment)

    monkeypatch.setattr(Lease, "complete", complete_and_delete)
    outcome = project.run(ROWS, "--json", **GATED)
    assert (outcome.code, outcome.json["gate"]["verdict"]) == (0, "pass")
    assert project.cli("list", "--json").json == []


def test_a_run_that_a_late_answer_leaves_incomplete_is_paused_and_can_be_resumed(project, monkeypatch):
    run = Driver.run
    with monkeypatch.context() as patch:

        def run_and_undo(driver):
            drained = run(driver)
            patch.setattr(Driver, "complete", False)
            return drained

        patch.setattr(Driver, "run", run_and_undo)
        outcome = project.run(ROWS, "--json", **GATED)
    assert (outcome.code, outcome.json["status"], project.stored().stop_reason) == (3, "paused", "late_answer")
    assert project.cli("resume", "trial").code == 0


def test_a_stop_reason_that_a_later_release_adds_does_not_stop_this_one(project):
    project.run(ROWS, "--detach", **GATED)
    with project.store() as db:
        experiments.change(db, project.stored(), status="paused", stop_reason="later", reason="It is new.")
    assert [each["reason"] for each in project.cli("list", "--json").json] == ["It is new."]
    assert project.cli("resume", "trial").code == 0
