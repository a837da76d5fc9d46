"""Writes workers' reports to the store. They may come twice, late or out of order."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Integer, bindparam, delete, insert, select, update

from evalfleet_collector.store import conversations
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.tables import experiments, items, receipts, scores, usage
from evalfleet_shared.fleet.messages import SPEND_COUNTERS, Batch, Report, Scores, Spend
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.metrics import Measurement, MetricInfo, MetricResult, shared_key_message

_MAX_PARAMETERS = 5000

# Built once: building a statement costs more than running it.
_PK = bindparam("pk", type_=Integer)
_RECEIPTS = select(receipts.c.batch).where(receipts.c.experiment == _PK, receipts.c.batch.in_(bindparam("batches")))
_STORED = (
    select(*items.c["item", "done", "errored", "answer_id", "error"], *scores.c["step", "key", "outcome"])
    .outerjoin(scores, (scores.c.experiment == items.c.experiment) & (scores.c.item == items.c.item))
    .where(items.c.experiment == _PK, items.c.item.in_(bindparam("numbers")))
)
_VALUED_KEYS = (
    select(*scores.c["key", "step"]).where(scores.c.experiment == _PK, scores.c.outcome != "errored").distinct()
)
_THIS_ITEM = (items.c.experiment == _PK, items.c.item == bindparam("number"))
_THIS_STEP = (scores.c.experiment == _PK, scores.c.item == bindparam("number"), scores.c.step == bindparam("name"))
_WRITES = (
    delete(scores).where(*_THIS_STEP),
    delete(items).where(*_THIS_ITEM),
    update(items).where(*_THIS_ITEM),
    insert(items),
    insert(scores),
)
_ADD_RECEIPTS = insert(receipts)
_ADD_SPEND = (
    update(usage)
    .where(usage.c.experiment == _PK, usage.c.role == bindparam("add_role"), usage.c.model == bindparam("add_model"))
    .values({name: usage.c[name] + bindparam(f"add_{name}") for name in SPEND_COUNTERS})
)
_ADD_COUNTS = (
    update(experiments)
    .where(experiments.c.pk == bindparam("this"))
    .values({name: experiments.c[name] + bindparam(f"add_{name}") for name in ("done", "errored")})
)


@dataclass
class Collected:
    done: set[int] = field(default_factory=set)  # the reported items that have every step
    advanced: set[int] = field(default_factory=set)  # the items for which a step was stored
    conversing: set[int] = field(default_factory=set)  # those for which a turn of a conversation was
    newly_done: int = 0
    newly_errored: int = 0
    spend: list[Spend] = field(default_factory=list)
    conflict: str | None = None  # says which two evaluators give one key


@dataclass
class _ItemState:
    """What is stored of an item, with the changes that the reports make to it."""

    stored: bool = False
    was_done: bool = False
    was_errored: bool = False
    answer_id: str | None = None
    answer_failed: bool = False
    step_failed: dict[str, bool] = field(default_factory=dict)
    stored_steps: set[str] = field(default_factory=set)
    step_of_key: dict[str, str] = field(default_factory=dict)
    new_answer: tuple[Answer, str | None, str | None] | None = None  # with its reuse key and its worker
    new_scores: dict[str, tuple[Scores, str | None]] = field(default_factory=dict)
    displaced: set[str] = field(default_factory=set)  # steps that are to be run again

    def add_answer(self, answer: Answer, reuse_key: str | None, worker: str | None) -> None:
        if self.answer_id is None or (self.answer_failed and not answer.error):
            self.answer_id, self.answer_failed = answer.identity(), bool(answer.error)
            self.new_answer, self.step_failed, self.step_of_key = (answer, reuse_key, worker), {}, {}

    def add_scores(self, result: Scores, owners: dict[str, str], worker: str | None) -> str | None:
        """Stores nothing, and returns the key, if it gives a value beside or under a key that another step owns."""
        keys = [metric.key for metric in result.metrics]
        if not keys or len(set(keys)) < len(keys):
            result = _as_error(result, "it gave one key more than once" if keys else "it gave no result")
        failed = self.step_failed.get(result.step)
        if result.answer_id != self.answer_id or not (failed is None or (failed and not result.errored)):
            return None
        step, keys = result.step, [metric.key for metric in result.metrics]
        if all(metric.outcome == "errored" for metric in result.metrics):
            # The keys of a function that failed are a guess, so they give way to those that another returns.
            if any(owners.get(key, self.step_of_key.get(key, step)) != step for key in keys):
                result = _as_error(result, result.metrics[0].error or "it failed")
        elif taken := [key for key in keys if owners.get(key, step) != step]:
            return taken[0]
        else:
            owners |= dict.fromkeys(keys, step)
            for other in {self.step_of_key.get(key, step) for key in keys} - {step}:
                self._displace(other)
        self.step_failed[step], self.new_scores[step] = result.errored, (result, worker)
        self.step_of_key |= {metric.key: step for metric in result.metrics}
        return None

    def _displace(self, step: str) -> None:
        self.displaced.add(step)
        self.new_scores.pop(step, None)
        del self.step_failed[step]
        self.step_of_key = {key: owner for key, owner in self.step_of_key.items() if owner != step}


def _as_error(result: Scores, cause: str) -> Scores:
    metric = MetricResult.of(Measurement(key=result.step, error=cause), MetricInfo(key=result.step), {})
    return Scores(step=result.step, answer_id=result.answer_id, metrics=[metric])


def collect(lease: Lease, batches: list[Batch]) -> Collected:
    """Stores them in one transaction. A step's first success stands, and only the stored answer's scores count."""
    pk, collected = lease.experiment.pk, Collected()
    plan = lease.experiment.plan
    with lease.writing() as connection:
        owners = _key_owners(connection, lease)
        reports = [
            (report, batch.worker) for batch in _new_batches(connection, pk, batches) for report in batch.reports
        ]
        states = _load(connection, pk, {report.item for batch in batches for report in batch.reports})
        for report, worker in reports:
            if report.answer is not None:
                states[report.item].add_answer(report.answer, report.answer_reuse_key, worker)
        for report, worker in reports:
            for result in report.scores:
                if key := states[report.item].add_scores(result, owners, worker):
                    steps = [step for step in plan.steps if step.key in (owners[key], result.step)]
                    collected.conflict = shared_key_message(key, *((s.key, s.options.get("path")) for s in steps))
        _write(connection, pk, {step.key for step in plan.steps}, states, collected)
        if plan.spec.user:
            _write_progress(connection, pk, [report for report, _ in reports], states, collected)
        collected.spend = _add_spend(connection, pk, (report for report, _ in reports))
        if collected.newly_done or collected.newly_errored:
            counts = {"add_done": collected.newly_done, "add_errored": collected.newly_errored}
            connection.execute(_ADD_COUNTS, {"this": pk, **counts})
    return collected


@lru_cache(maxsize=256)
def _owners_seen(experiment_key: str, epoch: int) -> dict[str, str]:
    """Only a lease's holder writes, so it can remember them, and need not search the scores for each batch."""
    return {}


