"""People's labels correct a pass rate and settle a gate, wherever either is read."""

import json
import re

import pytest
from fastapi.testclient import TestClient
from prometheus_client import generate_latest
from sqlalchemy import event

import evalfleet
from decisions.recorded import matches, run_scores
from evalfleet_collector.analysis.labels.drawing import draw, record
from evalfleet_collector.analysis.labels.questions import question_of
from evalfleet_collector.analysis.summary.current import current_verdict
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.stats.intervals import wilson
from evalfleet_collector.store import experiments
from evalfleet_collector.web.app import create_app
from evalfleet_collector.web.monitoring import Monitor

KEY = "exact_match"
JUDGED = "+" * 180 + "-" * 20


@pytest.fixture
def client(project):
    with project.store() as db, TestClient(create_app(db, None, None), base_url="http://localhost") as client:
        yield client


def rule(bar, **keys):
    return {"metric": KEY, "pass_rate": bar, "corrected": True, **keys}


def run(project, *gate, pattern=JUDGED, id="trial", **keys):
    return project.run(matches(pattern), "--id", id, evaluators=[KEY], gate=list(gate), **keys)


def label(project, count, good=lambda item: item < 180, id="trial", key=KEY):
    """Labels the next items that are drawn. `good` gives None for a skip."""
    with project.store() as db:
        question = question_of(db, experiments.find(db, id), key)
        choices = {True: "pass", False: "fail", None: "skip"}
        record(db, question, {item: choices[good(item)] for item in draw(db, question, count)})


def judged(project, *flags, id="trial"):
    """Returns the exit code of `gate`, and its first rule."""
    outcome = project.cli("gate", id, "--json", *flags)
    return outcome.code, outcome.json["rules"][0]


def monitored(project):
    with project.store() as db:
        return generate_latest(Monitor(db, None, list)).decode()


def corrected(project, id="trial"):
    return project.cli("show", id, "--json").json["metrics"][KEY]["corrected"]


def test_a_run_says_beforehand_and_afterwards_that_it_needs_labels(project):
    outcome = run(project, rule(0.7))
    notice = "cannot pass until people label"
    assert notice in outcome.stderr
    assert notice in " ".join(project.cli("check", "trial.yaml", "--json").json["warnings"])
    [result] = outcome.json["gate"]["rules"]
    assert (outcome.code, result["verdict"], result["observed"], result["labels_needed"]) == (
        3,
        "inconclusive",
        None,
        20,
    )
    assert "`evalfleet label trial --metric exact_match --count 20`" in result["message"]
    assert (outcome.json["metrics"][KEY]["corrected"], outcome.json["warnings"]) == (None, [])
    waits = "Gate: inconclusive\nIt waits for people's labels of exact_match."
    assert waits in project.cli("show", "trial").stdout
    assert '.gate" tests="2" failures="0" errors="1"' in project.cli("report", "trial", "--format", "junit").stdout
    label(project, 60)
    assert "It waits" not in project.cli("show", "trial").stdout


def test_the_interval_decides_and_not_the_estimate(project):
    run(project, rule(0.7))
    label(project, 100)
    figures = corrected(project)
    assert (figures["pass_rate"], figures["labels"]) == (pytest.approx(0.9), 100)
    low, high = figures["ci95"]
    bars = [low, low + 1e-4, high, high + 1e-4]
    results = [judged(project, "--rule", json.dumps(rule(bar))) for bar in bars]
    assert [code for code, _ in results] == [0, 3, 3, 1]
    assert (results[0][1]["bounds"], results[0][1]["labels_needed"]) == ([low, high], None)
    for bar, (_, result) in zip(bars, results, strict=True):
        start, end = map(float, re.search(r"interval (\S+)% to (\S+)%", result["message"]).groups())
        bar = round(100 * bar, 10)
        assert (start >= bar, end < bar) == (result["verdict"] == "pass", result["verdict"] == "fail")


def test_too_few_labels_give_no_verdict_however_clear(project):
    run(project, rule(0.9))
    label(project, 19, lambda item: False)
    code, result = judged(project)
    assert (code, result["labels_needed"], result["bounds"][1] < 0.5) == (3, 1, True)
    label(project, 1, lambda item: False)
    assert judged(project)[0] == 1


