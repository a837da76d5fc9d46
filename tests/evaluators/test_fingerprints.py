"""When a stored judgement may stand in for a new one."""

import pytest

from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.contexts import Contexts
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.metrics import Measurement
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_shared.spec.plan import LiveAnswers, Plan
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.registry import evaluator_types


def case_of(said="answer", reference="truth", repetition=0):
    return Case(Example(id="1", query="q"), repetition, Answer(response=said), said, Contexts(reference=[reference]))


def fingerprint(name="rubric", options=None, model=None, **case):
    models = {"m": {"model": "m", **(model or {})}}
    spec = ExperimentSpec(name="n", dataset="d", target={"column": "c"}, models=models, judge="m", embedder="m")
    required = {"criteria": "Kind."} if name == "rubric" else {}
    evaluator = evaluator_types()[name].model_validate(required | (options or {}))
    evaluator.choose_models(spec)
    return evaluator.fingerprint(case_of(**case), Plan(answers=LiveAnswers(), spec=spec))


@pytest.mark.parametrize("name", ["rubric", "completeness", "embedding_distance", "embedding_similarity"])
def test_a_fingerprint_follows_the_request_and_not_the_key_or_threshold(name):
    changes = [
        {"said": "other"},
        {"reference": "other"},
        {"repetition": 1},
        {"options": {"extract": {"response": "a"}}},
    ]
    changes += [
        {"model": each} for each in ({"model": "n"}, {"base_url": "http://127.0.0.1:1"}, {"params": {"seed": 1}})
    ]
    assert len({None, fingerprint(name), *(fingerprint(name, **change) for change in changes)}) == len(changes) + 2
    assert fingerprint(name, {"key": "renamed", "threshold": 1}, {"rpm": 5}) == fingerprint(name)
    assert fingerprint(name, said=" ") is None


def test_options_that_change_the_score_change_the_fingerprint():
    rubrics = [{}, {"criteria": "Brief."}, {"scale": [1, 10]}, {"levels": {5: "Warm."}}, {"labels": ["a", "b"]}]
    assert len({fingerprint(options=options) for options in rubrics}) == len(rubrics)
    assert fingerprint("embedding_distance", {"distance": "euclidean"}) != fingerprint("embedding_distance")
    assert fingerprint(options={"tools": ["facts:capital"]}) is None
    assert fingerprint("exact_match") is None


def test_reused_results_take_todays_key_and_threshold():
    review = evaluator_types()["review"](key="new", threshold=3)
    old = {"helpfulness": 2, "completeness": 3, "accuracy": 5}
    stored = [Measurement(key=f"old_{aspect}", value=value) for aspect, value in old.items()]
    assert [(result.key, result.value, result.outcome) for result in review.reuse(stored, case_of())] == [
        ("new_completeness", 3, "passed"),
        ("new_accuracy", 5, "passed"),
        ("new_helpfulness", 2, "failed"),
    ]
    assert review.reuse(stored[:2], case_of()) is None
    assert review.reuse([*stored[:2], Measurement(key="old_accuracy", error="cut off")], case_of()) is None
