"""The methods of `Client` for feedback. It is kept beside an experiment's scores, and changes none of them."""

import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any

from pydantic import ValidationError

from evalfleet.langsmith.client import StoreClient, count_of
from evalfleet.langsmith.run_tree import as_uuid
from evalfleet.langsmith.stored_runs import RunFinder, run_id_of
from evalfleet.langsmith.tracing import warn_once
from evalfleet.runs.keywords import checked
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.store import experiments, feedback, rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.feedback import NO_EXPERIMENT, FeedbackRecord
from evalfleet_collector.store.rows import ItemRow
from evalfleet_shared.errors import Problem, Refused, problems_in
from evalfleet_shared.json_values import as_list, as_text
from evalfleet_shared.records.run_ids import call_run_id, item_run_id
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.functions.stored import evaluation_result
from evalfleet_worker.storable import MAX_CHARACTERS, storable

_UNSUPPORTED = {
    "comparative_experiment_id": "Use evaluate_comparative.",
    **dict.fromkeys(("thread_id", "address"), "Give the feedback to a run, or to an experiment by project_id=."),
}


@dataclass(frozen=True)
class FeedbackSource:
    type: str  # "model" for an evaluator's score
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Feedback:
    """What `create_feedback` has stored, or an evaluator's score in the same form."""

    id: uuid.UUID
    key: str
    run_id: uuid.UUID | None  # None where it is about the whole experiment
    trace_id: uuid.UUID | None
    session_id: str | None  # the experiment's id
    score: bool | int | float | None
    value: Any
    comment: str | None
    correction: Any
    extra: dict[str, Any] | None
    feedback_source: FeedbackSource
    created_at: datetime
    modified_at: datetime
    feedback_group_id: uuid.UUID | None = None


class FeedbackMethods(StoreClient):
    def __init__(self) -> None:
        self._runs = RunFinder()

    @checked("stop_after_attempt start_time extend_trace_retention", _UNSUPPORTED)
    def create_feedback(
        self,
        run_id: object = None,
        key: str = "unnamed",
        *,
        score: float | bool | None = None,
        value: Any = None,
        trace_id: object = None,
        correction: Any = None,
        comment: str | None = None,
        source_info: Mapping[str, Any] | None = None,
        feedback_source_type: str = "api",
        source_run_id: object = None,
        feedback_id: object = None,
        feedback_config: Mapping[str, Any] | None = None,
        project_id: object = None,
        session_id: object = None,
        feedback_group_id: object = None,
        extra: Mapping[str, Any] | None = None,
        error: bool | None = None,
    ) -> Feedback:
        """Stores feedback on a run, or with `project_id` alone on an experiment."""
        run_id, project_id, now = run_id or trace_id, project_id or session_id, time.time()
        fields = {
            "id": str(as_uuid(feedback_id or uuid.uuid4(), "feedback_id")),
            "key": key,
            "score": score,
            "value": value,
            "comment": comment,
            "correction": correction,
            "source": feedback_source_type,
            "source_info": {**(source_info or {}), **({"__run": {"run_id": source_run_id}} if source_run_id else {})},
            "group_id": feedback_group_id and str(as_uuid(feedback_group_id, "feedback_group_id")),
            "extra": {**(extra or {}), "error": True} if error else extra,
            "created_at": now,
            "modified_at": now,
        }
        record = _record_of(fields)
        _check_within(record, feedback_config or {})
        with self._connections.store() as db:
            experiment = self._attach(db, record, run_id, project_id)
            feedback.add(db, experiment.pk if experiment else NO_EXPERIMENT, record)
            if experiment:
                _warn_if_metric(db, experiment, record)
            return _feedback_of(db, experiment, record)

    @checked()
    def list_feedback(
        self,
        *,
        run_ids: Sequence[object] | None = None,
        feedback_key: Sequence[str] | str | None = None,
        feedback_source_type: Sequence[str] | str | None = None,
        limit: int | None = None,
    ) -> Iterator[Feedback]:
        """Yields that of these runs, or else all in the store. Evaluators' scores are among it, as "model" feedback."""
        keys, sources = as_list(feedback_key), as_list(feedback_source_type)
        with_scores = not sources or "model" in sources
        with self._connections.store() as db:
            if run_ids is None:
                found = _in_store(db, with_scores)
            else:
                ids = dict.fromkeys(as_uuid(each, "Each of run_ids") for each in as_list(run_ids))
                found = chain.from_iterable(self._of_run(db, each) for each in ids)
            wanted = (each for each in found if not keys or each.key in keys)
            wanted = (each for each in wanted if not sources or each.feedback_source.type in sources)
            yield from islice(wanted, count_of(limit, "limit"))

    @checked()
    def read_feedback(self, feedback_id: object) -> Feedback:
        with self._connections.store() as db:
            pk, record = _find(db, feedback_id)
            return _feedback_of(db, experiments.by_pk(db, pk), record)

    @checked()
    def update_feedback(
        self, feedback_id: object, *, score: Any = ..., value: Any = ..., correction: Any = ..., comment: Any = ...
    ) -> None:
        """Replaces the fields that are given. None clears one."""
        given = {"score": score, "value": value, "correction": correction, "comment": comment}
        changes = {name: new for name, new in given.items() if new is not ...}
        with self._connections.store() as db:
            pk, record = _find(db, feedback_id)
            feedback.replace(db, pk, _record_of(record.model_dump() | changes | {"modified_at": time.time()}))

    @checked()
    def delete_feedback(self, feedback_id: object) -> None:
        with self._connections.store() as db:
            feedback.remove(db, *_find(db, feedback_id))

    def _attach(self, db: Database, record: FeedbackRecord, run_id: object, project_id: object) -> Experiment | None:
        """Sets what the record is about, and returns its experiment."""
        if not run_id:
            if not project_id:
                raise Refused("create_feedback needs a run_id, or the project_id of an experiment.")
            return experiments.find(db, str(project_id))
        if run := self._runs.find(db, run_id := as_uuid(run_id, "run_id")):
            record.item, record.call = run.item, run.call
            return run.experiment
        record.run_id = str(run_id)
        return None

    def _of_run(self, db: Database, run_id: uuid.UUID) -> Iterator[Feedback]:
        if (run := self._runs.find(db, run_id)) is None:
            yield from (_feedback_of(db, None, each) for each in feedback.of_subject(db, NO_EXPERIMENT, str(run_id)))
            return
        if run.call is None:
            yield from _scores_of(run.experiment, rows.rows_of(db, run.experiment, [run.item])[0])
        records = feedback.of_subject(db, run.experiment.pk, run.item)
        yield from (_feedback_of(db, run.experiment, each) for each in records if each.call == run.call)


