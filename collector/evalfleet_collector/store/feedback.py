"""Feedback on runs and experiments. Nothing that makes a summary or a verdict reads it."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt
from sqlalchemy import ColumnElement, delete, select, tuple_, update

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import IS_LISTED
from evalfleet_collector.store.tables import examples, experiments, feedback
from evalfleet_shared.errors import Refused

NO_EXPERIMENT = 0  # in place of a primary key
_PAGE = 200
_UUID = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_LAST_SECOND = 253_402_300_799  # of the year 9999


class FeedbackRecord(BaseModel):
    """It is about an item, about a run that is in no experiment, or with neither about its whole experiment."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    id: str = Field(pattern=_UUID)
    item: int | None = Field(default=None, ge=0)
    call: int | None = Field(default=None, ge=0)  # the number of one of that item's calls
    run_id: str | None = Field(default=None, pattern=_UUID)
    key: str = Field(min_length=1, max_length=200)
    score: StrictBool | StrictInt | StrictFloat | None = None
    value: Any = None
    comment: str | None = None
    correction: Any = None
    source: Literal["api", "model"] = "api"
    source_info: dict[str, Any] = {}
    group_id: str | None = Field(default=None, pattern=_UUID)
    extra: dict[str, Any] | None = None
    created_at: float = Field(ge=0, le=_LAST_SECOND)
    modified_at: float = Field(ge=0, le=_LAST_SECOND)


def add(db: Database, experiment_pk: int, record: FeedbackRecord) -> None:
    """Raises Refused if the id is taken, or the experiment has been deleted."""
    with db.writing() as connection:
        # The lock keeps a deletion from passing over this row.
        stored = select(experiments.c.pk).where(experiments.c.pk == experiment_pk, experiments.c.ready)
        if experiment_pk != NO_EXPERIMENT and connection.scalar(stored.with_for_update(read=True)) is None:
            raise Refused("The experiment has been deleted.")
        is_taken = connection.scalar(select(feedback.c.id).where(feedback.c.id == record.id).limit(1))
        new = db.insert_if_absent(feedback).values(_row(experiment_pk, record)).returning(feedback.c.id)
        if is_taken or connection.scalar(new) is None:
            raise Refused(f"The feedback {record.id} exists. Change it with update_feedback.")


def of_experiment(db: Database, experiment_pk: int) -> Iterator[FeedbackRecord]:
    """Yields all of it, the oldest first."""
    return _where(db, feedback.c.experiment == experiment_pk)


def of_subject(db: Database, experiment_pk: int, item_or_run_id: int | str) -> Iterator[FeedbackRecord]:
    """Yields, the oldest first, that on an item and its calls, or on a run that is in no experiment."""
    return _where(db, feedback.c.experiment == experiment_pk, feedback.c.subject == str(item_or_run_id))


def lookup(db: Database, feedback_id: str) -> tuple[int, FeedbackRecord] | None:
    """Returns it with its experiment's primary key. Copies of an experiment share ids, and the newest copy wins."""
    query = select(*feedback.c["experiment", "data"]).where(feedback.c.id == feedback_id)
    found = db.fetch(query.order_by(feedback.c.experiment.desc()).limit(1))
    return (found[0].experiment, FeedbackRecord.model_validate_json(found[0].data)) if found else None


def replace(db: Database, experiment_pk: int, record: FeedbackRecord) -> None:
    db.write(update(feedback).where(*_one(experiment_pk, record)).values(_row(experiment_pk, record)))


def remove(db: Database, experiment_pk: int, record: FeedbackRecord) -> None:
    db.write(delete(feedback).where(*_one(experiment_pk, record)))


def experiments_with_runs(db: Database) -> Sequence[int]:
    """Returns the primary key of every experiment that has runs of its own, the newest first."""
    query = select(experiments.c.pk).where(experiments.c.ready, IS_LISTED, experiments.c.kind != "pairwise")
    return db.fetch_column(query.order_by(experiments.c.pk.desc()))


def example_ids(db: Database, experiment_pk: int, position: int | None = None) -> Sequence[tuple[int, str]]:
    """Returns the position and the id of each of an experiment's examples, or of one."""
    query = select(examples.c.position, examples.c.id).where(examples.c.experiment == experiment_pk)
    return db.fetch(query if position is None else query.where(examples.c.position == position))


def _one(experiment_pk: int, record: FeedbackRecord) -> tuple[ColumnElement[bool], ...]:
    return feedback.c.experiment == experiment_pk, feedback.c.id == record.id


def _row(experiment_pk: int, record: FeedbackRecord) -> dict[str, Any]:
    return {
        "experiment": experiment_pk,
        "id": record.id,
        "subject": record.run_id if record.item is None else str(record.item),
        "created_at": record.created_at,
        "data": record.model_dump_json(exclude_defaults=True),
    }


def _where(db: Database, *conditions: ColumnElement[bool]) -> Iterator[FeedbackRecord]:
    order = feedback.c["created_at", "id"]
    query = select(*order, feedback.c.data).where(*conditions).order_by(*order).limit(_PAGE)
    page = db.fetch(query)
    while page:
        yield from (FeedbackRecord.model_validate_json(row.data) for row in page)
        page = db.fetch(query.where(tuple_(*order) > tuple(page[-1][:2]))) if len(page) == _PAGE else []
