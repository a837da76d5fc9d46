"""Judges a stored experiment, perhaps by other rules or against another baseline. Its record does not change."""

from collections.abc import Sequence
from dataclasses import replace

from evalfleet_collector.analysis import baselines
from evalfleet_collector.analysis.gates import verdict
from evalfleet_collector.analysis.gates.validation import rule_problems
from evalfleet_collector.analysis.summary.models import GateResult
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.analysis.summary.values import metrics_of
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.spec.experiment import GateRule


def rejudge(db: Database, experiment: Experiment, rules: Sequence[GateRule], choice: str | None) -> GateResult:
    """The rules default to the experiment's own, and the baseline to the one that it had."""
    if not rules and not experiment.plan.spec.gate:
        raise Refused(Problem(f"{experiment.id} has no gate.", "Give one, as in --rule '{metric: NAME, mean: 0.9}'."))
    summary = summary_of(db, experiment)
    if not rules and choice is None and summary.gate and summary.gate.baseline:
        return summary.gate  # which stands even after its baseline is deleted
    if rules and experiment.status == "completed":
        infos = {key: metric.info for key, metric in metrics_of(db, experiment).items()}
        if problems := rule_problems(rules, infos, open_keys=False):
            raise Refused(*(replace(problem, where="--rule", key=problem.key[2:]) for problem in problems))
    baseline = baselines.baseline_of(db, experiment) if choice is None else baselines.chosen(db, experiment, choice)
    return verdict.judge(db, experiment, summary, rules or experiment.plan.spec.gate, baseline)
