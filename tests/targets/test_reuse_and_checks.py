"""What the producer can tell about a target before anything is called."""

from pathlib import Path

import pytest

from evalfleet.plans.builder import PlanBuilder
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_worker.contexts.lookup import known_case
from evalfleet_worker.evaluators.registry import evaluator_of
from evalfleet_worker.targets.registry import configured_target

EXAMPLE = Example(id="a", query="Hi", inputs={"query": "Hi"}, contexts={"reference": ["Hello"]})
URL = "http://127.0.0.1:1/v1"


def answer_key(plan, example, repetition):
    return configured_target(plan.spec).reuse_key(example, repetition)


def plan_of(**keys):
    spec = ExperimentSpec(**{"name": "n", "dataset": "d", "target": {"model": "m"}, **keys})
    return PlanBuilder(spec, Path()).build()


def test_a_fingerprint_changes_with_the_request_and_with_nothing_else():
    plans = [
        plan_of(),
        plan_of(models={"m": "other"}),
        plan_of(models={"m": {"model": "m", "base_url": URL}}),
        plan_of(models={"m": {"model": "m", "params": {"seed": 1}}}),
        plan_of(target={"model": "m", "system": "Be kind."}),
        plan_of(target={"model": "m", "self_assessment": True}),
        plan_of(contexts={"tools": {"value": ["search"]}}),
        plan_of(target={"http": {"url": URL, "body": "{{ query }}"}}),
        plan_of(target={"http": {"url": URL, "body": "{{ query }}"}, "response": "text"}),
    ]
    prints = [answer_key(plan, EXAMPLE, repetition) for plan in plans for repetition in (0, 1)]
    assert len(set(prints) - {None}) == len(prints)
    same = plan_of(name="other", models={"m": {"model": "m", "rpm": 5}}, evaluators=["exact_match"])
    assert answer_key(same, EXAMPLE.model_copy(update={"id": "b"}), 0) == prints[0]


@pytest.mark.parametrize(
    "keys",
    [{"target": {"function": "a:b"}}, {"target": {"model": "m", "tools": ["a:b"]}}, {"query": {"function": "a:b"}}],
)
def test_an_answer_that_users_code_has_a_part_in_has_no_fingerprint(keys):
    assert answer_key(plan_of(**keys), EXAMPLE, 0) is None


@pytest.mark.parametrize(
    ("keys", "reference"),
    [
        ({"contexts": {"grounding": {"function": "a:b"}}}, ["Hello"]),
        ({"contexts": {"reference": {"output": "hint"}}}, ["Hey"]),
        ({"contexts": {"reference": {"function": "a:b"}}}, None),
        ({"contexts": {"*": {"function": "a:b"}}}, None),
        ({"split": "a:b"}, None),
    ],
)
def test_a_case_is_known_unless_something_must_be_called_for_it(keys, reference):
    plan, answer = plan_of(evaluators=["exact_match"], **keys), Answer(response="Hello", outputs={"hint": "Hey"})
    case = known_case(plan, plan.steps[0], evaluator_of(plan.steps[0]), EXAMPLE, 0, answer)
    assert (case and case.contexts.reference) == reference


def test_a_target_or_source_that_cannot_work_is_refused_before_any_call(project, provider):
    outcome = project.run(
        [{"query": "Hi"}],
        split="per-turn",
        query={"output": "question"},
        models={"m": {"model": "m", "params": {"stream": True}}},
        target={"model": "m"},
        contexts={"*": "query", "grounding": {"http": {"url": "http://{{ query }}.test/", "body": "{{ open"}}},
    )
    assert (outcome.code, provider.requests) == (2, [])
    said = " ".join(outcome.stderr.split())
    for words in ("'per_turn'", "needs its query", "params.stream", "several contexts", "choose the host", "malformed"):
        assert words in said


def test_a_function_target_gets_its_arguments_by_name_or_is_refused(project):
    project.write(
        "app.py",
        """
        def named(metadata, *, inputs):
            return inputs["q"] + metadata["mark"]

        def spread(question, context):
            return question
        """,
    )
    rows = [{"inputs": {"q": "Hi"}, "metadata": {"mark": "!"}}]
    project.run(rows, target={"function": "app:named"})
    assert project.export()[0]["response"] == "Hi!"
    outcome = project.run(rows, target={"function": "app:spread"})
    assert outcome.code == 2
    assert "the dict of inputs" in " ".join(outcome.stderr.split())


def test_a_function_that_misspells_an_input_gets_a_suggestion(project):
    project.write("app.py", "def answer(inputs):\n    return inputs['user_question']\n")
    project.run([{"User Question": "Hi"}, {"topic": "Hi"}], target={"function": "app:answer"})
    close, far = project.export()
    assert close["error"] == "KeyError('user_question'). Did you mean the input 'User Question'?"
    assert "app.py" in close["target"]["traceback"]
    assert far["error"] == "KeyError('user_question')"
