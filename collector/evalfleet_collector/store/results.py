"""Writes workers' reports to the store. They may come twice, late or out of order."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Integer, bindparam, delete, insert, select, update

from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.tables import experiments, items, receipts, scores, usage
from evalfleet_shared.fleet.messages import SPEND_COUNTERS, Batch, Report, Scores, Spend
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.metrics import Measurement, MetricInfo, MetricResult

_MAX_PARAMETERS = 5000

# Built once: building a statement costs more than running it.
_PK = bindparam("pk", type_=Integer)
_RECEIPTS = select(receipts.c.batch).where(receipts.c.experiment == _PK, receipts.c.batch.in_(bindparam("batches")))
_STORED = (
    select(*items.c["item", "done", "errored", "answer_id", "error"], *scores.c["step", "key", "outcome"])
    .outerjoin(scores, (scores.c.experiment == items.c.experiment) & (scores.c.item == items.c.item))
    .where(items.c.experiment == _PK, items.c.item.in_(bindparam("numbers")))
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
    done: set[int] = field(default_factory=set)  # of the items reported on, those that now lack nothing
    advanced: set[int] = field(default_factory=set)  # those of which a step was stored
    newly_done: int = 0
    newly_errored: int = 0
    spend: list[Spend] = field(default_factory=list)


@dataclass
class _Item:
    stored: bool = False
    was_done: bool = False
    was_errored: bool = False
    answer_id: str | None = None
    answer_failed: bool = False
    step_failed: dict[str, bool] = field(default_factory=dict)
    stored_steps: set[str] = field(default_factory=set)
    step_of_key: dict[str, str] = field(default_factory=dict)
    new_answer: tuple[Answer, str | None] | None = None
    new_scores: dict[str, Scores] = field(default_factory=dict)

    def hear_answer(self, answer: Answer, reuse_key: str | None) -> None:
        if self.answer_id is None or (self.answer_failed and not answer.error):
            self.answer_id, self.answer_failed = answer.identity(), bool(answer.error)
            self.new_answer, self.step_failed, self.step_of_key = (answer, reuse_key), {}, {}

    def hear_scores(self, found: Scores, planned: dict[str, str]) -> None:
        """`planned` gives the step of each key that is known before the run. Users' functions make up others."""
        if found.answer_id != self.answer_id:
            return
        keys = [metric.key for metric in found.metrics]
        for key in keys:
            if keys.count(key) > 1 or planned.get(key, self.step_of_key.get(key, found.step)) != found.step:
                found = _errored(found, f"the key {key!r} is given more than once")
                break
        if not keys:
            found = _errored(found, "it gave no result")
        failed = self.step_failed.get(found.step)
        if failed is None or (failed and not found.errored):
            self.step_failed[found.step], self.new_scores[found.step] = found.errored, found
            self.step_of_key |= {metric.key: found.step for metric in found.metrics}


def _errored(found: Scores, cause: str) -> Scores:
    metric = MetricResult.of(Measurement(key=found.step, error=cause), MetricInfo(key=found.step), {})
    return Scores(step=found.step, answer_id=found.answer_id, metrics=[metric])


def collect(lease: Lease, batches: list[Batch]) -> Collected:
    """One transaction. The first success for a step stands, and only scores of the stored answer count."""
    pk, collected = lease.experiment.pk, Collected()
    planned = {info.key: step.key for step in lease.experiment.plan.steps for info in step.metrics}
    planned |= {step.key: step.key for step in lease.experiment.plan.steps}
    with lease.writing() as connection:
        reports = [report for batch in _unseen(connection, pk, batches) for report in batch.reports]
        known = _load(connection, pk, {report.item for batch in batches for report in batch.reports})
        for report in reports:
            if report.answer is not None:
                known[report.item].hear_answer(report.answer, report.answer_reuse_key)
        for report in reports:
            for found in report.scores:
                known[report.item].hear_scores(found, planned)
        _write(connection, pk, set(planned.values()), known, collected)
        collected.spend = _count_spend(connection, pk, reports)
        if collected.newly_done or collected.newly_errored:
            connection.execute(
                _ADD_COUNTS, {"this": pk, "add_done": collected.newly_done, "add_errored": collected.newly_errored}
            )
    return collected


def _unseen(connection: Connection, pk: int, batches: list[Batch]) -> list[Batch]:
    by_id = {batch.id: batch for batch in batches}
    for seen in connection.scalars(_RECEIPTS, {"pk": pk, "batches": list(by_id)}):
        del by_id[seen]
    if by_id:
        connection.execute(_ADD_RECEIPTS, [{"experiment": pk, "batch": batch} for batch in by_id])
    return list(by_id.values())


def _load(connection: Connection, pk: int, wanted: set[int]) -> dict[int, _Item]:
    known, numbers = {item: _Item() for item in wanted}, sorted(wanted)
    for start in range(0, len(numbers), _MAX_PARAMETERS):
        stored = connection.execute(_STORED, {"pk": pk, "numbers": numbers[start : start + _MAX_PARAMETERS]})
        for number, done, errored, answer_id, error, step, key, outcome in stored:
            item = known[number]
            item.stored, item.was_done, item.was_errored = True, done, errored
            item.answer_id, item.answer_failed = answer_id, bool(error)
            if step is not None:
                item.stored_steps.add(step)
                item.step_of_key[key] = step
                item.step_failed[step] = item.step_failed.get(step, False) or outcome == "errored"
    return known


def _write(connection: Connection, pk: int, steps: set[str], known: dict[int, _Item], collected: Collected) -> None:
    pending: list[list[dict[str, Any]]] = [[] for _ in _WRITES]
    dropped_steps, dropped_items, marked, new_items, new_scores = pending
    for number, item in known.items():
        done = item.answer_id is not None and steps <= item.step_failed.keys()
        errored = done and (item.answer_failed or any(item.step_failed.values()))
        if done:
            collected.done.add(number)
        if not (item.new_answer or item.new_scores):
            continue
        collected.advanced.add(number)
        collected.newly_done += done - item.was_done
        collected.newly_errored += errored - item.was_errored
        this, place = {"pk": pk, "number": number}, {"experiment": pk, "item": number}
        replaced = item.stored_steps if item.new_answer else item.stored_steps & item.new_scores.keys()
        dropped_steps += [{**this, "name": step} for step in replaced]
        if item.new_answer:
            dropped_items += [this] * item.stored
            state = {"done": done, "errored": errored, "answer_id": item.answer_id}
            new_items.append({**place, **state, **_answer_columns(*item.new_answer)})
        elif (done, errored) != (item.was_done, item.was_errored):
            marked.append({**this, "done": done, "errored": errored})
        for found in item.new_scores.values():
            step = {"step": found.step, "reuse_key": None if found.errored else found.reuse_key}
            new_scores += [{**place, **step, **_score_columns(metric)} for metric in found.metrics]
    for statement, rows in zip(_WRITES, pending, strict=True):
        if rows:
            connection.execute(statement, rows)


def _answer_columns(answer: Answer, reuse_key: str | None) -> dict[str, Any]:
    return {
        "error": answer.error,
        "empty": answer.empty,
        "refused": bool(answer.refusal),
        "truncated": answer.truncated,
        "latency": answer.latency,
        "model": answer.model,
        "reuse_key": None if answer.error else reuse_key,
        "answer": answer.model_dump_json(exclude_defaults=True),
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


def _count_spend(connection: Connection, pk: int, reports: Iterable[Report]) -> list[Spend]:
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
