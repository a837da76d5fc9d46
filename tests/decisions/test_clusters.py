"""Rows that are not independent. Copies of a row tell nothing new, so they must give the figures of the row alone."""

import json
import math

import numpy as np
import pytest

from decisions import cluster_simulation, simulation
from decisions.recorded import matches, run_matches
from evalfleet import evaluate, evaluate_comparative
from evalfleet_collector.stats.intervals import wilson
from evalfleet_collector.stats.paired import most_significant_loss, paired_mean
from evalfleet_collector.stats.trials import chance_of_all
from evalfleet_collector.stats.units import Units

SENTENCE = "the refund for your order takes five working days"
EXACT = {"evaluators": ["exact_match"]}


def tasks(pattern, copies):
    """Each mark is a task, whose copies are spread through the file."""
    rows = matches(pattern * copies, task=[*range(len(pattern))] * copies)
    for row in rows:
        row["said"] = SENTENCE if row["said"] == "yes" else SENTENCE[: 15 + row["task"]]
        row |= {"reference": SENTENCE} if "reference" in row else {}
        row |= {"half": row["task"] % 2, "label": row["task"] % 3 > 0}
    return rows


def figures_in(value):
    """Yields every interval and p-value of a command's JSON."""
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if key in ("ci95", "accuracy_ci95", "bounds", "p_value"):
            yield from np.ravel(inner or []).tolist()
        elif isinstance(inner, dict | list):
            yield from figures_in(inner)


def test_copies_in_a_cluster_change_no_interval_or_verdict_of_any_command(project):
    gate = [{"metric": "exact_match", "max_drop": 0.1}, {"metric": "bleu", "max_drop": 0, "corpus": True}]
    found = {}
    for name, copies, keys in (("single", 1, {}), ("clustered", 5, {"cluster": "task"}), ("ignored", 5, {})):
        keys |= {"name": name, "evaluators": ["exact_match", "bleu", "classification"], "gate": gate}
        old, new = f"{name}-old", f"{name}-new"
        project.run(tasks("+++++++++++++++--++-", copies), "--id", old, **keys)
        found[name] = [
            project.run(tasks("--+-+-++-++++++-+++-", copies), "--id", new, **keys).json,
            project.cli("show", new, "--by", "half", "--json").json,
            project.cli("compare", old, new, "--json").json,
            project.cli("leaderboard", old, new, "--json").json,
            project.cli("leaderboard", old, new, "--metric", "bleu", "--json").json,
            project.cli("calibrate", new, "--metric", "exact_match", "--labels", "label", "--json").json,
        ]
    for single, clustered, ignored in zip(*found.values(), strict=True):
        assert list(figures_in(clustered)) == pytest.approx(list(figures_in(single)))
        assert list(figures_in(ignored)) != pytest.approx(list(figures_in(single)))
    single, clustered, ignored = (each[0]["gate"] for each in found.values())
    assert [gate["verdict"] for gate in (single, clustered, ignored)] == ["inconclusive", "inconclusive", "fail"]
    needed = single["rules"][0]["examples_needed"]
    assert f"about {5 * needed:,} examples in {needed} clusters" in clustered["rules"][0]["message"]


def test_errored_rows_are_tried_with_their_clusters(project):
    keys = {**EXACT, "cluster": "task", "gate": [{"metric": "exact_match", "max_drop": 0}], "max_errors": 0.5}
    project.run(tasks("+" * 20, 5), **keys)
    assert project.run(tasks("??" + "+" * 18, 5), "--id", "two", **keys).code == 0  # ten rows, but two tasks
    assert project.run(tasks("?" * 7 + "+" * 13, 5), "--baseline", "two", **keys).code == 0  # five more tasks
    assert project.run(tasks("?" * 9 + "+" * 11, 5), "--baseline", "two", **keys).code == 3


def test_a_drop_over_too_few_clusters_never_passes(project):
    keys = {**EXACT, "cluster": "task", "gate": [{"metric": "exact_match", "max_drop": 0}]}
    first = project.run(tasks("+", 50), **keys).json
    assert first["metrics"]["exact_match"]["ci95"] == pytest.approx(wilson(1, 1))
    assert "every row has the same 'task'" in first["warnings"][0]
    assert project.run(tasks("+", 50), **keys).code == 0
    assert project.run(tasks("-", 50), **keys).json["gate"]["verdict"] == "inconclusive"


