"""What users' evaluators are given and return, under the names that LangSmith gives them."""

import uuid
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from itertools import count
from typing import Any, TypedDict

from pydantic import BaseModel, ConfigDict, StrictBool, StrictFloat, StrictInt

from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.records import examples
from evalfleet_shared.records.answers import Answer, ChildCall
from evalfleet_shared.records.run_ids import call_run_id, item_run_id


@dataclass
class Example:
    """A row of a dataset. `outputs` is the reference."""

    id: str | None = None  # None only in one that is yet to be given to `evaluate`
    inputs: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    attachments: dict[str, Any] = field(default_factory=dict)
    dataset_id: str | None = None
    created_at: datetime | None = None
    modified_at: datetime | None = None


@dataclass
class Run:
    """The target's answer to one item, or a call that it made on the way."""

    id: uuid.UUID = field(default_factory=uuid.uuid4)
    name: str = "target"
    run_type: str = "chain"
    inputs: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    start_time: datetime | None = None
    end_time: datetime | None = None
    latency: float | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    reference_example_id: str | None = None
    child_runs: list["Run"] = field(default_factory=list)
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    total_cost: float | None = None
    trace_id: uuid.UUID | None = None  # the id of the item's own run
    parent_run_id: uuid.UUID | None = None
    session_id: str | None = None  # the experiment's id

    @property
    def extra(self) -> dict[str, Any]:
        return {"metadata": self.metadata}


class FailedRun(Run):
    """A run whose target failed. It notes whether an evaluator looked at the error."""

    error_was_read = False

    def __getattribute__(self, name: str) -> Any:
        if name in ("error", "__dict__"):
            self.error_was_read = True
        return super().__getattribute__(name)

    def plain(self) -> Run:
        """Returns a copy, which can be recorded without that counting as a look at the error."""
        return Run(**{each.name: object.__getattribute__(self, each.name) for each in fields(Run)})


class EvaluationResult(BaseModel):
    """One metric of one item: a `score`, or a label as `value`."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    key: str
    score: StrictBool | StrictInt | StrictFloat | None = None
    value: Any = None
    comment: str | None = None
    passed: bool | None = None  # overrides any threshold
    metadata: dict[str, Any] | None = None
    correction: Any = None
    evaluator_info: dict[str, Any] = {}
    feedback_config: Any = None
    source_run_id: Any = None
    target_run_id: Any = None
    extra: dict[str, Any] | None = None


class EvaluationResults(TypedDict):
    """Several metrics of one item."""

    results: list[EvaluationResult]


class RunEvaluator(ABC):
    """An evaluator written as a class."""

    @abstractmethod
    def evaluate_run(self, run: Run, example: Example) -> Any: ...


def example_of(example: examples.Example) -> Example:
    """Returns a copy, so that an evaluator which changes it affects no other."""
    return Example(
        example.id, to_json_value(example.inputs), to_json_value(example.outputs), to_json_value(example.metadata)
    )


def run_of(example: examples.Example, repetition: int, answer: Answer, experiment_id: str) -> Run:
    """Returns the answer as a Run, whose id is the same in every process."""
    run = _base_run(answer, item_run_id(experiment_id, example.id, repetition))
    run.trace_id, run.session_id = run.id, experiment_id
    run.inputs, run.reference_example_id = to_json_value(example.inputs), example.id
    run.metadata = {"repetition": repetition, "model": answer.model} | run.metadata
    if answer.error and answer.traceback:
        run.error = f"{answer.error}\n\n{answer.traceback}"
    # The calls that evalfleet itself made have no numbers, and take those that follow.
    spare = count(max((call.number + 1 for call in answer.calls if call.number is not None), default=0))
    numbered = [(next(spare) if call.number is None else call.number, call) for call in answer.calls]
    ids = {number: uuid.UUID(call.id) if call.id else call_run_id(run.id, number) for number, call in numbered}
    for number, call in numbered:
        child = _base_run(call, ids[number])
        child.trace_id, child.session_id = run.id, experiment_id
        child.parent_run_id = run.id if call.parent is None else ids.get(call.parent, run.id)
        child.name, child.run_type, child.inputs = call.name, call.kind, to_json_value(call.inputs)
        run.child_runs.append(child)
    return run


def _base_run(source: Answer | ChildCall, run_id: uuid.UUID) -> Run:
    run = Run(run_id, outputs=to_json_value(source.outputs or {}), error=source.error, latency=source.latency)
    run.metadata, run.tags = to_json_value(source.metadata), list(source.tags)
    run.prompt_tokens, run.completion_tokens, run.total_cost = source.input_tokens, source.output_tokens, source.cost
    if source.input_tokens is not None:
        run.total_tokens = source.input_tokens + (source.output_tokens or 0)
    if source.started_at:
        run.start_time = datetime.fromtimestamp(source.started_at, UTC)
        run.end_time = datetime.fromtimestamp(source.started_at + (source.latency or 0), UTC)
    return run
