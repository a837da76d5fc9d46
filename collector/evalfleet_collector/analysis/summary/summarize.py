"""Reduces an experiment's stored steps to its summary."""

from contextlib import suppress

import numpy as np

from evalfleet_collector.analysis.summary import models
from evalfleet_collector.analysis.summary.answer_warnings import answer_warnings
from evalfleet_collector.analysis.summary.choice_warnings import choice_warnings
from evalfleet_collector.analysis.summary.clusters import clustering_of
from evalfleet_collector.analysis.summary.conversation_warnings import conversation_warnings
from evalfleet_collector.analysis.summary.corpora import corpus_warnings
from evalfleet_collector.analysis.summary.corrected_rules import apply_to_summary, label_notices
from evalfleet_collector.analysis.summary.corrections import corrections_of
from evalfleet_collector.analysis.summary.errors import commonest_errors
from evalfleet_collector.analysis.summary.function_warnings import trace_warnings, value_warnings
from evalfleet_collector.analysis.summary.judges import judges_of, mixed_judges
from evalfleet_collector.analysis.summary.latency_warnings import latency_warnings
from evalfleet_collector.analysis.summary.metrics import summarize_metric, summarize_preference
from evalfleet_collector.analysis.summary.models import MetricSummary, PairwiseSummary, Summary
from evalfleet_collector.analysis.summary.retrieval_warnings import retrieval_warnings
from evalfleet_collector.analysis.summary.tool_warnings import tool_warnings
from evalfleet_collector.analysis.summary.values import metrics_of, values_of
from evalfleet_collector.analysis.summary.worker_warnings import worker_warnings
from evalfleet_collector.stats.units import Units
from evalfleet_collector.store import experiments, rows, scans
from evalfleet_collector.store.database import Database, StoreUnavailable
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.fleet.messages import Spend
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.cut_replies import CUT_PREFIX, cut_message
from evalfleet_shared.records.pairwise import orders_key, preference_keys
from evalfleet_shared.records.uncounted import UNCOUNTED_PREFIX, unbudgeted_message
from evalfleet_shared.spec.plan import PairedAnswers, Provenance

NAMED_WORKERS = 5
SLOW_TO_SUMMARIZE = 20_000  # items


def summary_of(db: Database, experiment: Experiment) -> Summary:
    """Returns the stored summary with the labels that there are now, or else summarizes what is stored so far."""
    stored = experiment.summary
    summary = Summary.model_validate_json(stored) if stored else compute_summary(db, experiment)
    summary.status, summary.reason = experiment.shown_status
    summary.partial = experiment.partial  # release 0.1.0 did not store it
    if stored and "judges" not in summary.model_fields_set:  # release 0.1.0 did not store them
        summary.judges = judges_of(db, experiment)
    if summary.gate and summary.gate.baseline and _id_was_taken_over(db, experiment, summary.gate.baseline):
        summary.gate.warnings.append(f"The baseline has been deleted. {summary.gate.baseline} is now another run's id.")
    if not stored and experiment.status in ("paused", "cancelled") and experiment.done >= SLOW_TO_SUMMARIZE:
        with suppress(StoreUnavailable):
            experiments.cache_summary(db, experiment, summary.model_dump_json())
    apply_to_summary(summary, corrections_of(db, experiment))
    return summary


def _id_was_taken_over(db: Database, experiment: Experiment, baseline_id: str) -> bool:
    holder = experiments.by_id(db, baseline_id)
    return holder is not None and not experiment.imported and holder.pk != experiment.baseline_pk


def _usage(spend: list[Spend]) -> models.Usage:
    roles = ("target", "user", "judge")
    target, user, judges = (_role_usage([part for part in spend if part.role == role]) for role in roles)
    total = _role_usage(spend).model_dump(exclude={"models"})
    functions = {part.model for part in spend if part.model.startswith(UNCOUNTED_PREFIX) and not part.calls}
    uncounted = sorted(name.removeprefix(UNCOUNTED_PREFIX) for name in functions)
    return models.Usage(**total, target=target, user=user, judges=judges, uncounted=uncounted)


def _role_usage(spend: list[Spend]) -> models.RoleUsage:
    return models.RoleUsage(
        calls=sum(part.calls for part in spend),
        input_tokens=sum(part.input_tokens for part in spend),
        output_tokens=sum(part.output_tokens for part in spend),
        cost=None if any(part.unpriced_calls for part in spend) else round(sum(part.cost for part in spend), 10),
        models={part.model: part.calls for part in spend if part.calls},
    )


