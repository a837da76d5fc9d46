"""`classification` gives scikit-learn's figures, in one process and on a fleet."""

import random

import pytest
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score, precision_recall_fscore_support


def random_rows(seed, classes, count):
    """The first class is never predicted, and two predictions are no class of the references."""
    generator, names = random.Random(seed), [f"class {number}" for number in range(classes)]
    rows = []
    for number in range(count):
        [reference] = generator.choices(names, range(classes, 0, -1))
        is_right = reference != names[0] and generator.random() < 0.6
        said = reference if is_right else generator.choice([*names[1:], "stray", "not sure"])
        rows.append({"id": number, "reference": reference, "said": said, "half": number % 2})
    return rows


def assert_as_scikit_learn(metric, rows, labels=None):
    truth, said = [row["reference"] for row in rows], [row["said"] for row in rows]
    corpus, names = metric["corpus"], labels or sorted({*truth, *said})
    assert metric["mean"] == pytest.approx(accuracy_score(truth, said))
    assert corpus["score"] == pytest.approx(f1_score(truth, said, labels=labels, average="macro"), abs=1e-12)
    figures = zip(*precision_recall_fscore_support(truth, said, labels=names, zero_division=0), strict=True)
    assert corpus["classes"] == {
        name: pytest.approx(dict(zip(("precision", "recall", "f1", "support"), each, strict=True)))
        for name, each in zip(names, figures, strict=True)
    }
    table = [[corpus["confusion"].get(row, {}).get(column, 0) for column in names] for row in names]
    assert table == confusion_matrix(truth, said, labels=names).tolist()
    assert sum(sum(row.values()) for row in corpus["confusion"].values()) == metric["scored"] == len(rows)


def test_random_labels_get_the_figures_of_scikit_learn(project, mode):
    for seed, classes, count in ((1, 2, 30), (2, 5, 200), (3, 77, 300)):
        rows = random_rows(seed, classes, count)
        listed = sorted({row["reference"] for row in rows})
        evaluators = ["classification", {"classification": {"key": "listed", "classes": listed}}]
        metrics = project.run(rows, *mode, evaluators=evaluators).json["metrics"]
        assert_as_scikit_learn(metrics["classification"], rows)
        assert_as_scikit_learn(metrics["listed"], rows, listed)
        classes = metrics["classification"]["corpus"]["classes"]
        assert classes["class 0"]["recall"] == classes["stray"]["support"] == 0


def test_so_do_repetitions_slices_parts_rescores_archives_and_references_from_a_function(project):
    rows = random_rows(4, 12, 60)
    project.write("labels.py", "def of(example):\n    return example.inputs['truth']\n")
    project.write("model.py", "def say(inputs):\n    return inputs['said']\n")
    keys = {"evaluators": ["classification"], "target": {"function": "model:say"}}

    def metric(outcome):
        return outcome.json["metrics"]["classification"]

    assert_as_scikit_learn(metric(project.run(rows, repetitions=2, **keys)), rows * 2)
    assert_as_scikit_learn(metric(project.run(rows, "--where", "half=1", **keys)), rows[1::2])
    sample = metric(project.run(rows, "--sample", 8, **keys))
    assert_as_scikit_learn(sample, [rows[int(row["example_id"])] for row in project.export()])

    whole = metric(project.run(rows, "--id", "whole", **keys))
    assert_as_scikit_learn(metric(project.cli("rescore", "whole", "trial.yaml", "--json")), rows)
    assert project.cli("export", "whole", "--format", "archive", "-o", "whole.evalfleet").code == 0
    other = ("--db", "sqlite:///other.db")
    assert project.cli("import", "whole.evalfleet", *other).code == 0
    shown = project.cli("show", "whole", "--by", "half", "--json", *other)
    assert metric(shown) == whole
    for part in shown.json["by"]["slices"]:
        assert_as_scikit_learn(part["metrics"]["classification"], rows[int(part["value"]) :: 2])

    hidden = [{"id": row["id"], "truth": row["reference"], "said": row["said"]} for row in rows]
    assert metric(project.run(hidden, contexts={"reference": {"function": "labels:of"}}, **keys)) == whole