def _record_of(fields: dict[str, Any]) -> FeedbackRecord:
    try:
        plain = storable(fields, "The feedback")
    except StepError as error:
        raise Refused(f"{error}.") from None
    # JSON has no NaN, which would be stored as if there were no score.
    if fields["score"] is not None and not isinstance(plain["score"], int | float):
        raise Refused(Problem("score should be a finite number, True or False.", "Give a label as value=."))
    if len(as_text(plain)) > MAX_CHARACTERS:
        raise Refused(f"The feedback is longer than {MAX_CHARACTERS:,} characters.")
    if plain["source"] not in ("api", "model"):
        raise Refused('feedback_source_type should be "api" or "model".')
    try:
        return FeedbackRecord.model_validate(plain)
    except ValidationError as error:
        raise Refused(*problems_in(error, FeedbackRecord)) from None


def _check_within(record: FeedbackRecord, config: Mapping[str, Any]) -> None:
    if (score := record.score) is None:
        return
    low, high = config.get("min"), config.get("max")
    categories = [category.get("value") for category in config.get("categories") or ()]
    is_listed = config.get("type") != "categorical" or not categories or score in categories
    if not is_listed or (low is not None and score < low) or (high is not None and score > high):
        raise Refused(f"The score {score} of {record.key!r} is not one that its feedback_config allows.")


def _warn_if_metric(db: Database, experiment: Experiment, record: FeedbackRecord) -> None:
    if record.call is not None:
        return
    if record.item is None:
        keys = set(Summary.model_validate_json(experiment.summary).summary_metrics) if experiment.summary else set()
    else:
        keys = {*rows.rows_of(db, experiment, [record.item])[0].metrics, *(step.key for step in experiment.plan.steps)}
    if record.key in keys:
        warn_once(
            f"{record.key!r} is a metric of {experiment.id}. The feedback is kept for list_feedback, and changes "
            "neither that metric's scores and feedback_stats nor the verdict."
        )


def _find(db: Database, feedback_id: object) -> tuple[int, FeedbackRecord]:
    if found := feedback.lookup(db, str(as_uuid(feedback_id, "feedback_id"))):
        return found
    fix = "Only that from create_feedback is found by its id. An evaluator's score cannot be changed: rescore instead."
    raise Refused(Problem(f"There is no feedback {feedback_id}.", fix))


def _in_store(db: Database, with_scores: bool) -> Iterator[Feedback]:
    for experiment in experiments.recent(db):
        if with_scores and experiment.kind != "pairwise":
            for row in rows.all_rows(db, experiment):
                yield from _scores_of(experiment, row)
        yield from (_feedback_of(db, experiment, each) for each in feedback.of_experiment(db, experiment.pk))
    yield from (_feedback_of(db, None, each) for each in feedback.of_experiment(db, NO_EXPERIMENT))


def _feedback_of(db: Database, experiment: Experiment | None, record: FeedbackRecord) -> Feedback:
    run_id = trace_id = uuid.UUID(record.run_id) if record.run_id else None
    if experiment and record.item is not None:
        trace_id = run_id_of(db, experiment, record.item)
        run_id = trace_id if record.call is None else call_run_id(trace_id, record.call)
    return Feedback(
        id=uuid.UUID(record.id),
        run_id=run_id,
        trace_id=trace_id,
        session_id=experiment.id if experiment else None,
        **record.model_dump(include={"key", "score", "value", "comment", "correction", "extra"}),
        feedback_source=FeedbackSource(record.source, record.source_info),
        created_at=datetime.fromtimestamp(record.created_at, UTC),
        modified_at=datetime.fromtimestamp(record.modified_at, UTC),
        feedback_group_id=uuid.UUID(record.group_id) if record.group_id else None,
    )


def _scores_of(experiment: Experiment, row: ItemRow) -> Iterator[Feedback]:
    run_id = item_run_id(experiment.id, row.example.id, row.repetition)
    made = datetime.fromtimestamp(experiment.finished_at or experiment.created_at, UTC)
    for result in map(evaluation_result, row.metrics.values()):
        yield Feedback(
            id=uuid.uuid5(run_id, result.key),
            run_id=run_id,
            trace_id=run_id,
            session_id=experiment.id,
            **{name: getattr(result, name) for name in ("key", "score", "value", "comment", "correction", "extra")},
            feedback_source=FeedbackSource("model", result.metadata or {}),
            created_at=made,
            modified_at=made,
        )