def _key_owners(connection: Connection, lease: Lease) -> dict[str, str]:
    """Returns the step of each key: the planned one, or else the user's function that first gave it a value."""
    experiment = lease.experiment
    if not (owners := _owners_seen(experiment.key, lease.epoch)):
        steps = experiment.plan.steps
        if len(steps) > 1 and any(info.kind == "unknown" for step in steps for info in step.metrics):
            owners |= {row.key: row.step for row in connection.execute(_VALUED_KEYS, {"pk": experiment.pk})}
        owners |= {info.key: step.key for step in steps for info in step.metrics}
        owners |= {step.key: step.key for step in steps}
    return owners


def _new_batches(connection: Connection, pk: int, batches: list[Batch]) -> list[Batch]:
    by_id = {batch.id: batch for batch in batches}
    for seen in connection.scalars(_RECEIPTS, {"pk": pk, "batches": list(by_id)}):
        del by_id[seen]
    if by_id:
        connection.execute(_ADD_RECEIPTS, [{"experiment": pk, "batch": batch} for batch in by_id])
    return list(by_id.values())


def _load(connection: Connection, pk: int, wanted: set[int]) -> dict[int, _ItemState]:
    states, numbers = {item: _ItemState() for item in wanted}, sorted(wanted)
    for start in range(0, len(numbers), _MAX_PARAMETERS):
        stored = connection.execute(_STORED, {"pk": pk, "numbers": numbers[start : start + _MAX_PARAMETERS]})
        for number, done, errored, answer_id, error, step, key, outcome in stored:
            item = states[number]
            item.stored, item.was_done, item.was_errored = True, done, errored
            item.answer_id, item.answer_failed = answer_id, bool(error)
            if step is not None:
                item.stored_steps.add(step)
                item.step_of_key[key] = step
                item.step_failed[step] = item.step_failed.get(step, False) or outcome == "errored"
    return states


