"""Clusters and pass^k, in one process and on a fleet, with either database."""

import pytest

from decisions.recorded import matches

KEYS = {"evaluators": ["exact_match"], "cluster": "task"}


def shown(project):
    return " ".join(project.cli("show", "trial").stdout.split())


def test_a_clusters_rows_are_the_trials_of_one_task(project, mode, any_store):
    rows = matches("++-++?---+", task="aaaabbbccc")  # 3 passes of 4, 1 of 3 with an error, and 1 of 3
    metric = project.run(rows, *mode, **KEYS).json["metrics"]["exact_match"]
    assert metric["pass_all"] == pytest.approx({"1": 17 / 36, "2": 1 / 6, "3": 1 / 12})
    assert metric["pass_at"] == pytest.approx({"1": 17 / 36, "2": 7 / 9, "3": 1})
    for words in ("pass^k 47.2% 16.7% 8.3%", "no score counts as not passed", "3 by task (3 to 4 examples each"):
        assert words in shown(project)


def test_repetitions_stay_the_trials_of_their_example_in_a_cluster(project):
    summary = project.run(matches("+-" * 4, task="aaaabbbb"), **KEYS, repetitions=3).json
    metric = summary["metrics"]["exact_match"]
    assert metric["pass_at"] == metric["pass_all"] == {"1": 0.5, "2": 0.5, "3": 0.5}  # an answer never varies
    assert (metric["clusters"], summary["clusters"]["are_tasks"]) == (2, False)
    assert "24/24 50.0% 50.0% 50.0%" in shown(project)
    assert "no score" not in shown(project)
