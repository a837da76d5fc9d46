"""Turns an experiment's scores into a verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from evalfleet_collector.analysis import baselines
from evalfleet_collector.analysis.comparison.pairing import Pairing
from evalfleet_collector.analysis.gates import cautions, summary_rules
from evalfleet_collector.analysis.gates.drops import judge_against_baseline
from evalfleet_collector.analysis.gates.rules import (
    FIRST_OFFENDERS,
    corpus_name,
    errored_items,
    judge_threshold,
)
from evalfleet_collector.analysis.gates.validation import SummaryKeys, rule_problems
from evalfleet_collector.analysis.summary.corrected_rules import apply_to_gate, judge_corrected
from evalfleet_collector.analysis.summary.corrections import corrections_of
from evalfleet_collector.analysis.summary.models import (
    GateResult,
    Offender,
    RuleResult,
    Summary,
    SummaryMetric,
)
from evalfleet_collector.analysis.summary.values import Metric, metrics_of, values_of
from evalfleet_collector.formatting import threshold
from evalfleet_collector.stats.intervals import Integers
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import rows_of
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import shorten
from evalfleet_shared.spec.experiment import GateRule

_BASELINE_REQUIRED = "`require_baseline` is set. To start a history, run once with `--set require_baseline=false`."


def judge(
    db: Database,
    experiment: Experiment,
    summary: Summary,
    rules: Sequence[GateRule],
    baseline: Experiment | None,
    choice: str,
) -> GateResult:
    """Judges without people's labels. `choice` is what the baseline was asked for by, such as `previous`."""
    if summary.status != "completed":
        done = f"{summary.items.done:,}/{summary.items.total:,} items"
        return GateResult(verdict="inconclusive", reason=f"It is {summary.status}, with {done} done.")
    judging = _Judging(db, experiment, summary, rules, baseline)
    results = [result for rule in rules for result in judging.results_of(rule)]
    for result in results:
        if result.verdict == "skipped" and experiment.plan.spec.require_baseline:
            result.verdict, result.message = "inconclusive", f"{result.message} {_BASELINE_REQUIRED}"
    warnings, pairing = judging.warnings, judging.pairing
    if pairing and pairing.base.imported:
        _withhold_unless_fit([result for result in results if result.rule == "max_drop"], pairing)
    if judging.drop_rules and (passed_over := baselines.passed_over(db, choice, experiment, baseline)):
        warnings.append(passed_over)
    if pairing and any(result.rule == "max_drop" and result.observed is not None for result in results):
        warnings += cautions.about_baseline(pairing, judging.compared)
        warnings += cautions.about_ungated_baseline(pairing) if choice in ("previous", experiment.name) else ()
    warnings += summary_rules.unjudged_failures(summary.summary_metrics, rules)
    verdict, reason = summary.verdict_on(results)
    warnings = list(dict.fromkeys(warnings))
    baseline_id = pairing.base.id if pairing else None
    return GateResult(verdict=verdict, reason=reason, baseline=baseline_id, rules=results, warnings=warnings)


def _withhold_unless_fit(drops: Sequence[RuleResult], pairing: Pairing) -> None:
    """An archive is named on purpose, so one that leaves most of the run unchecked is the wrong file."""
    if all(result.verdict == "skipped" for result in drops):
        cause = "It may be an archive of another experiment."
    elif not baselines.covers_half(count := pairing.base.example_count, examples := pairing.candidate.example_count):
        cause = f"The archive has only {count:,} examples to this run's {examples:,}."
    else:
        return
    for result in drops:
        if result.verdict in ("pass", "skipped"):
            result.verdict, result.message = "inconclusive", f"{result.message} {cause}"