def _write(
    connection: Connection, pk: int, steps: set[str], states: dict[int, _ItemState], collected: Collected
) -> None:
    pending: list[list[dict[str, Any]]] = [[] for _ in _WRITES]
    dropped_steps, dropped_items, updated_items, new_items, new_scores = pending
    for number, item in states.items():
        done = item.answer_id is not None and steps <= item.step_failed.keys()
        errored = done and (item.answer_failed or any(item.step_failed.values()))
        if done:
            collected.done.add(number)
        if not (item.new_answer or item.new_scores):
            continue
        collected.advanced.add(number)
        collected.newly_done += done - item.was_done
        collected.newly_errored += errored - item.was_errored
        this_item, row_key = {"pk": pk, "number": number}, {"experiment": pk, "item": number}
        replaced = item.stored_steps if item.new_answer else item.stored_steps & {*item.new_scores, *item.displaced}
        dropped_steps += [{**this_item, "name": step} for step in replaced]
        if item.new_answer:
            if item.stored:
                dropped_items.append(this_item)
            state = {"done": done, "errored": errored, "answer_id": item.answer_id}
            new_items.append({**row_key, **state, **_answer_columns(*item.new_answer)})
        elif (done, errored) != (item.was_done, item.was_errored):
            updated_items.append({**this_item, "done": done, "errored": errored})
        for result, worker in item.new_scores.values():
            step = {"step": result.step, "reuse_key": None if result.errored else result.reuse_key, "worker": worker}
            new_scores += [{**row_key, **step, **_score_columns(metric)} for metric in result.metrics]
    for statement, rows in zip(_WRITES, pending, strict=True):
        if rows:
            connection.execute(statement, rows)


def _write_progress(
    connection: Connection, pk: int, reports: list[Report], states: dict[int, _ItemState], collected: Collected
) -> None:
    unanswered = [(r.item, r.progress) for r in reports if r.progress and states[r.item].answer_id is None]
    if furthest := dict(sorted(unanswered, key=lambda pair: pair[1].steps)):
        collected.conversing = conversations.advance(connection, pk, furthest)
    if answered := [number for number, item in states.items() if item.new_answer]:
        conversations.forget(connection, pk, answered)


def _answer_columns(answer: Answer, reuse_key: str | None, worker: str | None) -> dict[str, Any]:
    return {
        "error": answer.error,
        "empty": answer.empty,
        "refused": bool(answer.refusal),
        "truncated": answer.truncated,
        "latency": answer.latency,
        "model": answer.model,
        "reuse_key": None if answer.error else reuse_key,
        "answer": answer.packed_json(),
        "worker": worker,
    }


def _score_columns(metric: MetricResult) -> dict[str, Any]:
    return {
        "key": metric.key,
        "outcome": metric.outcome,
        "value": float(metric.value) if isinstance(metric.value, int | float) else None,
        "label": metric.value if isinstance(metric.value, str) else None,
        "error": metric.error,
        "statistics": json.dumps(metric.statistics) if metric.statistics else None,
        "data": metric.model_dump_json(exclude_defaults=True),
    }


def _add_spend(connection: Connection, pk: int, reports: Iterable[Report]) -> list[Spend]:
    totals: dict[tuple[str, str], Spend] = {}
    for spend in (spend for report in reports for spend in report.spend):
        if (spend.role, spend.model) in totals:
            totals[spend.role, spend.model].add(spend)
        else:
            totals[spend.role, spend.model] = spend.model_copy()
    for total in totals.values():
        if not connection.execute(_ADD_SPEND, {"pk": pk, **{f"add_{name}": value for name, value in total}}).rowcount:
            connection.execute(insert(usage), {"experiment": pk, **total.model_dump()})
    return list(totals.values())