def compute_summary(db: Database, experiment: Experiment) -> Summary:
    """Summarizes the stored steps, without a gate's verdict or people's labels."""
    metrics, clustering = metrics_of(db, experiment), clustering_of(db, experiment)
    summaries, usage = {}, _usage(spend := rows.spend_of(db, experiment))
    noticed = [unbudgeted_message(usage.uncounted)] if experiment.budget and usage.uncounted else []
    noticed += _estimate_warnings(spend) if experiment.budget else []
    cut = (part for part in spend if part.model.startswith(CUT_PREFIX) and not part.calls)
    noticed += [cut_message(part.model.removeprefix(CUT_PREFIX), part.retries) for part in cut]
    noticed += _sick_worker_warnings(experiment)
    for key, metric in metrics.items():
        values = values_of(db, experiment, metric)
        summaries[key] = summarize_metric(db, experiment, values, clustering)
        noticed += [*value_warnings(metric, values), *worker_warnings(db, experiment, values)]
        noticed += trace_warnings(db, experiment, metric)
        noticed += corpus_warnings(metric.info, summaries[key].corpus)
    noticed += [*answer_warnings(db, experiment), *tool_warnings(db, experiment)]
    noticed += retrieval_warnings(db, experiment)
    noticed += [*latency_warnings(db, experiment), *conversation_warnings(db, experiment)]
    noticed += choice_warnings(db, experiment)
    judges = judges_of(db, experiment)
    notices = label_notices(experiment.plan.spec.gate)
    planned = [warning for warning in experiment.plan.warnings if warning not in notices]
    return Summary(
        id=experiment.id,
        name=experiment.name,
        status=experiment.status,
        items=models.ItemCounts(total=experiment.total, done=experiment.done, errored=experiment.errored),
        variant=experiment.plan.variant,
        partial=experiment.partial,
        selection=experiment.plan.selection,
        repetitions=experiment.repetitions,
        clusters=clustering.counts(experiment.repetitions),
        max_errors=experiment.plan.spec.max_errors,
        answers=models.AnswerCounts(**rows.count_answers(db, experiment)),
        metrics=summaries,
        pairwise=_pairwise(db, experiment, clustering.units, summaries),
        errors=commonest_errors(db, experiment),
        latency=_latency(db, experiment),
        models=rows.commonest_models(db, experiment),
        usage=usage,
        reused_answers=_reused_answers(db, experiment),
        judges=judges,
        sick_workers=experiment.sick_workers,
        provenance=experiment.plan.provenance or Provenance(),
        warnings=[*planned, *experiment.plan.code_warnings, *mixed_judges(judges), *noticed],
    )


def _estimate_warnings(spend: list[Spend]) -> list[str]:
    """A plan cannot warn of a wrapped client's endpoint, or of one that only the workers know."""
    if not (guessed := [part for part in spend if part.calls and part.unpriced_calls and part.charged > part.cost]):
        return []
    names = ", ".join(sorted({part.model for part in guessed}))
    amount = sum(part.charged - part.cost for part in guessed)
    return [f"The cost of calls to {names} is unknown, so the budget counts an estimate of ${amount:.4g} for them."]


def _sick_worker_warnings(experiment: Experiment) -> list[str]:
    named, rest = experiment.sick_workers[:NAMED_WORKERS], len(experiment.sick_workers) - NAMED_WORKERS
    more = [f"Not shown: {rest:,} more that were taken out. `--json` lists them all."] if rest > 0 else []
    return [*(worker.message for worker in named), *more]


def _pairwise(
    db: Database, experiment: Experiment, units: Units, figures: dict[str, MetricSummary]
) -> PairwiseSummary | None:
    if not isinstance(paired := experiment.plan.answers, PairedAnswers):
        return None
    metrics = metrics_of(db, experiment)
    preferences = {
        key: summarize_preference(
            candidate, values_of(db, experiment, metrics[key]), units, figures[orders_key(key)].labels
        )
        for step in experiment.plan.steps
        for key, candidate in preference_keys(step.key, paired.candidates).items()
    }
    return PairwiseSummary(
        id=experiment.id, base=paired.base, pairs=experiment.total, left_out=paired.left_out, preferences=preferences
    )


def _reused_answers(db: Database, experiment: Experiment) -> int:
    documents = scans.answer_documents(db, experiment) if experiment.plan.reuse_answers else ()
    return sum(Answer.model_validate_json(document).reused for document in documents)


def _latency(db: Database, experiment: Experiment) -> models.Latency | None:
    seconds = np.fromiter(scans.latencies(db, experiment), float)
    if not len(seconds):
        return None
    p50, p90, p95, p99, longest = np.percentile(seconds, (50, 90, 95, 99, 100)).tolist()
    return models.Latency(p50=p50, p90=p90, p95=p95, p99=p99, max=longest)
