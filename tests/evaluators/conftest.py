import asyncio

import pytest

from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.contexts import Contexts
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.metrics import MetricResult
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.registry import evaluator_types


@pytest.fixture
def score():
    """Scores one answer, a text or an Answer, with an evaluator that calls no model."""

    def scored(name, answer, options=None, **contexts):
        evaluator = evaluator_types()[name].model_validate(options or {})
        evaluator.fit(Contexts.of(contexts).reference or ())
        answer = Answer(response=answer) if isinstance(answer, str) else answer
        case = Case(Example(id="1"), 0, answer, answer.response, Contexts.of(contexts))
        [found] = asyncio.run(evaluator.evaluate(case, None))
        return MetricResult.of(found, evaluator.metrics()[0], {})

    return scored
