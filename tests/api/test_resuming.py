"""What `resume=` takes from the call that is repeated, and what it says of the rest."""

import pytest

from evalfleet import Refused, evaluate, run_file
from support.matrices import CALL, KEYS, MODELS, questions

pytestmark = pytest.mark.usefixtures("project", "echo")

GATE = [{"metric": "exact_match", "pass_rate": 0.5}]
CALLED = {"data": questions(4), "evaluators": ["exact_match"], "models": MODELS, "gate": GATE}
UNHEEDED = "keeps the settings that it began with"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"models": MODELS | {"right": MODELS["right"] | {"model": "wrong"}}}, "models.right.model."),
        ({"models": {"right": MODELS["right"] | {"params": {"temperature": 1}}}}, "models.right.params.temperature."),
        ({"gate": [{"metric": "exact_match", "pass_rate": 0.9}]}, "gate."),
        ({"num_repetitions": 3}, "repetitions."),
        ({"baseline": "pinned"}, "baseline."),
        ({"baseline": "main.evalfleet"}, "baseline."),
    ],
)
def test_a_change_that_has_no_effect_is_named(capsys, change, named):
    paused = evaluate({"model": "right"}, **CALLED, budget=CALL / 10)
    summary = evaluate({"model": "right"}, **CALLED | change, budget=1, resume=paused.experiment_id).summary
    assert (summary.items.total, summary.metrics["exact_match"].mean) == (4, 1)
    assert f"{UNHEEDED}, and not this call's {named}" in " ".join(capsys.readouterr().err.split())


def test_the_same_call_is_not_warned_of(project, capsys):
    first = evaluate({"model": "right"}, **CALLED, id="first", metadata={"at": 1})
    assert project.cli("export", "first", "--format", "archive", "--output", "main.evalfleet").code == 0
    path = project.experiment(questions(4), **KEYS, contexts={"tone": {"value": "dry"}})
    run_file(path, id="earlier")
    for call in (
        lambda **more: evaluate({"model": "right"}, **CALLED, baseline="main.evalfleet", metadata=more, **more),
        lambda **more: evaluate(first, evaluators=["exact_match"], num_repetitions=1, **more),
        lambda **more: run_file(path, baseline="earlier", limit=3, **more),
    ):
        call(resume=call())
    assert UNHEEDED not in " ".join(capsys.readouterr().err.split())


def test_other_examples_another_baseline_and_late_summary_evaluators_are_named(capsys):
    call = CALLED | {"matrix": {"target.model": ["wrong", "right"]}}
    evaluate(None, **call, id="earlier")
    first = evaluate(None, **call, limit=2)
    evaluate(None, **call, summary_evaluators=[lambda runs: 0], baseline="earlier", resume=first)
    named = "baseline, choice of examples (it has --limit 2), summary_evaluators."
    assert f"this call's {named}" in " ".join(capsys.readouterr().err.split())


def test_a_rescore_is_resumed_only_for_the_answers_that_it_scores():
    right, wrong = (evaluate({"model": model}, **CALLED, name=model) for model in MODELS)
    rescored = evaluate("right", evaluators=["contains"])
    for parent in (right, "right", rescored):
        assert evaluate(parent, evaluators=["contains"], resume=rescored).experiment_id == rescored.experiment_id
    with pytest.raises(Refused, match="another target"):
        evaluate(wrong, evaluators=["contains"], resume=rescored)


def test_results_with_no_item_done_name_the_experiment_to_resume():
    paused = evaluate({"model": "right"}, **CALLED, budget=CALL / 10)
    assert len(paused) == 0
    resumed = evaluate({"model": "right"}, **CALLED, budget=1, resume=paused, retry_errors=True)
    assert (resumed.experiment_id, len(resumed)) == (paused.experiment_id, 4)
    assert evaluate({"model": "right"}, **CALLED, resume="").experiment_id != paused.experiment_id


def test_each_variant_takes_a_summary_evaluator_that_has_been_put_right():
    def broken(runs):
        raise KeyError("count")

    def mended(runs):
        return {"key": "count", "score": len(runs)}

    call = CALLED | {"matrix": {"target.model": ["wrong", "right"]}}
    first = evaluate(None, **call, summary_evaluators=[broken])
    again = evaluate(None, **call, summary_evaluators=[mended], resume=first, retry_errors=True)
    assert [each.summary.summary_metrics["count"].value for each in again.experiments] == [4, 4]