class _Judging:
    """Judges the rules of one gate, and gathers the reasons to doubt them."""

    def __init__(
        self,
        db: Database,
        experiment: Experiment,
        summary: Summary,
        rules: Sequence[GateRule],
        baseline: Experiment | None,
    ) -> None:
        self._db, self._experiment, self._summary, self._baseline = db, experiment, summary, baseline
        self._metrics = metrics_of(db, experiment)
        self.drop_rules = [rule for rule in rules if rule.max_drop is not None]
        self._tests = sum(not self._is_only_overall(rule) for rule in self.drop_rules)  # of significance
        is_comparable = self.drop_rules and baseline and baseline.status == "completed"
        self.pairing = Pairing(db, baseline, experiment) if baseline and is_comparable else None
        self.warnings: list[str] = []
        self.compared: list[Metric] = []

    def results_of(self, rule: GateRule) -> Iterator[RuleResult]:
        """A key that both an evaluator and a summary evaluator give is the evaluator's."""
        metric, overall = self._metrics.get(rule.metric), self._summary.summary_metrics.get(rule.metric)
        if metric and overall:
            self.warnings.append(
                f"{rule.metric} is the key of both an evaluator and a summary evaluator, and the rule judges only the"
                " evaluator's scores. To gate the summary metric, give it a key of its own."
            )
        if metric:
            yield from self._over_items(rule, metric)
        elif overall:
            yield from self._overall(rule, overall)
        else:
            for result in _pending_results(rule, higher_is_better=True):
                result.message = self._no_such_metric(rule.metric)
                yield result

    def _is_only_overall(self, rule: GateRule) -> bool:
        return rule.metric in self._summary.summary_metrics and rule.metric not in self._metrics

    def _over_items(self, rule: GateRule, metric: Metric) -> Iterator[RuleResult]:
        db, experiment, figures = self._db, self._experiment, self._summary.metrics[rule.metric]
        values = values_of(db, experiment, metric)
        for result in _pending_results(rule, metric.info.higher_is_better, corpus_name(metric.info)):
            items: Integers | None = None
            if not figures.scored:
                result.message, items = "No item was scored.", errored_items(values)
            elif result.corrected and values.can_pass:
                judge_corrected(result, self._summary, None)
            elif result.rule != "max_drop":
                items = judge_threshold(db, experiment, result, values, figures)
            elif self.pairing:
                items = judge_against_baseline(result, metric, values, self.pairing, self._tests)
                if result.observed is not None:
                    self.compared.append(metric)
            else:
                self._without_baseline(result)
            if result.verdict != "pass" and items is not None:
                result.offenders = _offenders(db, experiment, metric, items)
            self.warnings += cautions.about_rule(result, metric, values)
            yield result

    def _overall(self, rule: GateRule, metric: SummaryMetric) -> Iterator[RuleResult]:
        twin = self._summary.summary_metrics.get(f"{rule.metric}_2")
        if twin and twin.evaluator != metric.evaluator:
            self.warnings.append(
                f"The rule on {rule.metric} is about the result of {metric.evaluator}. That of {twin.evaluator}"
                f" is {rule.metric}_2."
            )
        if not isinstance(metric.value, bool):
            self.warnings += cautions.about_direction(rule.metric, metric.higher_is_better)
        for result in summary_rules.pending_results(rule, metric):
            if summary_rules.has_a_number(result, metric):
                if result.rule != "max_drop":
                    summary_rules.judge_value(result, metric)
                elif self.pairing:
                    self.warnings += summary_rules.judge_overall_drop(result, metric, self.pairing)
                else:
                    self._without_baseline(result)
                summary_rules.allow_for_errors(result, self._db, self._experiment)
            yield result

    def _without_baseline(self, result: RuleResult) -> None:
        if self._baseline:
            result.message = _unfinished(self._experiment, self._baseline)
        else:
            result.verdict, result.message = "skipped", _no_baseline(self._experiment)

    def _no_such_metric(self, key: str) -> str:
        overall = self._summary.summary_metrics
        if not overall:
            return f"No evaluator gave this metric. {suggest(key, self._metrics)}".strip()
        names = shorten(", ".join(dict.fromkeys([*overall, *self._metrics])), 1000)
        failed = [f" The summary evaluator {name} failed: {shorten(m.error)}" for name, m in overall.items() if m.error]
        return f"No evaluator gave this metric. There are: {names}.{''.join(failed[:1])}"


