"""Answers that the dataset already holds."""

from evalfleet_shared.answers import Answer
from evalfleet_shared.conversation import conversation_in
from evalfleet_shared.examples import Example
from evalfleet_shared.spec import ExperimentSpec
from evalfleet_worker.calling.faults import Fault
from evalfleet_worker.targets.outputs import answer_from, failed, with_query
from evalfleet_worker.targets.storable import storable


def recorded_answer(spec: ExperimentSpec, example: Example) -> Answer:
    """A blank cell is an empty answer. A row without the column has none, which is an error."""
    try:
        if example.recorded is None:
            raise Fault(f"this row has no recorded answer in {spec.target.column!r}")
        value = example.recorded
        if isinstance(value, str):
            value = conversation_in(value) or value
        return with_query(answer_from(storable(value, "the answer"), spec, example), spec)
    except Fault as fault:
        return failed(fault)
