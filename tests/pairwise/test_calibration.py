"""`calibrate`: a metric against people's labels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from evalfleet_collector.analysis.calibration.agreement import agreement, best_threshold

VERDICTS = """
    def verdict(outputs):
        return outputs["output"]
"""


def record(project, pairs, options=None, **keys):
    """Runs (label, verdict) pairs, with each verdict as the metric `verdict`. A verdict of None errors."""
    project.write("verdicts.py", VERDICTS)
    rows = [{"id": f"r{n}", "query": "q", "people": label, "said": said} for n, (label, said) in enumerate(pairs)]
    function = {"path": "verdicts:verdict", **({"metrics": {"verdict": options}} if options else {})}
    project.run(rows, evaluators=[{"function": function}], **keys)


def calibrate(project, *flags, metric="verdict", labels="people"):
    return project.cli("calibrate", "trial", "--metric", metric, "--labels", labels, *flags)


def test_the_figures_are_those_of_the_confusion_table_with_errors_and_blanks_apart(project, any_store):
    pairs = [("yes", True)] * 20 + [("Yes ", False)] * 5 + [("NO", True)] * 10 + [("no", False)] * 15
    record(project, [*pairs, ("yes", None), ("yes", None), ("", True), (None, None), (" ", False)])
    found = calibrate(project, "--json").json
    assert found["items"] == {"total": 55, "compared": 50, "errored": 2, "unlabelled": 3, "unscored": 0}
    assert found["confusion"] == {"yes": {"yes": 20, "NO": 5}, "NO": {"yes": 10, "NO": 15}}
    assert [found[name] for name in ("accuracy", "balanced_accuracy", "kappa")] == pytest.approx([0.7, 0.7, 0.4])
    assert found["accuracy_ci95"] == pytest.approx(stats.binomtest(35, 50).proportion_ci(method="wilson"))
    assert [row["example_id"] for row in found["disagreements"]] == [f"r{n}" for n in range(20, 30)]
    shown = calibrate(project).stdout
    assert "50/55 items compared; left out: 2 errored, 3 unlabelled" in shown
    assert "0.400" in shown


def test_a_judge_that_always_says_the_same_has_no_skill(project):
    record(project, [("[b]good\x1b[2J", "bad")] * 18 + [("bad", "bad")] * 25)
    for flags in ([], ["--positive", "bad"]):
        found = calibrate(project, "--json", *flags).json
        assert found["accuracy"] == found["majority_accuracy"] == pytest.approx(25 / 43)
        assert (found["balanced_accuracy"], found["kappa"]) == pytest.approx((0.5, 0))
    assert "[b]good\\x1b[2J" in calibrate(project).stdout


@pytest.mark.parametrize("written", [int, str])
def test_verdicts_of_one_and_two_are_not_recoded(project, written):
    record(project, [(label, written(said)) for label, said in [(1, 1)] * 4 + [(2, 2)] * 4 + [("1", 2), ("2.0", 1)]])
    for flags in ([], ["--positive", "1"], ["--positive", "2"]):
        assert calibrate(project, "--json", *flags).json["kappa"] == pytest.approx(0.6)


def test_a_scale_gets_rank_correlations_and_its_widest_gaps_first(project):
    pairs = [(1, 1), (2, 2), (2, 3), (3, 4), (3, 4), (4, 5), (5, 5), (5, 1), (4, 5), (1, 3)]
    record(project, pairs, {"threshold": 4})
    found, (labels, values) = calibrate(project, "--json").json, zip(*pairs, strict=True)
    assert found["accuracy"] == pytest.approx(0.3)
    assert found["rank_correlation"] == pytest.approx(
        {"spearman": stats.spearmanr(labels, values).statistic, "kendall": stats.kendalltau(labels, values).statistic}
    )
    assert [row["example_id"] for row in found["disagreements"][:2]] == ["r7", "r9"]
    assert (found["best_threshold"]["threshold"], found["best_threshold"]["accuracy"]) == (5, 0.9)
    assert calibrate(project, "--json", "--positive", "4", "--positive", "5").json["accuracy"] == pytest.approx(0.7)


def test_the_best_threshold_honours_the_direction_and_can_be_copied(project):
    pairs = [("safe", 0.05), ("safe", 0.2), ("safe", 0.4123456), ("harmful", 0.47), ("harmful", 0.9)]
    record(project, pairs, {"threshold": 0.1, "higher_is_better": False})
    found = calibrate(project, "--json", "--positive", "safe").json
    assert found["accuracy"] == pytest.approx(0.6)
    assert (found["best_threshold"]["threshold"], found["best_threshold"]["kappa"]) == (0.42, pytest.approx(1))
    assert [row["example_id"] for row in found["disagreements"]] == ["r2", "r1"]
    assert "at 0.42 or below" in calibrate(project, "--positive", "safe").stdout


def test_a_number_with_no_threshold_has_no_accuracy_of_its_own(project):
    record(project, [(True, 0.9), (True, 0.3), (False, 0.4), (False, 0.1), (True, 0.8)])
    found = calibrate(project, "--json").json
    assert (found["accuracy"], found["best_threshold"]["accuracy"]) == (None, 0.8)
    assert [row["example_id"] for row in found["disagreements"]] == ["r1"]


def test_repetitions_do_not_narrow_the_interval(project):
    record(project, [(True, True)] * 8 + [(True, False)] * 2, repetitions=3)
    found = calibrate(project, "--json").json
    assert found["items"]["compared"] == 30
    assert found["accuracy_ci95"] == pytest.approx(stats.binomtest(8, 10).proportion_ci(method="wilson"))
    assert len(found["disagreements"]) == 2


def test_what_is_unclear_is_refused_with_the_way_out(project):
    record(project, [("grounded", True), ("invented", False)] * 60)
    refusals = {
        "Did you mean 'verdict'?": calibrate(project, metric="verdikt"),
        "Did you mean 'people'?": calibrate(project, labels="peopel"),
        "Did you mean 'grounded'?": calibrate(project, "--positive", "grunded"),
        "with --positive": calibrate(project),
        "more than 100 different values": calibrate(project, labels="id"),
    }
    for words, outcome in refusals.items():
        assert (outcome.code, outcome.stdout) == (2, "")
        assert words in outcome.stderr


@given(st.lists(st.tuples(st.booleans(), st.floats(-3, 3).map(lambda x: round(x, 2))), min_size=2, max_size=25))
def test_no_threshold_has_a_higher_kappa_than_the_best(pairs):
    good, values = map(np.array, zip(*pairs, strict=True))

    def kappa(bar):
        return agreement(good.astype(int), (values >= bar).astype(int), ["no", "yes"], len(good)).kappa

    bar = best_threshold(good, values, None)
    if len(set(good)) == 1 or len(set(values)) == 1:
        assert bar is None
    else:
        assert kappa(bar) == pytest.approx(max(map(kappa, values)))