def test_the_labels_that_it_asks_for_settle_it(project):
    run(project, rule(0.8))
    label(project, 20)
    code, result = judged(project)
    assert (code, f"about {result['labels_needed']} more labels would settle it" in result["message"]) == (3, True)
    label(project, result["labels_needed"] + 5)
    assert judged(project)[0] == 0


def test_it_says_when_no_number_of_labels_would_do(project):
    assert (
        "It can never pass" in run(project, rule(0.9), pattern="+" * 10, id="small").json["gate"]["rules"][0]["message"]
    )
    run(project, rule(0.89))
    label(project, 195)
    code, result = judged(project)
    assert (code, result["labels_needed"]) == (3, None)
    assert "no number of labels would settle it" in result["message"]


def test_an_estimate_near_the_bar_asks_for_twice_the_labels_while_they_could_settle_it(project):
    run(project, rule(0.89))
    label(project, 60)
    code, result = judged(project)
    assert (code, result["labels_needed"]) == (3, 60)
    assert "near the bar" in result["message"]
    assert "`evalfleet label trial --metric exact_match --count 60`" in result["message"]
    label(project, 60, lambda item: item < 120)
    assert judged(project)[0] == 1


def test_labels_that_were_not_drawn_never_count(project):
    run(project, rule(0.5))
    with project.store() as db:
        record(db, question_of(db, experiments.find(db, "trial"), KEY), dict.fromkeys(range(150), "pass"))
    outcome = project.cli("gate", "trial", "--json")
    assert (outcome.code, corrected(project)) == (3, None)
    assert "not drawn at random: 150 labels" in outcome.json["warnings"][0]


def test_skipping_the_bad_answers_does_not_pass(project):
    run(project, rule(0.8), pattern="+" * 200)
    label(project, 200, lambda item: item < 140 or None)
    code, result = judged(project)
    assert (code, result["observed"], result["bounds"]) == (3, 1, pytest.approx([wilson(140, 200)[0], 1]))
    assert result["labels_needed"] == 60
    assert "60 skipped items" in result["message"]


def test_an_item_with_no_answer_does_not_pass_and_a_gate_tries_it_both_ways(project):
    project.write("bot.py", "def answer(inputs):\n    return 'yes' if int(inputs['query'][1:]) < 70 else 1 / 0\n")
    run(project, rule(0.85), pattern="+" * 100, target={"function": "bot:answer"}, max_errors=1)
    label(project, 100)
    assert corrected(project) == {"pass_rate": 0.7, "ci95": pytest.approx(wilson(70, 100)), "labels": 70}
    code, result = judged(project)
    assert (code, result["bounds"]) == (3, pytest.approx([wilson(70, 100)[0], 1]))
    assert "`evalfleet resume trial --retry-errors`" in result["message"]


def test_a_label_stands_in_for_a_judge_that_errored_but_max_errors_still_holds(project):
    run(project, rule(0.8), pattern="+" * 30 + "?" * 20)
    label(project, 50)
    gate = project.cli("gate", "trial", "--json").json
    assert (corrected(project)["pass_rate"], gate["rules"][0]["verdict"]) == (1, "pass")
    assert (gate["verdict"], "max_errors" in gate["reason"]) == ("inconclusive", True)