def test_a_cell_names_its_cluster_however_it_is_written(project):
    cells = [1, "1", 1.0, " 1.0 ", "x", "X", "", None, ["a", "b"], ["a", "c"], ["a", "b"], 0, 0]
    summary = project.run(matches("+" * 13, **{"Task ID": cells}), **EXACT, cluster="task_id").json
    assert (summary["clusters"]["count"], summary["clusters"]["largest"]) == (8, 4)
    assert list(summary["metrics"]["exact_match"]["pass_all"]) == ["1"]
    for warning, words in zip(summary["warnings"], ("blank in 2 examples", "only in case", "8 clusters"), strict=True):
        assert words in warning
    project.write(
        "table.csv", "\ufeffquery,said,about\r\n" + "".join(f"q{n},a,{{'doc': {n // 2}}}\r\n" for n in range(20))
    )
    table = project.run([], dataset="table.csv", evaluators=["non_empty"], cluster="about.doc").json
    assert (table["clusters"]["count"], table["warnings"]) == (10, [])


def test_a_column_that_clusters_nothing_is_refused_or_warned_of(project):
    rows = matches("++-+", task=[1, 1, 2, 2], notes=[""] * 4)
    for column, words in (("taks", "Did you mean 'task'?"), ("notes", "blank in every row"), ("task.id", "no column")):
        outcome = project.cli("check", project.experiment(rows, **EXACT, cluster=column))
        assert outcome.code == 2
        assert words in outcome.stdout + outcome.stderr
    unique = project.run(rows, **EXACT, cluster="id").json
    assert "no two rows of this run share" in unique["warnings"][0]
    assert (unique["clusters"], unique["metrics"]) == (None, run_matches(project, "++-+").json["metrics"])
    assert "a part of a cluster" in project.run(rows, "--sample", 3, **EXACT, cluster="task").json["warnings"][-1]


def test_clusters_follow_rescores_archives_exports_and_either_side_of_a_comparison(project):
    def clusters(*command):
        return project.cli(*command, "--json").json["metrics"]["exact_match"]["clusters"]

    project.run(tasks("+" * 12, 3), "--id", "plain", **EXACT)
    project.run(tasks("-" * 4 + "+" * 8, 3), "--id", "halves", **EXACT, cluster="half")
    project.write("again.yaml", "evaluators: [exact_match]")
    assert clusters("rescore", "plain", "again.yaml", "--set", "cluster=task", "--id", "tasks") == 12
    assert clusters("rescore", "tasks", "again.yaml") == 12
    assert clusters("rescore", "tasks", "again.yaml", "--set", "cluster=id") is None
    project.cli("export", "tasks", "--format", "archive", "-o", "tasks.evalfleet")
    for base, candidate, count in (("tasks.evalfleet", "plain", 12), ("plain", "halves", 2), ("halves", "tasks", 12)):
        [comparison] = project.cli("compare", base, candidate, "--json").json["comparisons"]
        assert comparison["metrics"]["exact_match"]["clusters"] == count
        assert "uses those clusters" in comparison["notes"][-1]
    for order in (("plain", "tasks", "halves"), ("halves", "tasks", "plain")):
        board = project.cli("leaderboard", *order, "--json").json
        assert (board["clusters"], [entry["tied_with_best"] for entry in board["entries"]]) == (2, [True] * 3)
    gate = project.cli("gate", "plain", "--baseline", "tasks", "--rule", "{metric: exact_match, max_drop: 0}", "--json")
    assert "tasks is clustered by task, unlike plain" in gate.stdout
    for format in ("dataset", "jsonl"):
        project.cli("export", "tasks", "--format", format, "-o", "saved.jsonl")
        assert clusters("run", project.experiment([], dataset="saved.jsonl", **EXACT, cluster="task")) == 12


def longer(outputs):
    return [len(json.dumps(each)) for each in outputs]


def test_python_takes_cluster_and_a_pairwise_judge_inherits_it(project):
    rows = [{"inputs": {"n": n}, "metadata": {"task": n % 3}} for n in range(30)]
    base = evaluate(lambda inputs: "a", data=rows, evaluators=["non_empty"], cluster="task")
    assert base.summary.metrics["non_empty"].pass_all["10"] == 1
    candidate = evaluate(lambda inputs: "aa", data=[{"inputs": row["inputs"]} for row in rows])
    preference = evaluate_comparative([base, candidate], [longer]).preferences["longer"]
    assert (preference.wins, preference.preferred) == (30, None)
    assert preference.clusters == 3
    assert preference.ci95 == pytest.approx(wilson(3, 3))


def conversation(topic, *replies):
    turns = [(("user", f"{topic} {n}"), ("assistant", reply)) for n, reply in enumerate(replies)]
    return [{"role": role, "content": text} for turn in turns for role, text in turn]


