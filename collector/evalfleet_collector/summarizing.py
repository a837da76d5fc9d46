"""Reduces an experiment's stored steps to its summary."""

import json
from itertools import zip_longest

from sqlalchemy import Connection, func, select

from evalfleet_collector.store import experiments, rows, work
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.tables import items, scores
from evalfleet_collector.summary import AnswerCounts, CorpusScore, ErrorCount, ItemCounts, MetricSummary, Summary, Usage
from evalfleet_shared import corpus
from evalfleet_shared.messages import Spend
from evalfleet_shared.metrics import CorpusSpec, MetricInfo

COMMONEST_ERRORS = 10


def summary_of(db: Database, experiment: Experiment) -> Summary:
    """The stored one if it is complete, else as it stands."""
    if experiment.summary:
        return Summary.model_validate_json(experiment.summary)
    summary = _summarize(db, experiment)
    summary.status, summary.reason = experiment.shown_status
    return summary


def conclude(lease: Lease) -> Summary:
    """Completes an experiment whose items are all done."""
    summary = _summarize(lease.db, experiments.refreshed(lease.db, lease.experiment))
    summary.status = "completed"
    work.drop_receipts(lease)
    verdict = summary.gate.verdict if summary.gate else None
    lease.release("completed", summary=summary.model_dump_json(), verdict=verdict, finished_at=lease.db.now)
    return summary


def usage_of(spend: list[Spend]) -> Usage:
    return Usage(
        calls=sum(part.calls for part in spend),
        input_tokens=sum(part.input_tokens for part in spend),
        output_tokens=sum(part.output_tokens for part in spend),
        cost=None if any(part.unpriced_calls for part in spend) else round(sum(part.cost for part in spend), 10),
    )


def _summarize(db: Database, experiment: Experiment) -> Summary:
    with db.reading() as connection:
        oddities = [func.count().filter(items.c[name]).label(name) for name in AnswerCounts.model_fields]
        answers = connection.execute(select(*oddities).where(items.c.experiment == experiment.pk)).one()
        return Summary(
            id=experiment.id,
            name=experiment.name,
            status=experiment.status,
            reason=experiment.reason,
            items=ItemCounts(total=experiment.total, done=experiment.done, errored=experiment.errored),
            max_errors=experiment.plan.spec.max_errors,
            answers=AnswerCounts(**answers._asdict()),
            metrics={key: _metric(connection, experiment, info) for key, info in experiment.plan.metrics.items()},
            errors=_errors(connection, experiment),
            usage=usage_of(rows.spend_of(db, experiment)),
        )


def _metric(connection: Connection, experiment: Experiment, info: MetricInfo) -> MetricSummary:
    errors, passes = (func.count().filter(scores.c.outcome == outcome) for outcome in ("errored", "passed"))
    own = (scores.c.experiment == experiment.pk, scores.c.key == info.key)
    stored, errored, passed, mean = connection.execute(
        select(func.count(), errors, passes, func.avg(scores.c.value)).where(*own)
    ).one()
    return MetricSummary(
        scored=stored - errored,
        errored=errored,
        mean=mean,
        pass_rate=passed / experiment.total if info.can_pass and experiment.total else None,
        higher_is_better=info.higher_is_better,
        corpus=_corpus(connection, experiment, info.key, info.corpus) if info.corpus else None,
    )


def _corpus(connection: Connection, experiment: Experiment, key: str, spec: CorpusSpec) -> CorpusScore | None:
    own = (scores.c.experiment == experiment.pk, scores.c.key == key, scores.c.statistics.is_not(None))
    summed: list[int] = []
    reference_counts = set()
    for text in connection.scalars(select(scores.c.statistics).where(*own).execution_options(yield_per=2000)):
        statistics = json.loads(text)
        summed = [a + b for a, b in zip_longest(summed, statistics, fillvalue=0)]
        reference_counts.add(statistics[-1])
    if not summed:
        return None
    return CorpusScore(score=corpus.score_corpus(spec, summed), signature=corpus.signature(spec, reference_counts))


def _errors(connection: Connection, experiment: Experiment) -> list[ErrorCount]:
    failed = (items.c.experiment == experiment.pk) & items.c.error.is_not(None)
    of_target = select(items.c.error, func.count()).where(failed).group_by(items.c.error)
    count = func.count(scores.c.item.distinct())
    of_steps = (
        select(scores.c.step, scores.c.error, count)
        .where(scores.c.experiment == experiment.pk, scores.c.error.is_not(None))
        .where(scores.c.item.not_in(select(items.c.item).where(failed)))
        .group_by(scores.c.step, scores.c.error)
    )
    found = [
        *(
            ("target", *row)
            for row in connection.execute(of_target.order_by(func.count().desc()).limit(COMMONEST_ERRORS))
        ),
        *connection.execute(of_steps.order_by(count.desc()).limit(COMMONEST_ERRORS)),
    ]
    errors = [ErrorCount(step=step, cause=cause, count=times) for step, cause, times in found]
    return sorted(errors, key=lambda error: (-error.count, error.step, error.cause))[:COMMONEST_ERRORS]
