"""Verdicts, and the baselines that they rest on."""

import pytest

from decisions.recorded import run_matches, run_scores
from evalfleet_collector.analysis import baselines
from evalfleet_collector.store import experiments

NO_DROP = [{"metric": "exact_match", "max_drop": 0}]


def verdicts(project, *rules):
    outcome = project.cli("gate", "trial", "--json", *(word for rule in rules for word in ("--rule", rule)))
    return [rule["verdict"] for rule in outcome.json["rules"]]


def test_errors_that_could_turn_a_rule_leave_it_inconclusive(project):
    outcome = run_matches(project, "+++++++-??", gate=[{"metric": "exact_match", "pass_rate": 0.8}], max_errors=1)
    gate = outcome.json["gate"]
    assert (outcome.code, gate["verdict"], gate["rules"][0]["bounds"]) == (3, "inconclusive", [0.7, 0.9])
    assert "e7: 0.000" in project.cli("gate", "trial").stdout
    assert project.cli("gate", "trial").code == 3
    for bar in ("pass_rate", "mean"):
        rules = [f"metric: exact_match, {bar}: {value}" for value in (0.7, 0.71, 0.9, 0.91)]
        assert verdicts(project, *rules) == ["pass", "inconclusive", "inconclusive", "fail"]
    run_matches(project, "++?", max_errors=1)
    assert verdicts(project, "metric: exact_match, min: 0", "metric: exact_match, min: 1") == ["pass", "inconclusive"]


def test_a_certain_failure_exits_1_whatever_the_errors_but_a_pass_needs_few(project):
    assert run_matches(project, "--??", gate=[{"metric": "exact_match", "pass_rate": 0.8}]).code == 1
    outcome = run_matches(project, "+++?", gate=[{"metric": "exact_match", "pass_rate": 0.5}])
    assert (outcome.code, outcome.json["gate"]["verdict"]) == (3, "inconclusive")
    assert "max_errors" in outcome.json["gate"]["reason"]


def test_where_lower_is_better_bars_are_ceilings_and_errors_span_the_observed_range(project):
    scores = [{"cost": 2}, {"cost": 4}, {"cost": 6}, "error"]
    run_scores(project, scores, options={"higher_is_better": False}, max_errors=1)
    means = [f"metric: cost, mean: {bar}" for bar in (3.4, 3.5, 4.5)]
    assert verdicts(project, *means) == ["fail", "inconclusive", "pass"]
    assert verdicts(project, "metric: cost, min: 5", "metric: cost, min: 6") == ["fail", "pass"]


def test_a_mean_that_meets_its_bar_exactly_passes(project):
    outcome = run_scores(project, [{"x": 0.1}, {"x": 0.7}], gate=[{"metric": "x", "mean": 0.4, "min": 0.1}])
    assert outcome.code == 0


def test_a_metric_that_was_never_scored_never_passes(project):
    rules = [{"metric": "given", "pass_rate": 0, "mean": 0, "max_drop": 1}, {"metric": "other", "mean": 0}]
    outcome = run_scores(project, ["error"], gate=rules, max_errors=1)
    assert (outcome.code, {rule["verdict"] for rule in outcome.json["gate"]["rules"]}) == (3, {"inconclusive"})


def test_a_bad_gate_is_refused_before_the_run(project):
    rules = [
        {"metric": "exact_mach", "mean": 0.5},
        {"metric": "exact_match", "mean": 90},
        {"metric": "exact_match", "max_drop": 1, "corpus": True},
        {"metric": "bleu", "mean": 30, "corpus": True},
    ]
    outcome = run_matches(project, "+", gate=rules, evaluators=["exact_match", "bleu"], baseline="lost")
    assert (outcome.code, project.stored(), outcome.stderr.count("error:")) == (2, None, 4)
    for words in ("Did you mean 'exact_match'?", "from 0 to 1", "no corpus score", "no experiment 'lost'"):
        assert words in outcome.stderr


def test_beside_a_function_only_a_likely_slip_is_refused(project):
    options = {"metrics": {"cites_policy": {}}}
    assert run_scores(project, [{}], options=options, gate=[{"metric": "cites_polcy", "mean": 1}]).code == 2
    scores = [{"cites_policy": True, "cites_policy2": True}]
    assert run_scores(project, scores, options=options, gate=[{"metric": "cites_policy2", "mean": 1}]).code == 0


def test_gate_refuses_to_judge_without_a_sound_rule(project):
    run_matches(project, "+")
    for flags in ([], ["--rule", "{"], ["--rule", "metric: nope, mean: 1"], ["--rule", "metric: x"]):
        outcome = project.cli("gate", "trial", *flags)
        assert (outcome.code, "--rule" in outcome.stderr) == (2, True)