def test_the_turns_of_a_conversation_are_a_cluster_but_not_trials(project):
    chats = [conversation("a", "yes", "yes"), conversation("b", "no", "no"), conversation("b", "yes", "yes")]
    rows = [{"said": chat, "reference": "yes", "user": n // 2} for n, chat in enumerate(chats)]  # two share an id
    summary = project.run(rows, "--id", "turns", **EXACT, split="per_turn", repetitions=2).json
    metric = summary["metrics"]["exact_match"]
    assert (metric["ci95"], list(metric["pass_all"])) == (pytest.approx(wilson(2, 3)), ["1", "2"])
    project.write("again.yaml", "{evaluators: [exact_match], split: full}")
    assert project.cli("rescore", "turns", "again.yaml", "--id", "again", "--json").json["clusters"]["count"] == 3
    assert evaluate_comparative(["turns", "again"], [longer]).summary.clusters.count == 3
    by_user = project.run(rows, **EXACT, split="per_turn", cluster="user").json["metrics"]["exact_match"]
    assert (by_user["clusters"], by_user["pass_all"]) == (2, None)
    own = [{"id": f"bug#{n}", "turn": n, "said": "yes", "reference": "yes"} for n in (1, 2, 3)]
    assert project.run(own, **EXACT, split="per_turn").json["clusters"] is None
    named = [row | {"id": f"bug#{n}"} for n, row in enumerate(rows)]
    assert project.run(named, **EXACT, split="per_turn").json["clusters"]["count"] == 3


def test_a_thousand_trials_give_the_exact_chances():
    hits, trials = [1000, 990, 3, 1500], [1000, 1000, 1000, 2000]
    exact = [
        np.mean([math.comb(c, k) / math.comb(n, k) for c, n in zip(hits, trials, strict=True)]) for k in range(1, 1001)
    ]
    assert chance_of_all(np.array(hits, float), np.array(trials, float)) == pytest.approx(exact)


@pytest.mark.parametrize("measure", [cluster_simulation.coverage, cluster_simulation.paired_coverage])
@pytest.mark.parametrize(("kind", "sizes"), [("pass or fail", "8 each"), ("continuous", "1 to 15")])
def test_intervals_cover_despite_strongly_correlated_clusters(measure, kind, sizes):
    clustered, ignoring = measure(kind, sizes, 100, 0.5, 1000)
    assert 0.93 <= clustered <= 0.97
    assert ignoring < 0.75


def test_equal_scores_in_unequal_clusters_are_not_certain():
    units = Units.of(np.array([0, 0, 0, 1, 2, 2, 2, 2, 2, 2, 2]))
    low, high = units.interval(np.full(11, 0.1), np.ones(11), None, None)
    assert high - low > 0.1


def test_no_scores_of_errored_rows_in_unequal_clusters_show_a_surer_drop_than_the_one_that_is_tried():
    generator, alarms = np.random.default_rng(7), 0
    for _ in range(400):
        sizes = generator.integers(1, 12, generator.integers(8, 40))
        units, size = Units.of(np.arange(len(sizes)).repeat(sizes)), 10 ** generator.uniform(-3, -0.4)
        base = generator.random(units.examples)
        losses = units.for_each_example(generator.normal(generator.uniform(0, 1.5), 1, units.count))
        candidate = (base - size * losses).clip(0, 1)
        errored = units.for_each_example(generator.random(units.count) < generator.choice([0.03, 0.2, 0.9]))
        lowest, highest = (np.where(errored, end, candidate) for end in (0.0, 1.0))
        if simulation.verdict(paired_mean(base, candidate, 1, units)).verdict == "fail":
            alarms += 1
            assert simulation.verdict(most_significant_loss(base, lowest, highest, 1, False, units)).verdict == "fail"
    assert alarms > 100


def test_a_collapse_never_passes_where_several_rules_leave_too_few_clusters(project):
    keys = ["exact_match", "contains", "classification"]
    keys = {"evaluators": keys, "cluster": "task", "gate": [{"metric": key, "max_drop": 0} for key in keys]}
    project.run(tasks("+" * 6, 20), **keys)
    assert project.run(tasks("-" * 6, 20), **keys).json["gate"]["verdict"] == "inconclusive"


def test_a_run_of_some_rows_warns_only_where_it_may_cut_a_tasks_trials(project):
    def warned(*flags, **keys):
        warnings = project.run(rows, *flags, **EXACT, cluster="task", **keys).json["warnings"]
        return " ".join(warning for warning in warnings if warning.startswith("cluster"))

    rows = tasks("+" * 24, 2) + [row | {"id": f"f{n}"} for n, row in enumerate(tasks("-" * 24, 2))]
    assert not warned("--id", "whole")
    assert "the rows that passed are left out" in warned("--only-failed", "whole")
    assert "a part of a cluster" in warned("--sample", 50)
    assert not warned("--sample", 50, repetitions=2)
    rows.pop(0)
    assert not warned("--where", "half=0")
