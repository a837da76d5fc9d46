"""Answers that the dataset already holds."""

from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import conversation_in
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_worker.errors import StepError
from evalfleet_worker.storable import storable
from evalfleet_worker.targets.outputs import answer_from, failed, with_query


def recorded_answer(spec: ExperimentSpec, example: Example) -> Answer:
    """A blank cell is an empty answer. A row without the column has none, which is an error."""
    try:
        if example.recorded is None:
            raise StepError(f"this row has no recorded answer in {spec.target.column!r}")
        value = example.recorded
        if isinstance(value, str):
            value = conversation_in(value) or value
        return with_query(answer_from(storable(value, "the answer"), spec, example), spec)
    except StepError as fault:
        return failed(fault)
