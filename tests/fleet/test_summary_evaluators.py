"""Summary evaluators run before the verdict is stored, however the run is driven, and never give a silent pass."""

import signal
from pathlib import Path

import pytest
from sqlalchemy import update

from evalfleet import evaluate
from evalfleet.runs.runner import Runner
from evalfleet.server.scheduled_file import ScheduledFile, scheduled_files
from evalfleet.server.scheduler import Scheduler
from evalfleet.server.supervisor import Supervisor
from evalfleet_collector.store import tables
from evalfleet_shared.errors import Refused
from support.processes import wait_until

CHECKS = """
import pathlib, statistics, time

def answer(inputs):
    if inputs["query"] == "crash" and not pathlib.Path("mended").exists():
        raise ValueError("no answer")
    return inputs["query"]

def coverage(outputs):
    answers = [each["output"] for each in outputs if each.get("output")]
    return answers.count("yes") / len(answers)

async def refusals(runs):
    return {"key": "refused", "score": sum(run.outputs["output"] == "no" for run in runs), "higher_is_better": False}

def computed(outputs):
    return statistics.mean([1])

def fragile(outputs):
    return 1 / pathlib.Path("mended").exists()

def nothing(outputs):
    pass

def undefined(outputs):
    return float("nan")

def label(outputs):
    return "0.9"

def exits(outputs):
    raise SystemExit(0)

def slow(outputs):
    pathlib.Path("begun").touch()
    while not pathlib.Path("mended").exists():
        time.sleep(0.05)
    return 1

def per_item(response):
    return 1
"""
COVERAGE = {"summary_evaluators": ["checks:coverage"], "gate": [{"metric": "coverage", "mean": 0.7}]}


@pytest.fixture(autouse=True)
def _checks(project):
    project.write("checks.py", CHECKS)


def write(project, queries="yes yes yes no", **keys):
    rows = [{"id": number, "query": query} for number, query in enumerate(queries.split())]
    return project.experiment(rows, **{"target": {"function": "checks:answer"}} | COVERAGE | keys)


def run(project, *flags, **keys):
    return project.cli("run", write(project, **keys), "--json", *flags)


def rules_of(outcome):
    return [(rule["verdict"], rule["observed"]) for rule in outcome.json["gate"]["rules"]]


def only(name):
    return {"summary_evaluators": [f"checks:{name}"], "gate": [{"metric": name, "mean": 0}]}


def test_the_stored_verdict_includes_them(project, mode):
    gate = [*COVERAGE["gate"], {"metric": "refused", "mean": 1}]
    keys = {"summary_evaluators": ["checks:coverage", "checks:refusals"], "gate": gate}
    passed, failed = run(project, *mode, **keys), run(project, *mode, queries="yes yes no no", **keys)
    assert (passed.code, rules_of(passed)) == (0, [("pass", 0.75), ("pass", 1)])
    assert (failed.code, rules_of(failed)) == (1, [("fail", 0.5), ("fail", 2)])
    assert (project.stored().verdict, project.cli("gate", "trial").code) == ("fail", 1)
    assert "Only summary evaluators gave results" in project.cli("show", "trial").stdout
    assert project.cli("gate", "trial", "--rule", "{metric: coverage, mean: 0.5}").code == 0
    assert "Did you mean 'coverage'" in project.cli("gate", "trial", "--rule", "{metric: covrage, mean: 0}").stderr


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("fragile", "at checks.py:20 in fragile"),
        ("nothing", "the function returned nothing"),
        ("undefined", "the function gave NaN"),
        ("label", "gave the label '0.9'"),
        ("exits", "SystemExit"),
    ],
)
def test_one_that_gives_no_number_is_inconclusive(project, name, cause):
    outcome = run(project, **only(name))
    assert (outcome.code, rules_of(outcome)) == (3, [("inconclusive", None)])
    assert cause in outcome.json["gate"]["rules"][0]["message"]


def test_a_gate_warns_of_one_that_failed_and_that_no_rule_names(project):
    outcome = run(project, summary_evaluators=["checks:coverage", "checks:fragile"])
    assert (outcome.code, "fragile errored" in outcome.json["gate"]["warnings"][0]) == (0, True)


def test_a_value_over_the_survivors_of_errors_does_not_pass_until_those_are_run_again(project):
    first = run(project, queries="yes yes crash crash", max_errors=1)
    assert (first.code, rules_of(first)) == (3, [("inconclusive", 1)])
    assert "no answer for 2 items" in first.json["warnings"][0]
    project.write("mended", "")
    again = project.cli("resume", "trial", "--retry-errors", "--json")
    assert (again.code, rules_of(again), again.json["warnings"]) == (1, [("fail", 0.5)], [])


def test_retrying_errors_runs_one_that_failed(project):
    assert run(project, **only("fragile")).code == 3
    project.write("mended", "")
    assert (project.cli("resume", "trial").code, project.cli("resume", "trial", "--retry-errors").code) == (3, 0)


def test_a_run_that_is_interrupted_in_one_has_no_verdict_until_it_is_resumed(project):
    process = project.start("run", write(project, **only("slow")))
    wait_until((project.folder / "begun").exists)
    for number in (signal.SIGINT, signal.SIGTERM):  # the second gives up the grace
        process.signal(number)
    assert (process.wait() != 0, project.stored().verdict) == (True, None)
    project.write("mended", "")
    assert rules_of(project.cli("resume", "trial", "--json")) == [("pass", 1)]


