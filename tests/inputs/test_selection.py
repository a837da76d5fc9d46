"""Running a part of a dataset."""

import pytest

from evalfleet import Refused, evaluate

ROWS = [
    {"id": f"e{n}", "query": "q", "topic": "abc"[n % 3], "reference": "x", "said": "x" if n % 10 else "y"}
    for n in range(60)
]
FAILED = [f"e{n}" for n in range(0, 60, 10)]


def chosen(project, *flags, rows=ROWS, **keys):
    outcome = project.run(rows, *flags, evaluators=["exact_match"], **keys)
    assert outcome.code == 0, outcome.stderr
    return [row["example_id"] for row in project.export(outcome.json["id"])]


def test_a_sample_depends_on_the_seed_and_the_ids_alone(project):
    sample = chosen(project, "--sample", 10)
    assert len(sample) == 10
    assert sample != [row["id"] for row in ROWS[:10]]
    assert chosen(project, "--sample", 10, "--seed", 0, rows=ROWS[::-1]) == sample[::-1]
    assert chosen(project, "--sample", 10, "--seed", 1) != sample
    assert set(chosen(project, "--sample", 20)) > set(sample)


def test_rows_without_ids_keep_the_ids_that_the_whole_dataset_gives_them(project):
    rows = [{"query": f"q{n}", "reference": "x", "said": "x", "topic": "ab"[n % 2]} for n in range(6)]
    assert chosen(project, "--where", "topic=b", rows=rows) == chosen(project, rows=rows)[1::2]


def test_the_options_combine(project):
    assert chosen(project, "--where", "topic=b", "--limit", 2) == ["e1", "e4"]
    assert chosen(project, "--where", "topic=b", "--where", "topic=c", "--where", "said=y") == [
        "e10",
        "e20",
        "e40",
        "e50",
    ]
    sampled = chosen(project, "--where", "topic=a", "--sample", 5)
    assert [int(each[1:]) % 3 for each in sampled] == [0] * 5


def test_a_value_that_is_spelt_in_another_way_is_not_left_out_in_silence(project):
    rows = [{"query": "q", "said": "x", "topic": topic} for topic in ("tax", "Tax", "Tax", "tax.", "taxi")]
    summary = project.run(rows, "--where", "topic=tax").json
    assert summary["items"]["total"] == 1
    assert [each for each in summary["warnings"] if "--where" in each] == [
        "--where leaves out 2 examples whose topic is spelt 'Tax'.",
        "--where leaves out 1 example whose topic is spelt 'tax.'.",
    ]


def test_only_failed_takes_what_failed_or_errored_from_the_dataset_as_it_now_is(project):
    project.run([*ROWS, {"id": "lost", "query": "q", "reference": "x"}], "--id", "first", evaluators=["exact_match"])
    fixed = [row | {"said": "x"} for row in [*ROWS[1:], {"id": "lost", "query": "q", "reference": "x"}]]
    summary = project.run(fixed, "--only-failed", "first", evaluators=["exact_match"]).json
    assert [row["example_id"] for row in project.export()] == [*FAILED[1:], "lost"]
    assert summary["metrics"]["exact_match"]["mean"] == 1
    assert ["run them all" in summary["warnings"][0], "no longer has 1 of the 7" in summary["warnings"][1]] == [
        True
    ] * 2


def test_only_failed_of_a_matrix_gives_every_variant_what_any_failed(project):
    rows = [row | {"other": "y" if row["id"] == "e7" else "x"} for row in ROWS]
    keys = {"matrix": {"target.column": ["said", "other"]}, "evaluators": ["exact_match"]}
    project.run(rows, **keys)
    board = project.run(rows, "--only-failed", "trial", **keys).json
    assert [entry["items"]["total"] for entry in board["entries"]] == [7, 7]


@pytest.mark.parametrize("flags", [["--sample", 50], ["--where", "said=x"], ["--only-failed", "whole"]])
def test_a_part_is_never_previous(project, flags):
    keys = {"evaluators": ["exact_match"], "gate": [{"metric": "exact_match", "max_drop": 0.5}]}
    project.run(ROWS, "--id", "whole", **keys)
    assert project.run(ROWS, *flags, **keys).json["gate"]["baseline"] == "whole"
    assert project.run(ROWS, **keys).json["gate"]["baseline"] == "whole"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--where", "topci=a"], "Did you mean 'topic'?"),
        (["--where", "topic=A"], "Its values are: 'a', 'b', 'c'."),
        (["--where", "topic"], "is not COLUMN=VALUE"),
        (["--where", "topic=b", "--where", "id=e0"], "No example is left"),
        (["--seed", 3], "Give the sample's size too."),
        (["--only-failed", "nothing"], "There is no experiment 'nothing'"),
        (["--only-failed", "clean"], "no item of clean failed or errored"),
        (["--only-failed", "foreign"], "the dataset has none of the 1 example"),
    ],
)
def test_a_selection_of_nothing_is_refused(project, flags, message):
    project.run(ROWS[1:3], "--id", "clean", evaluators=["exact_match"])
    project.run([ROWS[0] | {"id": "z"}], "--id", "foreign", evaluators=["exact_match"])
    outcome = project.run(ROWS, *flags, evaluators=["exact_match"])
    assert (outcome.code, message in outcome.stderr) == (2, True), outcome.stderr


def test_python_takes_the_same_options(project):
    def ids(**options):
        return [row["example"].id for row in evaluate({"column": "said"}, ROWS, ["exact_match"], **options)]

    assert ids(sample=10, seed=1) == chosen(project, "--sample", 10, "--seed", 1)
    assert ids(where={"topic": ["b", "c"], "said": "y"}) == ["e10", "e20", "e40", "e50"]
    assert ids(only_failed=evaluate({"column": "said"}, ROWS, ["exact_match"])) == FAILED
    for options in ({"sample": 0.1}, {"where": lambda row: True}, {"where": {"topic": []}}):
        with pytest.raises(Refused):
            ids(**options)