def _pending_results(rule: GateRule, higher_is_better: bool, name: str = "corpus") -> Iterator[RuleResult]:
    """Yields an inconclusive result for each threshold that the rule sets. `name` is the corpus score's."""
    side, corpus = "at least" if higher_is_better else "at most", f"{name} " if rule.corpus else ""
    loss = "drop" if higher_is_better else "rise"
    for kind in ("mean", "pass_rate", "min", "max_drop"):
        if (bar := getattr(rule, kind)) is None:
            continue
        titles = {
            "mean": f"{f'{name} score' if rule.corpus else 'mean'} {side} {threshold(bar)}",
            "pass_rate": f"{'corrected ' if rule.corrected else ''}pass rate at least {bar * 100:.10g}%",
            "min": f"every item {side} {threshold(bar)}",
            "max_drop": f"{corpus}{loss} at most {threshold(bar)}" if bar else f"no significant {corpus}{loss}",
        }
        yield RuleResult(
            metric=rule.metric,
            rule=kind,
            bar=bar,
            corpus=rule.corpus and kind in ("mean", "max_drop"),
            corrected=rule.corrected,
            title=f"{rule.metric}: {titles[kind]}",
            verdict="inconclusive",
            message="",
        )


def _offenders(db: Database, experiment: Experiment, metric: Metric, items: Integers) -> list[Offender]:
    """Describes the first few of these items, at most one for each example."""
    firsts = np.sort(np.unique(items // experiment.repetitions, return_index=True)[1])[:FIRST_OFFENDERS]
    offenders = []
    other_steps_keys = {info.key for step in experiment.plan.steps if step.key != metric.step for info in step.metrics}
    other_steps_keys -= {metric.step}
    for row in rows_of(db, experiment, items[firsts].tolist()):
        errors = (result for result in row.metrics.values() if result.error and result.key not in other_steps_keys)
        result = row.metrics.get(metric.key) or next(errors)
        value, reason = result.value, result.error or result.reason
        offenders.append(
            Offender(
                item=row.item,
                example_id=row.example.id,
                repetition=row.repetition,
                value=shorten(value) if isinstance(value, str) else None if value is None else float(value),
                reason=reason and shorten(reason),
            )
        )
    return offenders


def _unfinished(experiment: Experiment, baseline: Experiment) -> str:
    state = f"is {baseline.shown_status[0]}, with {baseline.done:,}/{baseline.total:,} items done"
    command = f"evalfleet gate {experiment.id} --baseline {baseline.id}"
    return f"The baseline, {baseline.id}, {state}. Once it is complete, `{command}` gives the verdict."


def _no_baseline(experiment: Experiment) -> str:
    choice = experiment.plan.spec.baseline
    if choice == "pinned":
        return "There is no baseline yet. `evalfleet pin ID` sets one."
    if choice in ("previous", experiment.name):
        message = "There is no baseline yet: no earlier run of this name and these examples is complete and passed."
        if any(rule.corrected for rule in experiment.plan.spec.gate):
            message += (
                " With `corrected: true`, a run passes only on people's labels. Once an earlier one has,"
                f" `evalfleet gate {experiment.id}` judges this rule."
            )
        return message
    if not isinstance(choice, str):
        return "There is no baseline yet: the archive does not have this variant."
    return f"There is no baseline: {choice} has been deleted."


def rejudge(
    db: Database, experiment: Experiment, summary: Summary, rules: Sequence[GateRule], choice: str | None
) -> GateResult:
    """Judges a stored experiment, by default with its own rules and baseline. Its record does not change."""
    if not rules and not experiment.plan.spec.gate:
        raise Refused(Problem(f"{experiment.id} has no gate.", "Give one, as in --rule '{metric: NAME, mean: 0.9}'."))
    if not rules and choice is None and summary.gate and summary.gate.baseline:
        return summary.gate  # which stands even after its baseline is deleted
    if rules and experiment.status == "completed":
        infos = {key: metric.info for key, metric in metrics_of(db, experiment).items()}
        if problems := rule_problems(
            rules, infos, open_keys=False, summary_keys=SummaryKeys([*summary.summary_metrics])
        ):
            raise Refused(*(replace(problem, where="--rule", key=problem.key[2:]) for problem in problems))
    baseline = baselines.baseline_of(db, experiment) if choice is None else baselines.chosen(db, experiment, choice)
    spec = experiment.plan.spec
    gate = judge(db, experiment, summary, rules or spec.gate, baseline, choice or str(spec.baseline))
    apply_to_gate(gate, summary, corrections_of(db, experiment))
    return gate