def test_a_schedule_runs_them_from_another_folder(project):
    (project.folder / "checks.py").rename(project.write("src/checks.py", ""))
    write(project, "yes no", code=["src"], schedule={"cron": "0 0 1 1 *"})
    with project.store() as db:
        runner = Runner(db, has_notifier=True)
        scheduler, supervisor = Scheduler(runner, ScheduledFile(Path("trial.yaml"))), Supervisor(runner)
        scheduler.turn()
        with db.writing() as connection:
            connection.execute(update(tables.slots).values(taken_until=0))
        scheduler.turn()
        supervisor.turn()
        wait_until(lambda: supervisor.idle)
    assert (project.stored().verdict, rules_of(project.cli("show", "trial", "--json"))) == ("fail", [("fail", 0.5)])


def test_serve_refuses_a_misspelt_metric_when_it_starts(project):
    write(project, gate=[{"metric": "covrage", "mean": 1}], schedule={"cron": "0 0 1 1 *"})
    with pytest.raises(Refused, match="Did you mean 'coverage'"):
        scheduled_files([Path("trial.yaml")], (), embedded=True)


def test_a_rescore_runs_its_own_file_s(project):
    run(project)
    project.write("again.yaml", "summary_evaluators: ['checks:refusals']\ngate: [{metric: refused, mean: 0}]")
    outcome = project.cli("rescore", "trial", "again.yaml", "--json")
    assert (outcome.code, list(outcome.json["summary_metrics"])) == (1, ["refused"])


def test_python_gates_a_lambda_and_the_command_does_not_finish_without_it(project):
    gate = [{"metric": "rows", "mean": 2}]
    count = [lambda runs: {"key": "rows", "score": len(runs)}]
    results = evaluate({"function": "checks:answer"}, [{"query": "crash"}], [], count, gate=gate, id="trial")
    assert results.summary.gate.verdict == "inconclusive"
    refused = project.cli("resume", "trial", "--retry-errors")
    assert (refused.code, "Repeat that call" in refused.stderr) == (2, True)


def test_a_key_that_an_evaluator_gives_too_is_judged_on_the_items_alone_with_a_warning():
    def size(outputs):
        return 3

    overall, gate = lambda outputs: {"key": "size", "score": 0}, [{"metric": "size", "mean": 2}]
    judged = evaluate({"function": "checks:answer"}, [{"query": "yes"}], [size], [overall], gate=gate).summary.gate
    assert (judged.verdict, [rule.observed for rule in judged.rules]) == ("pass", [3])
    assert "judges only the evaluator's scores" in " ".join(judged.warnings)


@pytest.mark.parametrize("flags", [[], ["--detach"]])
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"gate": [{"metric": "recall", "mean": 1}]}, "no evaluator gives 'recall'"),
        (only("computed") | {"gate": [{"metric": "computd", "mean": 1}]}, "Did you mean 'computed'"),
        (
            {"summary_evaluators": ["checks:computed", "checks:coverage"], "gate": [{"metric": "covrage", "mean": 1}]},
            "Did you mean 'coverage'",
        ),
        ({"gate": [{"metric": "coverage", "pass_rate": 1}]}, "Gate it with `mean`"),
        (only("per_item"), "The summary evaluator per_item"),
    ],
)
def test_a_gate_that_could_not_be_judged_is_refused_before_the_run(project, keys, message, flags):
    refused = run(project, *flags, **keys)
    assert (refused.code, message in refused.stderr, project.stored()) == (2, True, None), refused.stderr


def test_a_key_that_only_a_run_can_show_to_be_missing_is_inconclusive(project):
    outcome = run(project, **only("computed") | {"gate": [{"metric": "recall", "mean": 0}]})
    assert (outcome.code, "There are: computed" in outcome.json["gate"]["rules"][0]["message"]) == (3, True)


def test_max_drop_doubts_a_baseline_that_was_measured_otherwise_and_cannot_use_one_that_failed(project):
    keys = {"summary_evaluators": ["checks:fragile"], "gate": [{"metric": "fragile", "max_drop": 0}]}
    run(project, "--id", "broken", **keys | {"gate": []})
    project.write("mended", "")
    assert rules_of(run(project, **keys, baseline="broken")) == [("inconclusive", None)]
    run(project, "--id", "sound", **keys | {"gate": []})
    project.write("checks.py", CHECKS + "# an edit\n")
    edited = run(project, **keys, baseline="sound")
    assert (edited.code, "code has changed since sound" in " ".join(edited.json["gate"]["warnings"])) == (0, True)


def test_max_drop_takes_the_plain_difference_over_the_same_examples(project):
    gate = [{"metric": "coverage", "max_drop": 0.25}, {"metric": "refused", "max_drop": 1}]
    keys = {"summary_evaluators": ["checks:coverage", "checks:refusals"], "gate": gate, "target": {"column": "said"}}

    def rules(answers):
        rows = [{"id": number, "query": "q", "said": said} for number, said in enumerate(answers.split())]
        return rules_of(project.run(rows, **keys))

    assert rules("yes yes yes yes") == [("skipped", None)] * 2
    assert rules("yes yes no no") == [("fail", 0.5), ("fail", 2)]
    assert rules("yes yes") == [("inconclusive", None)] * 2
    assert rules("yes yes yes no") == [("pass", 0.25), ("pass", 1)]


def test_compare_shows_both_values_and_tests_neither(project):
    run(project, "--id", "old", summary_evaluators=["checks:coverage", "checks:fragile"])
    project.write("mended", "")
    run(project, "--id", "new", queries="yes no no no", summary_evaluators=["checks:coverage", "checks:fragile"])
    [comparison] = project.cli("compare", "old", "new", "--json").json["comparisons"]
    assert {key: sides["delta"] for key, sides in comparison["summary_metrics"].items()} == {
        "coverage": -0.5,
        "fragile": None,
    }
    shown = " ".join(project.cli("compare", "old", "new").stdout.split())
    assert "coverage 0.750 0.250 -0.500 fragile errored 1" in shown
