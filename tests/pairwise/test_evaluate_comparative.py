"""Pairwise judging with users' functions."""

import json

import pytest

from evalfleet import Client, Refused, evaluate, evaluate_comparative

ROWS = [{"inputs": {"n": n}, "outputs": {"answer": "x" * n}, "metadata": {"kind": "k"}} for n in range(1, 9)]


@pytest.fixture
def sides(project):
    """Eight answers of four letters, and eight of one to eight."""
    return evaluate(lambda inputs: "yyyy", data=ROWS), evaluate(lambda inputs: "x" * inputs["n"], data=ROWS)


def counts(preference):
    return preference.wins, preference.ties, preference.losses, preference.errored


def test_every_form_of_function_is_called_in_both_orders(sides):
    def longer(outputs):
        return [len(each["output"]) for each in outputs]

    def by_run(runs, example):
        assert "_pair" not in example.metadata
        return {"key": "right", "scores": {run.id: run.outputs["output"] == example.outputs["answer"] for run in runs}}

    async def first(a, b):
        return {"scores": {str(a[0].id): 1, str(a[1].id): 0}, "comment": {a[0].id: "came first"}}

    def fragile(inputs, reference_outputs):
        assert reference_outputs == {"answer": "x" * inputs["n"]}
        return {1: [1], 2: [float("nan"), 1], 3: None, 4: ["a", "b"]}[inputs["n"]] if inputs["n"] < 6 else [0, 0]

    results = evaluate(sides, evaluators=[longer, by_run, first, fragile], randomize_order=True)
    assert {key: counts(preference) for key, preference in results.preferences.items()} == {
        "longer": (4, 1, 3, 0),
        "right": (8, 0, 0, 0),
        "first": (0, 8, 0, 0),
        "fragile": (0, 3, 0, 5),
    }
    assert (results.preferences["first"].consistency, results.preferences["first"].favoured_first) == (0, 8)
    assert (results.preferences["right"].consistency, results.preferences["right"].preferred) == (1, "candidate")
    rows = list(results)
    judged = rows[0]["evaluation_results"]
    assert (len(rows), len(results), rows[0]["example"].inputs) == (8, 8, {"n": 1})
    assert [judged["feedback.longer"].scores[run.id] for run in judged["runs"]] == [1, 0]
    assert "came first" in judged["feedback.first"].comment
    assert "a number for each of the 2 runs" in judged["feedback.fragile"].error


def test_each_of_several_candidates_is_set_against_the_base(sides):
    silent = evaluate(lambda inputs: "", data=ROWS)
    results = evaluate_comparative([*sides, silent], [lambda outputs: [len(each["output"]) for each in outputs]])
    assert {preference.candidate: counts(preference) for preference in results.preferences.values()} == {
        sides[1].experiment_name: (4, 1, 3, 0),
        silent.experiment_name: (0, 0, 8, 0),
    }


def test_resume_redoes_only_what_errored(sides, provider):
    provider.reply, broken = lambda _: json.dumps({"reasoning": "alike", "score": "tie"}), {3}

    def flaky(inputs):
        return [0, 1 / (inputs["n"] not in broken)]

    first = evaluate_comparative(sides, [flaky], judge="grader")
    broken.clear()
    second = evaluate_comparative(sides, [flaky], judge="grader", resume=first, retry_errors=True)
    assert (first.preferences["flaky"].errored, second.preferences["flaky"].errored) == (1, 0)
    assert (counts(second.preferences["preference"]), len(provider.requests)) == ((0, 8, 0, 0), 16)
    with pytest.raises(Refused, match="with these evaluators"):
        evaluate_comparative(sides, [flaky], resume=first)
    with pytest.raises(Refused, match="holds pairwise judgements"):
        evaluate_comparative([first, sides[0]], [flaky])


def test_mistakes_are_refused_before_anything_is_stored(project, sides):
    calls = {
        "Did you mean 'outputs'": lambda: evaluate_comparative(sides, [lambda output: [0, 1]]),
        "two or more experiments": lambda: evaluate_comparative(sides[0].experiment_name, [len]),
        "nothing to judge with": lambda: evaluate_comparative(sides, []),
        "Did you mean 'criteria'": lambda: evaluate_comparative(sides, judge="m", criterion="x"),
        "no experiment 'absent'": lambda: evaluate_comparative([sides[0], "absent"], judge="m"),
    }
    for words, call in calls.items():
        with pytest.raises(Refused, match=words):
            call()
    assert len(project.cli("list", "--json").json) == 2


def test_a_pairwise_experiment_names_its_sides_and_its_markdown_has_no_baseline(project, sides):
    base, candidate = (side.experiment_name for side in sides)
    judged = evaluate(sides, evaluators=[lambda outputs: [0, 1]]).experiment_name
    metadata = Client().read_project(project_name=judged).metadata
    assert metadata == {"pairwise": {"base": base, "candidates": [candidate], "left_out": 0}}
    alone, with_baseline = (
        project.cli("report", judged, "--format", "markdown", *more) for more in ([], ["--baseline", base])
    )
    assert (with_baseline.code, with_baseline.stdout) == (0, alone.stdout)