def test_previous_is_the_latest_whole_run_that_passed(project):
    first = run_matches(project, "+" * 12, "--id", "good", gate=NO_DROP)
    assert (first.code, first.json["gate"]["rules"][0]["verdict"]) == (0, "skipped")
    assert "no baseline yet" in project.cli("show", "good").stdout
    assert run_matches(project, "-" * 12, "--limit", 2, gate=NO_DROP).code == 0
    assert project.cli("rescore", "good", "trial.yaml").code == 0
    for _ in range(2):
        gate = run_matches(project, "+++" + "-" * 9, gate=NO_DROP).json["gate"]
        assert (gate["verdict"], gate["baseline"], project.stored().baseline_pk) == (
            "fail",
            "good",
            project.stored("good").pk,
        )
    assert (gate["rules"][0]["observed"], gate["rules"][0]["offenders"][0]["example_id"]) == (0.75, "e3")
    with project.store() as db:
        assert baselines.baselines_in_use(db) == {"good"}
        experiments.remove(db, experiments.find(db, "good"))
    assert project.cli("gate", "trial").code == 1


def test_a_pin_sees_the_small_drops_that_add_up(project, any_store):
    for lost in (0, 4, 8):
        assert run_matches(project, "-" * lost + "+" * (16 - lost), "--id", f"lost{lost}", gate=NO_DROP).code == 0
    assert project.cli("gate", "lost8", "--baseline", "pinned").code == 2
    assert (project.cli("pin", "lost4").code, project.cli("pin", "lost0").code) == (0, 0)
    assert not project.stored("lost4").pinned
    with project.store() as db:
        assert baselines.baselines_in_use(db) == {"lost0", "lost8"}
    assert project.cli("gate", "lost8", "--baseline", "pinned").code == 1
    for choice, expected in (("pinned", None), ("trial", "lost8"), ("lost0", "lost0")):
        gate = run_matches(project, "+", name="other", gate=NO_DROP, baseline=choice).json["gate"]
        assert gate["baseline"] == expected
    assert run_matches(project, "-" * 8 + "+" * 8, gate=NO_DROP, baseline="pinned").code == 1
    project.cli("pin", "trial", "--clear")
    assert not project.stored("lost0").pinned


def test_a_new_metric_skips_max_drop_but_a_baseline_with_nothing_to_pair_gives_no_verdict(project):
    run_scores(project, [{"x": 1}, "error"], max_errors=1)
    rules = [{"metric": "x", "max_drop": 0}, {"metric": "y", "max_drop": 0}]
    gate = run_scores(project, ["error", {"x": 1, "y": 1}], gate=rules, max_errors=1).json["gate"]
    assert [rule["verdict"] for rule in gate["rules"]] == ["inconclusive", "skipped"]


@pytest.mark.parametrize("trials", [1, 3])
def test_trials_with_no_gate_do_not_hide_a_drop_in_silence(project, trials):
    run_matches(project, "+" * 30, "--id", "good", gate=NO_DROP)
    for _ in range(trials):
        run_matches(project, "-" * 30)
    hidden = run_matches(project, "-" * 30, gate=NO_DROP).json["gate"]
    assert (hidden["verdict"], ["--baseline good" in each for each in hidden["warnings"]]) == ("pass", [True])
    assert run_matches(project, "-" * 30, gate=NO_DROP).json["gate"]["warnings"] == []


def test_a_metric_that_sounds_better_when_lower_is_not_gated_backwards_in_silence(project):
    scores = {"error_rate": 0.3, "p95_latency_ms": 9, "no_errors": 0.3, "error_handling": 0.3, "has_error": True}
    gate = [{"metric": key, "mean": 0.05} for key in scores]
    warnings = run_scores(project, [scores] * 2, gate=gate).json["gate"]["warnings"]
    assert [each.split()[5] for each in warnings] == ["error_rate", "p95_latency_ms"]
    lower = run_scores(project, [scores] * 2, gate=gate, options={"higher_is_better": False}).json["gate"]
    assert (lower["verdict"], lower["warnings"]) == ("fail", [])
    project.write("overall.py", "def error_rate(outputs):\n    return 0.3")
    overall = run_matches(project, "++", summary_evaluators=["overall:error_rate"], gate=gate[:1]).json["gate"]
    assert overall["warnings"] == warnings[:1]


def test_no_figure_is_rounded_onto_a_bar_that_it_missed(project):
    run_scores(
        project, [{"x": 0.79996}] * 3, options={"threshold": 0.8}, gate=[{"metric": "x", "mean": 0.8, "pass_rate": 1}]
    )
    shown = project.cli("show", "trial").stdout
    assert (shown.count("e0: 0.79996"), shown.count("0.79996 over"), " 0.800 " in shown) == (2, 1, False)


def test_a_drop_in_labels_names_the_labels(project):
    project.write("grades.py", "def grade(response):\n    return {'value': response, 'passed': response == 'yes'}\n")
    for pattern in ("+" * 10, "-" * 10):
        run_matches(
            project, pattern, evaluators=[{"function": "grades:grade"}], gate=[{"metric": "grade", "max_drop": 0}]
        )
    assert "e0: yes to no" in project.cli("gate", "trial").stdout
