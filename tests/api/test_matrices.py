"""Matrices and experiment files, from Python."""

import asyncio
from pathlib import Path

import pytest

from evalfleet import ExperimentResults, GateNotPassed, MatrixResults, Refused, aevaluate, evaluate, run_file
from support.matrices import CALL, EXPECTED, KEYS, MODELS, questions, scores


def right(inputs):
    return inputs["query"].split()[-1]


async def wrong(inputs):
    return "no"


def test_evaluate_runs_a_matrix_of_models_and_resumes_it(project, echo):
    keys = {
        "data": questions(20),
        "evaluators": ["exact_match"],
        "models": MODELS,
        "matrix": {"target.model": ["wrong", "right"]},
    }
    paused = evaluate(None, **keys, budget=10 * CALL)
    with pytest.raises(GateNotPassed, match="variants of"):
        paused.raise_for_status()
    with pytest.raises(Refused, match="has other variants than this call"):
        evaluate(None, **keys | {"matrix": {"target.model": ["right"]}}, resume=paused)
    with pytest.raises(Refused, match="has fewer variants than this call"):
        evaluate(None, **keys | {"matrix": {"target.model": ["wrong", "right", "new"]}}, resume=paused)
    results = evaluate(None, **keys, budget=1, resume=paused)
    assert isinstance(results, MatrixResults)
    assert (results.id, scores(results.leaderboard.model_dump()), len(echo.requests)) == (
        paused.id,
        {("right",): 1, ("wrong",): 0},
        40,
    )
    assert [each.summary.metrics["exact_match"].mean for each in results.experiments] == [0, 1]
    assert [len(list(each)) for each in results.experiments] == [20, 20]


@pytest.mark.parametrize("key", ["target", "target.function"])
def test_functions_are_labelled_by_their_names_and_share_rows_that_can_be_read_once(project, key):
    results = evaluate(None, iter(questions(20)), ["exact_match"], matrix={key: [wrong, right]}, blocking=False)
    assert scores(results.leaderboard.model_dump()) == {("right",): 1, ("wrong",): 0}
    with pytest.raises(GateNotPassed, match="1 of the 2 variants") as failure:
        results.raise_for_status()
    assert failure.value.summary.id == results.experiments[0].experiment_id


def test_lambdas_need_labels_and_are_then_kept_apart(project):
    lambdas = [lambda inputs, answer=answer: answer for answer in "01"]
    with pytest.raises(Refused, match="has functions of the same name"):
        evaluate(None, questions(1), ["exact_match"], matrix={"target": lambdas})
    matrix = {"target": dict(zip("ab", lambdas, strict=True))}
    board = evaluate(None, questions(1), ["exact_match"], matrix=matrix, reuse_answers=True).leaderboard
    assert scores(board.model_dump()) == {("a",): 1, ("b",): 0}


def test_a_value_beside_functions_is_not_labelled_by_its_type(project):
    with pytest.raises(Refused, match="cannot be its own label"):
        evaluate(None, questions(1), ["exact_match"], matrix={"target": [right, {"column": "query"}]})


def test_a_limit_leaves_the_rest_of_the_rows_unread(project):
    rows = iter(questions(10))
    results = evaluate(right, rows, ["exact_match"], matrix={"repetitions": [1, 2]}, limit=2)
    assert ([len(each) for each in results.experiments], len(list(rows))) == ([2, 4], 7)
    assert "(--limit 2)" in " ".join(results.leaderboard.warnings)


def test_a_matrix_that_varies_the_dataset_takes_the_place_of_data(project):
    paths = [project.write(f"{n}.jsonl", f'{{"query": "say 0", "reference": "{n}"}}') for n in range(2)]
    with pytest.raises(Refused, match="would get the same rows"):
        evaluate(right, questions(1), ["exact_match"], matrix={"dataset": paths})
    results = evaluate(right, None, ["exact_match"], matrix={"dataset": paths})
    assert [each.summary.metrics["exact_match"].mean for each in results.experiments] == [1, 0]


def test_aevaluate_runs_a_matrix(project):
    async def main():
        results = await aevaluate(right, questions(3), ["exact_match"], matrix={"repetitions": range(1, 3)})
        return [len([row async for row in each]) for each in results.experiments], results.leaderboard.metric

    assert asyncio.run(main()) == ([3, 6], "exact_match")


def test_run_file_takes_overrides_and_the_options_of_run(project, monkeypatch):
    rows = [row | {"said": "0", "topic": "ab"[n % 2]} for n, row in enumerate(questions(10))]
    path = project.folder / project.experiment(rows, evaluators=["exact_match"])
    project.write("elsewhere/more.jsonl", '{"query": "q", "said": "a", "reference": "a"}')
    monkeypatch.chdir("elsewhere")
    results = run_file(path, {"gate": [{"metric": "exact_match", "mean": 0.5}]}, id="one", where={"topic": "a"})
    assert isinstance(results, ExperimentResults)
    assert (results.experiment_id, len(results), results.summary.exit_code) == ("one", 5, 1)
    with pytest.raises(GateNotPassed):
        results.raise_for_status()
    assert len(run_file(path, only_failed=results, no_reuse=True)) == 4
    run_file(path, overrides={"dataset": Path("more.jsonl")}).raise_for_status()
    queued = run_file(path, detach=True)
    assert queued.summary.status == "queued"
    assert run_file(path, resume=queued).summary.status == "completed"


def test_results_that_are_taken_for_a_verdict_warn_where_a_gate_has_not_passed(project, echo):
    keys = {"data": questions(4), "evaluators": ["exact_match"], "gate": [{"metric": "exact_match", "pass_rate": 0.5}]}
    both = evaluate(None, **keys, models=MODELS, matrix={"target.model": ["wrong", "right"]})
    failed, passed = both.experiments
    assert passed and evaluate(wrong, **keys | {"gate": []})
    for results in (both, failed):
        with pytest.warns(UserWarning, match="has not passed its gate.*raise_for_status") as caught:
            assert results
        assert caught[0].filename == __file__


def test_run_file_runs_a_matrix_on_a_fleet(project, echo, redis_server):
    project.workers(redis_server)
    results = run_file(project.experiment(questions(20), **KEYS), redis_url=redis_server.url)
    assert (scores(results.leaderboard.model_dump()), len(results.experiments)) == (EXPECTED, 6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": 1}, r"overrides=\{'budget'"),
        ({"smaple": 1}, "Did you mean 'sample'"),
        ({"overrides": ["budget=1"]}, "takes a mapping"),
        ({"overrides": {"target.function": right}}, "holds a function"),
        ({"overrides": {"repetition": 2}}, "overrides: repetition: .*Did you mean 'repetitions'"),
        ({"id": 3}, "3 cannot be an id"),
        ({"resume": "begun", "overrides": {"target.column": "query"}}, "has another target"),
    ],
)
def test_run_file_refuses_by_name(project, arguments, message):
    path = project.experiment([{"query": "q", "said": "a"}])
    run_file(path, id="begun", detach=True)
    with pytest.raises(Refused, match=message):
        run_file(path, **arguments)
