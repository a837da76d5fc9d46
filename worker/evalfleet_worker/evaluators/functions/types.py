"""What users' evaluators are given and return, under the names that LangSmith gives them."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any, TypedDict

from pydantic import BaseModel, ConfigDict, StrictBool, StrictFloat, StrictInt

from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.logs import log
from evalfleet_shared.records import examples
from evalfleet_shared.records.answers import Answer, ChildCall
from evalfleet_shared.records.metrics import Diagnostic
from evalfleet_shared.records.run_ids import call_run_id, item_run_id
from evalfleet_shared.records.traces import (
    CANCELLED,
    READ_AS_A_TREE,
    READ_INCOMPLETE,
    READ_WITHOUT_POOLS,
    Span,
    Totals,
    depth_first,
    spans_of,
)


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


class _HasTree:
    __slots__ = ("_tree",)  # and not a field, so that a run which is printed, compared or dumped has each call once
    _tree: "Run"


@dataclass
class Run(_HasTree):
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

    def tree(self) -> "Run":
        """Returns the run with its calls nested: a `child_runs` has only direct calls, and tokens and cost add up."""
        return getattr(self, "_tree", self)


class _Misleading(list[Run]):
    """A `child_runs` that lacks some calls, and says so when it is read."""

    def __init__(self, runs: Iterable[Run] = (), warn: Callable[[], None] = lambda: None) -> None:
        super().__init__(runs)
        self._warn = warn

    def __iter__(self) -> Iterator[Run]:
        self._warn()
        return super().__iter__()

    def __reversed__(self) -> Iterator[Run]:
        self._warn()
        return super().__reversed__()

    def __len__(self) -> int:
        self._warn()
        return super().__len__()

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)


class FailedRun(Run):
    """A run whose target failed. It notes whether an evaluator looked at the error."""

    _was_read = False

    @classmethod
    def of(cls, run: Run) -> "FailedRun":
        failed = cls(**vars(run))
        failed._tree = cls(**vars(run.tree()))
        return failed

    @property
    def error_was_read(self) -> bool:
        return self._was_read or getattr(self.tree(), "_was_read", False)

    def __getattribute__(self, name: str) -> Any:
        if name in ("error", "__dict__"):
            self._was_read = True
        return super().__getattribute__(name)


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


@cache
def _log_once(caution: str) -> None:
    log.warning(f"A function {caution}")


def diagnostics_of(cautions: Iterable[str]) -> list[Diagnostic]:
    """Returns what `run_of` warned of, to be kept with the function's result."""
    return [Diagnostic(severity="warning", message=f"The function {caution}") for caution in sorted(cautions)]


def run_of(
    example: examples.Example,
    repetition: int,
    answer: Answer,
    experiment_id: str,
    warn: Callable[[str], None] = _log_once,
) -> Run:
    """Returns the answer as a Run, whose id is the same in every process.

    `warn` is told when its calls are read in a way that misses some.
    """
    run = _base_run(answer, item_run_id(experiment_id, example.id, repetition))
    run.trace_id, run.session_id = run.id, experiment_id
    run.inputs, run.reference_example_id = to_json_value(example.inputs), example.id
    run.metadata = {"repetition": repetition, "model": answer.model} | run.metadata
    if answer.error and answer.traceback:
        run.error = f"{answer.error}\n\n{answer.traceback}"
    if answer.calls or answer.own_calls or answer.untraced_threads:
        _add_calls(run, answer, warn)
    return run


def _add_calls(run: Run, answer: Answer, warn: Callable[[str], None]) -> None:
    runs = _calls_in(run, spans_of(answer), warn)
    run.child_runs = [each for each, call in zip(runs, answer.calls, strict=False) if not call.tree_only]
    if answer.omitted_calls or answer.untraced_threads:
        for each in (run, run.tree()):
            each.child_runs = _Misleading(each.child_runs, partial(warn, READ_INCOMPLETE))
    elif len(run.child_runs) < len(answer.calls):
        run.child_runs = _Misleading(run.child_runs, partial(warn, READ_WITHOUT_POOLS))


def _calls_in(root: Run, spans: list[Span], warn: Callable[[str], None]) -> list[Run]:
    """Returns a run for each span, and gives those and the root their trees."""
    root._tree = replace(root, child_runs=[])
    runs: dict[Span | None, Run] = {None: root}
    for span in depth_first(spans):
        call = span.call
        # To the user's code, a traced target's run is the item's own.
        parent = root if span.parent and span.parent.call.is_target else runs[span.parent]
        run = runs[span] = _base_run(call, uuid.UUID(call.id) if call.id else call_run_id(root.id, span.number))
        run.trace_id, run.session_id, run.parent_run_id = root.id, root.session_id, parent.id
        run.name, run.run_type, run.inputs = call.name, call.kind, to_json_value(call.inputs)
        if call.is_target:
            run._tree = root.tree()
        else:
            run._tree = _with_totals(replace(run, child_runs=[]), span.totals or Totals())
            parent.tree().child_runs.append(run.tree())
        if call.error == CANCELLED:  # released evaluators take any error in the flat list for a failure
            run.error = None
        if span.children:
            run.child_runs = _Misleading((), partial(warn, READ_AS_A_TREE))
    return [runs[span] for span in spans]


def _with_totals(run: Run, totals: Totals) -> Run:
    run.prompt_tokens, run.completion_tokens, run.total_cost = totals
    run.total_tokens = None if totals.input_tokens is None else totals.input_tokens + (totals.output_tokens or 0)
    return run


def _base_run(source: Answer | ChildCall, run_id: uuid.UUID) -> Run:
    run = Run(run_id, outputs=to_json_value(source.outputs or {}), error=source.error, latency=source.latency)
    run.metadata, run.tags = to_json_value(source.metadata), list(source.tags)
    if source.started_at:
        run.start_time = datetime.fromtimestamp(source.started_at, UTC)
        run.end_time = datetime.fromtimestamp(source.started_at + (source.latency or 0), UTC)
    return _with_totals(run, Totals(source.input_tokens, source.output_tokens, source.cost))
