"""Finds the work that is left: the plan minus what is stored."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, delete, exists, func, select, update

from evalfleet_collector.store import conversations
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.rows import unscored_rows
from evalfleet_collector.store.tables import experiments, items, receipts, scores
from evalfleet_shared.fleet.messages import Task
from evalfleet_shared.records.workers import SICK_WORKERS, SickWorker
from evalfleet_shared.spec.plan import Plan

_PAGE = 2000


class Counts(NamedTuple):
    done: int
    errored: int


def counts_of(lease: Lease) -> Counts:
    """Reads under the row's lock, so that a commit whose acknowledgement was lost has either happened or never will."""
    query = select(experiments.c.done, experiments.c.errored).where(experiments.c.pk == lease.experiment.pk)
    with lease.writing() as connection:
        return Counts(*connection.execute(query).one())


def unfinished_items(db: Database, experiment: Experiment) -> Iterator[int]:
    """Yields the numbers of the items that are not done, in order."""
    for start in range(0, experiment.total, _PAGE):
        page = range(start, min(start + _PAGE, experiment.total))
        query = select(items.c.item).where(items.c.experiment == experiment.pk, items.c.item.between(start, page[-1]))
        done = set(db.fetch_column(query.where(items.c.done)))
        yield from (item for item in page if item not in done)


def tasks_for(db: Database, experiment: Experiment, numbers: list[int]) -> list[Task]:
    """Returns a task, with the steps that are already stored, for each of these items that is not done."""
    pk = experiment.pk
    with db.reading() as connection:
        tasks = {
            number: Task(item=number, repetition=row.repetition, example=row.example, answer=row.answer)
            for number, row in unscored_rows(connection, experiment, numbers).items()
            if not row.done
        }
        if answered := [task.item for task in tasks.values() if task.answer]:
            steps = select(*scores.c["item", "step"]).where(scores.c.experiment == pk, scores.c.item.in_(answered))
            for number, step in connection.execute(steps.distinct()):
                tasks[number].done.append(step)
        if experiment.plan.spec.user:
            for number, progress in conversations.progress_of(connection, pk, tasks).items():
                tasks[number].progress = progress
    return list(tasks.values())


def forget_errors(lease: Lease) -> None:
    """Drops errored steps, so that they are done again. A failed answer is dropped with its scores."""
    pk, other = lease.experiment.pk, scores.alias()
    all_items, all_scores = items.c.experiment == pk, scores.c.experiment == pk
    errored = (other.c.experiment == pk) & (other.c.outcome == "errored")
    failed = all_items & items.c.error.is_not(None)
    with lease.writing() as connection:
        connection.execute(update(items).where(all_items, items.c.errored).values(done=False, errored=False))
        same_step = (other.c.item == scores.c.item) & (other.c.step == scores.c.step)
        connection.execute(delete(scores).where(all_scores, exists().where(errored, same_step)))
        connection.execute(delete(scores).where(all_scores, scores.c.item.in_(select(items.c.item).where(failed))))
        connection.execute(delete(items).where(failed))
        _recount(connection, pk)


def errors_by(db: Database, experiment: Experiment, worker: str) -> dict[str | None, list[int]]:
    """Returns the items on which the worker's steps errored, by step. None stands for the target."""
    answers = (items.c.experiment == experiment.pk, items.c.worker == worker, items.c.error.is_not(None))
    results = (scores.c.experiment == experiment.pk, scores.c.worker == worker, scores.c.outcome == "errored")
    errors: dict[str | None, list[int]] = {None: db.fetch_column(select(items.c.item).where(*answers))}
    for step, item in db.fetch(select(scores.c.step, scores.c.item).where(*results).distinct()):
        errors.setdefault(step, []).append(item)
    return errors


def forget_steps(lease: Lease, worker: str | None, steps: Mapping[str | None, list[int]]) -> Counts:
    """Drops these steps of these items, where that worker did them. An answer is dropped with its scores."""
    pk = lease.experiment.pk
    with lease.writing() as connection:
        for step, numbers in steps.items():
            for start in range(0, len(numbers), _PAGE):
                _forget_step(connection, pk, worker, step, numbers[start : start + _PAGE])
        return _recount(connection, pk)


def _forget_step(connection: Connection, pk: int, worker: str | None, step: str | None, numbers: list[int]) -> None:
    table = items if step is None else scores
    dropping = delete(table).where(
        table.c.experiment == pk, table.c.item.in_(numbers), table.c.worker.is_not_distinct_from(worker)
    )
    if step is None:
        dropped = connection.scalars(dropping.returning(items.c.item)).all()
        connection.execute(delete(scores).where(scores.c.experiment == pk, scores.c.item.in_(dropped)))
    else:
        dropped = connection.scalars(dropping.where(scores.c.step == step).returning(scores.c.item)).all()
        undone = update(items).where(items.c.experiment == pk, items.c.item.in_(set(dropped)))
        connection.execute(undone.values(done=False, errored=False))


def _recount(connection: Connection, pk: int) -> Counts:
    query = select(func.count().filter(items.c.done), func.count().filter(items.c.errored))
    counts = Counts(*connection.execute(query.where(items.c.experiment == pk)).one())
    connection.execute(update(experiments).where(experiments.c.pk == pk).values(counts._asdict()))
    return counts


def record_sick_workers(lease: Lease, workers: list[SickWorker]) -> None:
    change = update(experiments).where(experiments.c.pk == lease.experiment.pk)
    with lease.writing() as connection:
        connection.execute(change.values(sick_workers=SICK_WORKERS.dump_json(workers).decode()))


def has_results(db: Database, experiment: Experiment) -> bool:
    return bool(db.fetch(select(items.c.item).where(items.c.experiment == experiment.pk).limit(1)))


def steps_with_a_success(db: Database, experiment: Experiment) -> set[str | None]:
    """None stands for the target."""
    answers = select(items.c.item).where(items.c.experiment == experiment.pk, items.c.error.is_(None))
    results = select(scores.c.item).where(scores.c.experiment == experiment.pk, scores.c.outcome != "errored")
    keys = (step.key for step in experiment.plan.steps)
    steps: set[str | None] = {key for key in keys if db.fetch(results.where(scores.c.step == key).limit(1))}
    return steps | {None} if db.fetch(answers.limit(1)) else steps


def replace_plan(lease: Lease, plan: Plan, forget_steps: Collection[str] = ()) -> None:
    """Stores the plan and, in the same transaction, drops these steps of every item, so that they are done again."""
    pk = lease.experiment.pk
    change = update(experiments).where(experiments.c.pk == pk).values(plan=plan.model_dump_json())
    with lease.writing() as connection:
        if forget_steps:
            connection.execute(delete(scores).where(scores.c.experiment == pk, scores.c.step.in_(forget_steps)))
            connection.execute(update(items).where(items.c.experiment == pk).values(done=False, errored=False))
            change = change.values(done=0, errored=0)
        connection.execute(change)


def drop_receipts(lease: Lease) -> None:
    with lease.writing() as connection:
        connection.execute(delete(receipts).where(receipts.c.experiment == lease.experiment.pk))
