"""What users' evaluators may take and return."""

import inspect
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import numpy as np
import pytest

from evalfleet import EvaluationResult, EvaluationResults
from evalfleet_shared.secrets import register_secret
from evalfleet_worker.evaluators.functions.function import ARGUMENTS
from evalfleet_worker.evaluators.functions.results import measurements_in
from evalfleet_worker.evaluators.functions.signatures import argument_plan, literal_keys, signature_in


@dataclass
class CheckResult:
    passed: bool
    reason: str
    check_name: str


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        (False, {"own": False}),
        (0, {"own": 0}),
        (0.25, {"own": 0.25}),
        (np.float32(0.5), {"own": 0.5}),
        (np.bool_(True), {"own": True}),
        (Decimal("1.5"), {"own": 1.5}),
        ("polite", {"own": "polite"}),
        ({"score": np.int64(3)}, {"own": 3}),
        ({"key": "tone", "value": "curt"}, {"tone": "curt"}),
        ({"score": 1, "value": "yes"}, {"own": 1}),
        ({"value": {"a": 1}}, {"own": '{"a": 1}'}),
        ({"comment": "only a remark"}, {"own": None}),
        ({"passed": True}, {"own": True}),
        (CheckResult(False, "no", "check"), {"check": False}),
        (EvaluationResult(key="k", score=True), {"k": True}),
        (EvaluationResult(key="k", value="label"), {"k": "label"}),
        ([{"key": "a", "score": 1}, {"key": "b", "score": 0}], {"a": 1, "b": 0}),
        (
            EvaluationResults(results=[EvaluationResult(key="a", score=2), {"key": "b", "value": "x"}]),
            {"a": 2, "b": "x"},
        ),
    ],
)
def test_each_form_gives_its_values_with_their_types(returned, expected):
    found = measurements_in(returned, "own")
    assert {each.key: (each.value, type(each.value), each.error) for each in found} == {
        key: (value, type(value), None) for key, value in expected.items()
    }


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        *((nothing, "returned nothing") for nothing in (None, "", {}, [], {"results": []})),
        (object(), "not a number"),
        ([1, 2], "a list that holds"),
        ({"score": "4"}, "A label goes under 'value'"),
        ({"key": "k"}, "no score, value or comment"),
        ({"scor": 1}, "Did you mean 'score'"),
        ({"key": 3, "score": 1}, "key that is not text"),
        ({"score": 1, "metadata": "x"}, "metadata that is not a dict"),
        ([{"key": "a", "score": 1}, {"key": "a", "score": 0}], "'a' more than once"),
        ([{"key": str(n), "score": 1} for n in range(201)], "more than 200"),
    ],
)
def test_a_bad_form_is_named(returned, cause):
    with pytest.raises(ValueError, match=cause):
        measurements_in(returned, "own")


@pytest.mark.parametrize("score", [float("nan"), np.nan, float("-inf"), 10**400, None])
def test_a_score_that_is_no_number_errors_its_own_key_alone(score):
    bad, good = measurements_in([{"key": "bad", "score": score}, {"key": "good", "score": 1}], "own")
    assert (bool(bad.error), bad.value, good.error) == (True, None, None)


@pytest.mark.parametrize(
    ("returned", "lower_is_better", "passed"),
    [
        ({"score": 0.9}, False, None),
        ({"score": 0.7, "threshold": 0.7}, False, True),
        ({"score": 0.6, "threshold": 0.7}, False, False),
        ({"score": 0.6, "threshold": 0.7}, True, True),
        ({"score": 0.9, "threshold": 0.7, "passed": False}, False, False),
    ],
)
def test_a_number_passes_only_by_a_threshold_or_a_verdict(returned, lower_is_better, passed):
    assert measurements_in(returned, "own", lambda _: lower_is_better)[0].passed is passed


@pytest.mark.parametrize(
    ("function", "given"),
    [
        (lambda example, run: (example, run), ("example", "run")),
        (lambda r, e: (r, e), ("run", "example")),
        (lambda root_run, example, strict=1: (root_run, example, strict), ("run", "example", 1)),
        (
            lambda outputs, /, *, reference_outputs, cap=3: (outputs, reference_outputs, cap),
            ("outputs", "reference_outputs", 3),
        ),
        (lambda response, context=None, **rest: (response, context, rest), ("response", "context", {})),
        (partial(lambda limit, query: (limit, query), 5), (5, "query")),
        (lambda *args, **kwargs: args, ("run", "example")),
    ],
)
def test_parameters_are_filled_by_name_or_as_a_pair(function, given):
    args, kwargs = argument_plan(function, ARGUMENTS).call_with({name: name for name in ARGUMENTS})
    assert function(*args, **kwargs) == given


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda: 1, "takes nothing"),
        (lambda output: 1, "Did you mean 'outputs'"),
        (lambda a, b, c: 1, "'a' that nothing fills"),
        (lambda outputs, refrence_outputs: 1, "Did you mean 'reference_outputs'"),
        (lambda response, expected: 1, "'expected' that nothing fills"),
    ],
)
def test_a_function_that_cannot_be_called_is_named(function, cause):
    with pytest.raises(ValueError, match=cause):
        argument_plan(function, ARGUMENTS)


def test_a_known_key_reaches_no_part_of_a_result():
    register_secret(secret := "sk-only-in-this-test")
    [found] = measurements_in({"value": secret, "comment": secret, "metadata": {"sent": [secret]}}, "own")
    assert (found.value, found.reason, found.metadata) == ("***", "***", {"sent": ["***"]})


def test_the_source_tells_the_signature_without_being_run(tmp_path):
    source = "def check(a, /, b, c=None, *rest, d, e=None): ...\n"
    file = tmp_path / "checks.py"
    file.write_text(source + "@wrapped\ndef other(x): ...\nraise SystemExit")
    exec(source, namespace := {})
    assert signature_in(file, "check") == inspect.signature(namespace["check"])
    assert signature_in(file, "other") is None


def test_only_the_keys_of_results_are_read_from_the_source():
    def check(outputs):
        sorted(outputs, key=len), {"key": "setting"}
        return [{"key": "a", "score": 1}, EvaluationResult(key="b", value="x")]

    assert literal_keys(check) == ["a", "b"]
