"""Completes an experiment whose items are all done: summarizes it, judges its gate, and stores both."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from evalfleet_collector.analysis import baselines
from evalfleet_collector.analysis.gates import verdict
from evalfleet_collector.analysis.summary.explanation import Explanation
from evalfleet_collector.analysis.summary.models import SummaryMetric
from evalfleet_collector.analysis.summary.summarize import compute_summary
from evalfleet_collector.formatting import counted
from evalfleet_collector.store import experiments, rows, work
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease

Explain = Callable[[Experiment, Experiment], Explanation | None]  # given the baseline and the candidate


def complete_experiment(lease: Lease, summary_metrics: Mapping[str, SummaryMetric], explain: Explain) -> Experiment:
    """Returns it as completed, without reading it again: once the lease is released, another run may delete it."""
    db, experiment = lease.db, experiments.refreshed(lease.db, lease.experiment)
    if experiment.status == "completed" and experiment.lease_epoch == lease.epoch:  # an acknowledgement was lost
        return experiment
    summary, baseline = compute_summary(db, experiment), baselines.baseline_of(db, experiment)
    summary.status, summary.summary_metrics = "completed", dict(summary_metrics)
    if summary_metrics and (failed := rows.count_answers(db, experiment)["failed"]):
        summary.warnings.append(f"The summary evaluators had no answer for {counted(failed, 'item')}, which errored.")
    if rules := experiment.plan.spec.gate:
        # What the rules read of a complete experiment is cached, so that each does not scan the examples again.
        as_complete = replace(experiment, status="completed", summary=summary.model_dump_json())
        summary.gate = verdict.judge(db, as_complete, summary, rules, baseline, str(experiment.plan.spec.baseline))
        if baseline and summary.gate.verdict != "pass":
            summary.explanation = explain(baseline, replace(as_complete, summary=summary.model_dump_json()))
    work.drop_receipts(lease)
    stored, outcome = summary.model_dump_json(), summary.gate.verdict if summary.gate else None
    lease.complete(stored, outcome, baseline)
    baseline_pk = baseline.pk if baseline else None
    return replace(experiment, status="completed", summary=stored, verdict=outcome, baseline_pk=baseline_pk)
