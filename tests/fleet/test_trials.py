"""Clusters and pass^k, in one process and on a fleet."""

import pytest

from decisions.recorded import matches


def test_a_clusters_rows_and_their_repetitions_are_the_trials_of_one_task(project, mode):
    rows = matches("++-+?--", task="aaabbcc")  # with two repetitions: 4 passes of 6, 2 of 4, and 0 of 4
    summary = project.run(rows, *mode, evaluators=["exact_match"], cluster="task", repetitions=2).json
    metric = summary["metrics"]["exact_match"]
    assert metric["pass_all"] == pytest.approx({"1": 7 / 18, "2": (6 / 15 + 1 / 6) / 3, "3": 1 / 15, "4": 1 / 45})
    assert metric["pass_at"] == pytest.approx({"1": 7 / 18, "2": (14 / 15 + 5 / 6) / 3, "3": 2 / 3, "4": 2 / 3})
    assert (metric["pass_at_k"], metric["pass_all_k"], metric["clusters"]) == pytest.approx((3 / 7, 3 / 7, 3))
    shown = " ".join(project.cli("show", "trial").stdout.split())
    assert "exact_match pass^k 38.9% 18.9% 6.7% 2.2%" in shown
    assert "42.9% 58.9% 18.9%" in shown  # the table of metrics has the same pass@2 and pass^2
    assert "3 by task (2 to 3 examples each" in shown