@pytest.mark.parametrize("keys", [{"repetitions": 5}, {"cluster": "task"}])
def test_repetitions_and_clusters_do_not_narrow_it(project, keys):
    copies = 5 if "cluster" in keys else 1
    project.write("bot.py", "def answer(inputs):\n    return inputs['said']\n")
    rows = matches("+" * 15 * copies + "-" * 5 * copies, task=[n // copies for n in range(20 * copies)])
    project.run(rows, evaluators=[KEY], target={"function": "bot:answer"}, **keys)
    label(project, 100, lambda item: item < 75)
    assert corrected(project)["ci95"] == pytest.approx(wilson(15, 20))


def test_a_plain_rule_that_the_labels_contradict_passes_with_a_warning(project):
    run(project, {"metric": KEY, "pass_rate": 0.85, "mean": 0.85}, {"metric": KEY, "pass_rate": 0.5})
    label(project, 100, lambda item: item < 120)
    outcome = project.cli("gate", "trial", "--json")
    assert outcome.code == 0
    assert [re.match(r"The rule `(.*?)` passes only by the judge", each)[1] for each in outcome.json["warnings"]] == [
        "exact_match: mean at least 0.85",
        "exact_match: pass rate at least 85%",
    ]
    assert project.cli("show", "trial", "--json").json["gate"]["warnings"] == outcome.json["warnings"]


def test_so_does_a_rule_on_every_item_and_one_where_true_is_the_fault(project, provider):
    provider.reply = lambda _: json.dumps({"reasoning": "Polite.", "score": False})
    rubric = {"key": "rude", "criteria": "Is it rude?", "scale": "boolean", "higher_is_better": False}
    gate = [{"metric": "rude", **bound} for bound in ({"mean": 0.05}, {"mean": 0.4}, {"min": 0}, {"min": 1})]
    project.run(matches("+" * 20), judge="m", evaluators=[{"rubric": rubric}], gate=gate)
    label(project, 20, lambda item: item < 12, key="rude")
    warnings = project.cli("gate", "trial", "--json").json["warnings"]
    assert re.findall(r"`rude: ([^`]*)` passes only by the judge", " ".join(warnings)) == [
        "mean at most 0.05",
        "every item at most 0",
    ]


def test_every_reader_has_the_verdict_of_the_labels_as_they_are_now(project, client):
    run(project, rule(0.7))
    run(project, rule(0.7), id="twin")  # with the same answers

    def verdicts():
        listed = {entry["verdict"] for entry in project.cli("list", "--json").json}
        shown = {project.cli("show", id, "--json").json["gate"]["verdict"] for id in ("trial", "twin")}
        board = {entry["verdict"] for entry in project.cli("leaderboard", "trial", "twin", "--json").json["entries"]}
        reported = re.search(r"Gate: (\w+)", project.cli("report", "twin", "--format", "markdown").stdout)[1]
        project.cli("export", "twin", "--output", "twin.evalfleet")
        other = ("--db", f"sqlite:///other-{len(list(project.folder.glob('other-*.db')))}.db")
        project.cli("import", "twin.evalfleet", *other)
        shown.add(project.cli("show", "twin", "--json", *other).json["gate"]["verdict"])
        shown.add(client.get("/api/experiments/trial").json()["gate"]["verdict"])
        shown.add(re.search(r"Gate: (\w+)", client.get("/experiments/trial").text)[1])
        shown.add(re.search(r'latest_verdict{.*verdict="(\w+)"} 1', monitored(project))[1])
        return listed | shown | board | {reported, judged(project, id="twin")[1]["verdict"]}

    assert verdicts() == {"inconclusive"}
    label(project, 40)
    assert verdicts() == {"pass"}
    label(project, 160, lambda item: False)
    assert verdicts() == {"fail"}
    figures = corrected(project)
    assert client.get("/api/experiments/trial").json()["metrics"][KEY]["corrected"] == figures
    assert f'corrected_pass_rate{{metric="{KEY}",name="trial"}} {figures["pass_rate"]}' in monitored(project)
    reports = (project.cli("report", "trial", "--format", format).stdout for format in ("html", "markdown"))
    for text in (project.cli("show", "trial").stdout, client.get("/experiments/trial").text, *reports):
        assert f"{figures['pass_rate']:.1%}" in text.partition("Corrected pass rates")[2]


def test_a_run_is_previous_only_while_its_labels_pass_it(project, postgres_url, monkeypatch):
    monkeypatch.setenv("EVALFLEET_DB", postgres_url)
    gate = rule(0.7), {"metric": KEY, "max_drop": 0}
    run(project, *gate, id="first")
    assert run(project, *gate, id="unlabelled", pattern="-" + JUDGED[1:]).json["gate"]["baseline"] is None
    project.cli("delete", "unlabelled")
    label(project, 40, id="first")
    assert run(project, *gate, id="second", pattern=JUDGED[::-1]).json["gate"]["baseline"] == "first"
    label(project, 160, lambda item: False, id="first")
    assert run(project, *gate, id="third", pattern=JUDGED[::-1]).json["gate"]["baseline"] is None


def test_a_drop_that_was_skipped_for_want_of_labels_says_so_and_is_judged_by_gate_later(project):
    gate = rule(0.3), {"metric": KEY, "max_drop": 0}
    run(project, *gate, id="first")
    drop = run(project, *gate, id="second", pattern="-" * 60 + JUDGED[60:]).json["gate"]["rules"][1]
    assert (drop["verdict"], "passes only on people's labels" in drop["message"]) == ("skipped", True)
    assert "`evalfleet gate second`" in drop["message"]
    label(project, 40, id="first")
    assert project.cli("show", "second", "--json").json["gate"]["rules"][1] == drop
    assert judged(project, id="second")[0] == 1


def test_a_gate_that_labels_pass_has_no_explanation_and_a_later_run_exits_by_them(project):
    run(project, id="base")
    assert run(project, rule(0.7)).json["explanation"]
    label(project, 40)
    assert project.cli("show", "trial", "--json").json["explanation"] is None
    passing, failing = run(project, rule(0.7), id="same"), run(project, rule(0.99), id="stricter")
    assert (passing.code, passing.json["explanation"], failing.code) == (0, None, 1)
    for id, failures in (("same", 0), ("stricter", 1)):
        assert f'.gate" tests="2" failures="{failures}"' in project.cli("report", id, "--format", "junit").stdout


@pytest.mark.parametrize(
    "keys", [{"mean": 0.5}, {"min": 0}, {"max_drop": 0}, {"corpus": True}, {"pass_rate": None, "mean": 1}]
)
def test_it_goes_only_with_a_pass_rate(project, keys):
    run(project, pattern="+")
    for outcome in (
        run(project, rule(0.5, **keys), id="bad"),
        project.cli("gate", "trial", "--rule", json.dumps(rule(0.5, **keys))),
    ):
        assert (outcome.code, "`corrected` goes only with pass_rate" in outcome.stderr) == (2, True)


def test_it_needs_a_metric_that_passes_or_fails_each_item(project):
    project.write("overall.py", "def size(outputs):\n    return {'key': 'size', 'score': len(outputs)}\n")
    for key, words in (("bleu", "neither passes nor fails"), ("size", "has no pass rate")):
        keys = {"evaluators": [{"bleu": {"threshold": None}}], "summary_evaluators": ["overall:size"]}
        project.run(matches("+"), **keys)
        in_a_file = project.run(matches("+"), gate=[rule(0.5, metric=key)], **keys)
        for outcome in (in_a_file, project.cli("gate", "trial", "--rule", json.dumps(rule(0.5, metric=key)))):
            assert (outcome.code, words in outcome.stderr) == (2, True)
    [result] = run_scores(project, [{"x": 0.5}], gate=[rule(0.5, metric="x")]).json["gate"]["rules"]
    assert (result["verdict"], result["message"].startswith("It neither passes")) == ("inconclusive", True)


def test_python_results_follow_the_labels(project):
    results = evalfleet.evaluate(
        lambda inputs: inputs["said"], data=matches(JUDGED), evaluators=[KEY], gate=[rule(0.7)]
    )
    with pytest.raises(evalfleet.GateNotPassed, match="evalfleet label"):
        results.raise_for_status()
    label(project, 60, id=results.experiment_id)
    results.raise_for_status()
    assert results  # which warns, and so raises here, unless the gate has passed
    assert results.summary.metrics[KEY].corrected.labels == 60


def test_nothing_changes_for_a_gate_that_does_not_use_it(project):
    [result] = run(project, {"metric": KEY, "pass_rate": 0.5}).json["gate"]["rules"]
    assert not {"corrected", "labels_needed"} & set(result)
    assert "corrected" not in project.stored().plan_json.replace(project.folder.name, "")


def test_a_summary_without_labels_takes_one_query(project):
    run(project, rule(0.7))
    with project.store() as db:
        experiment, queries = experiments.find(db, "trial"), []
        event.listen(db.engine, "before_cursor_execute", lambda *arguments: queries.append(arguments[2]))
        summary_of(db, experiment)
    assert len([query for query in queries if query.startswith("SELECT")]) == 1


def test_a_verdict_is_worked_out_again_only_when_the_labels_change(project):
    run(project, rule(0.7))
    label(project, 40)
    with project.store() as db:
        experiment, queries = experiments.find(db, "trial"), []
        assert current_verdict(db, experiment) == "pass"
        event.listen(db.engine, "before_cursor_execute", lambda *arguments: queries.append(arguments[2]))
        assert current_verdict(db, experiment) == "pass"
        assert len([query for query in queries if query.startswith("SELECT")]) == 1
        label(project, 160, lambda item: False)
        assert current_verdict(db, experiment) == "fail"
