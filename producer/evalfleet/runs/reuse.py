"""Fills in, from the store, the steps that need not be paid for again."""

import uuid
from itertools import islice

from sqlalchemy import select

from evalfleet.runs.reuse_lookup import any_reusable, for_item, newest
from evalfleet_collector.store import experiments, work
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.results import collect
from evalfleet_collector.store.tables import items, scores
from evalfleet_shared.fleet.messages import Batch, Report, Scores, Task
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.metrics import Measurement, MetricResult
from evalfleet_shared.spec.plan import Step
from evalfleet_worker.contexts.lookup import known_case
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.registry import evaluator_of, evaluator_types
from evalfleet_worker.targets.fingerprint import answer_fingerprint
from evalfleet_worker.targets.recorded import recorded_answer

_PAGE = 200

_Steps = list[tuple[Step, Evaluator]]


def prefill(lease: Lease) -> None:
    """Before anything is sent, at every start: it touches only what is missing."""
    db, experiment = lease.db, lease.experiment
    plan = experiment.plan
    copies_answers = not plan.calls_target or (plan.reuse_answers and any_reusable(db, items))
    knows_answers = copies_answers or plan.spec.target.column is not None
    steps = _reusable_steps(db, experiment) if knows_answers and plan.reuse_judgements else []
    if not (copies_answers or steps):
        return
    parent = experiments.lookup(db, experiment.parent) if experiment.parent and not plan.calls_target else None
    if parent and (parent.id != experiment.parent or parent.pk > experiment.pk):  # another has taken its id
        parent = None
    unfinished = work.unfinished_items(db, experiment)
    while numbers := list(islice(unfinished, _PAGE)):
        tasks = work.tasks_for(db, experiment, numbers)
        unanswered = [task for task in tasks if task.answer is None]
        if not plan.calls_target:
            reports = _from_parent(db, experiment, parent, unanswered)
        else:
            reports = _earlier_answers(db, experiment, unanswered) if copies_answers else []
        if reports := reports + _earlier_judgements(db, experiment, parent, steps, tasks):
            collect(lease, [Batch(id=uuid.uuid4().hex, reports=reports)])


def _reusable_steps(db: Database, experiment: Experiment) -> _Steps:
    kinds = evaluator_types()
    steps = [
        (step, evaluator_of(step))
        for step in experiment.plan.steps
        if step.models and step.evaluator in kinds and kinds[step.evaluator].version == step.version
    ]
    return steps if steps and any_reusable(db, scores) else []


def _from_parent(db: Database, experiment: Experiment, parent: Experiment | None, tasks: list[Task]) -> list[Report]:
    """Every item gets an answer, if only an error, so that the target is never asked."""
    stored: dict[int, str] = {}
    if parent and tasks:
        wanted = (items.c.experiment == parent.pk, items.c.item.in_([task.item for task in tasks]))
        with db.reading() as connection:
            stored = {row.item: row.answer for row in connection.execute(select(items).where(*wanted))}
    cause = f"{experiment.parent} {'never answered this item' if parent else 'has been deleted'}"
    absent = Answer(outputs={"output": None}, error=cause)
    # Users' evaluators would take it for the target's failure, and might score it.
    unscored = [
        Scores(
            step=step.key,
            answer_id=absent.identity(),
            metrics=[MetricResult.of(Measurement(key=info.key, error=cause), info, {}) for info in step.metrics],
        )
        for step in experiment.plan.steps
    ]
    reports = []
    for task in tasks:
        task.answer = Answer.model_validate_json(stored[task.item]) if task.item in stored else absent
        reports.append(Report(item=task.item, answer=task.answer, scores=[] if task.item in stored else unscored))
    return reports


def _earlier_answers(db: Database, experiment: Experiment, tasks: list[Task]) -> list[Report]:
    keys = {task.item: answer_fingerprint(experiment.plan, task.example, task.repetition) for task in tasks}
    found = newest(db, items.c.answer, {key for key in keys.values() if key}, keys.keys())
    reports = []
    for task in tasks:
        if answers := for_item(found.get(keys[task.item] or ""), task.item):
            task.answer = Answer.model_validate_json(answers[0])
            reports.append(Report(item=task.item, answer=task.answer, answer_reuse_key=keys[task.item]))
    return reports


def _earlier_judgements(
    db: Database, experiment: Experiment, parent: Experiment | None, steps: _Steps, tasks: list[Task]
) -> list[Report]:
    plan, wanted = experiment.plan, []
    for task in tasks if steps else ():
        is_recorded = task.answer is None and plan.spec.target.column is not None
        if (answer := recorded_answer(plan.spec, task.example) if is_recorded else task.answer) is None:
            continue
        for step, evaluator in steps:
            case = (
                None
                if step.key in task.done
                else known_case(plan, step, evaluator, task.example, task.repetition, answer)
            )
            if case and (key := evaluator.fingerprint(case, plan)):
                wanted.append((task.item, answer, step, evaluator, case, key))
    keys, numbers = {key for *_, key in wanted}, [task.item for task in tasks]
    # The parent's own come first, so that what did not change scores exactly as it did there.
    found = newest(db, scores.c.data, keys, numbers, parent) if parent else {}
    found |= newest(db, scores.c.data, keys - found.keys(), numbers)
    reports = []
    for item, answer, step, evaluator, case, key in wanted:
        stored = [MetricResult.model_validate_json(data) for data in for_item(found.get(key), item, step.key)]
        if stored and (metrics := evaluator.reuse(stored, case)):
            reused = Scores(step=step.key, answer_id=answer.identity(), metrics=metrics, reuse_key=key)
            reports.append(Report(item=item, answer=answer, scores=[reused]))
    return reports
