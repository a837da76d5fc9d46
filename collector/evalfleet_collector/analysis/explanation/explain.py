"""Says why each metric moved between a baseline and a candidate."""

from collections.abc import Sequence

from evalfleet_collector.analysis.explanation.alignment import Alignment
from evalfleet_collector.analysis.explanation.attribution import attribute
from evalfleet_collector.analysis.explanation.cautions import bar_sentence, errors_sentence, scope_sentence, warnings_of
from evalfleet_collector.analysis.explanation.changes import changes_of
from evalfleet_collector.analysis.explanation.headline import GateFacts, headline_of
from evalfleet_collector.analysis.explanation.reading import MetricReader, Rejudged
from evalfleet_collector.analysis.summary.explanation import (
    CommonestError,
    ExampleCounts,
    Explanation,
    Measure,
    MetricExplanation,
    Rejudging,
)
from evalfleet_collector.analysis.summary.models import RuleResult, Summary
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.analysis.summary.values import ERRORED, metrics_of
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused


def explain(db: Database, base: Experiment, candidate: Experiment, rejudged: Experiment | None = None) -> Explanation:
    """`rejudged` holds some of the baseline's answers, scored by the candidate's evaluators. Raises Refused."""
    check_explainable(base, candidate)
    aligned, before, after = Alignment(db, base, candidate), summary_of(db, base), summary_of(db, candidate)
    shared = len(aligned.pairing.in_base)
    explanation = Explanation(
        id=candidate.id,
        baseline=base.id,
        examples=ExampleCounts(
            shared=shared,
            added=candidate.example_count - shared,
            removed=base.example_count - shared,
            edited=int(aligned.edited.sum()),
        ),
        changes=changes_of(aligned.pairing),
        rejudged=_rejudging(db, candidate, rejudged) if rejudged else None,
        needs_python=any(step.is_live for step in candidate.plan.steps),
    )
    # A drop is a verdict on this pair only if the gate had the same baseline.
    rules = [
        rule
        for rule in (after.gate.rules if after.gate else ())
        if rule.rule != "max_drop" or (after.gate and after.gate.baseline == base.id)
    ]
    _add_metrics(explanation, aligned, Rejudged(aligned, rejudged) if rejudged else None, (before, after), rules)
    unmet = [rule.metric for verdict in ("fail", "inconclusive") for rule in rules if rule.verdict == verdict]
    ranks = {key: _rank(metric, _rules_on(key, rules)) for key, metric in explanation.metrics.items()}
    explanation.metrics = {key: explanation.metrics[key] for key in sorted(ranks, key=ranks.__getitem__)}
    failed = next((key for key in unmet if key in explanation.metrics or key in explanation.unexplained), None)
    key, metric = next(iter(explanation.metrics.items()), ("", None))
    own_rules = _rules_on(key, rules)
    gate = GateFacts(
        failed=failed,
        scope=scope_sentence(own_rules, before, after),
        bar=bar_sentence(own_rules, metric, before) if metric and metric.delta is not None else None,
        errors=errors_sentence(before, after),
        is_corrected=any(rule.corrected for rule in own_rules),
    )
    explanation.headline = headline_of(explanation, gate)
    explanation.warnings = list(warnings_of(explanation, aligned.pairing, before, after, rejudged))
    return explanation


def check_explainable(base: Experiment, candidate: Experiment) -> None:
    """Raises Refused unless they are two complete experiments that score answers."""
    for side in (candidate, base):
        if side.kind == "pairwise":
            raise Refused(Problem(f"{side.id} is a comparison.", "Explain one of the experiments that it compares."))
        if side.status != "completed":
            state = f"{side.id} is {side.shown_status[0]}, with {side.done:,}/{side.total:,} items done."
            raise Refused(Problem(state, "Only complete experiments can be explained."))
        if not side.total:
            raise Refused(f"{side.id} has no items.")
    if base.pk == candidate.pk:
        raise Refused(Problem(f"{base.id} cannot be its own baseline.", "Name another with --baseline."))


def _rejudging(db: Database, candidate: Experiment, rejudged: Experiment) -> Rejudging:
    summary, judged_at = summary_of(db, rejudged), rejudged.finished_at or rejudged.created_at
    delay = judged_at - (candidate.finished_at or judged_at)
    return Rejudging(
        answers=rejudged.total,
        scored=rejudged.done - rejudged.errored,
        cost=summary.usage.cost,
        stopped=summary.status in ("paused", "cancelled"),
        delay=delay if delay > 0 else None,
    )


def _add_metrics(
    explanation: Explanation,
    aligned: Alignment,
    rejudged: Rejudged | None,
    summaries: tuple[Summary, Summary],
    rules: Sequence[RuleResult],
) -> None:
    former, metrics = aligned.pairing.base_metrics, metrics_of(aligned.db, aligned.candidate)
    unexplained, usages = explanation.unexplained, [summary.usage for summary in summaries]
    unexplained |= {key: "the baseline does not have this metric" for key in metrics if key not in former}
    unexplained |= {key: "only the baseline has this metric" for key in former if key not in metrics}
    overall = (key for key in summaries[1].summary_metrics if key not in metrics)
    unexplained |= dict.fromkeys(overall, "it is one value for the whole run, which cannot be split")
    shared = [metric for key, metric in metrics.items() if key in former]
    for metric in shared:
        reader = MetricReader(aligned, metric, rejudged, usages)
        own_rules = _rules_on(metric.key, rules)
        if obstacle := reader.obstacle():
            unexplained[metric.key] = obstacle
        else:
            explanation.metrics[metric.key] = explained = _explained(aligned, reader, own_rules, len(shared))
            explained.error = _commonest_error(metric.step, *summaries)


def _commonest_error(evaluator: str, before: Summary, after: Summary) -> CommonestError | None:
    def count(summary: Summary, step: str) -> int:
        return sum(error.count for error in summary.errors if error.step == step)

    growth = {step: count(after, step) - count(before, step) for step in ("target", "user", evaluator)}
    if not (steps := [step for step in growth if growth[step]]):
        return None
    step = max(steps, key=lambda step: abs(growth[step]))
    message = next(error.cause for error in (after if growth[step] > 0 else before).errors if error.step == step)
    return CommonestError(step=step, message=message, is_alone=len(steps) == 1)


def _explained(aligned: Alignment, reader: MetricReader, rules: Sequence[RuleResult], tests: int) -> MetricExplanation:
    measures = _measures(reader, rules)
    tried = []
    for measure in measures:
        higher_is_better = measure == "pass_rate" or reader.after.info.higher_is_better
        tried.append(attribute(reader.observations(measure), aligned.columns, tests * len(measures), higher_is_better))
        if tried[-1].cause != "noise" and tried[-1].delta is not None:
            break
    explained = tried[-1] if tried[-1].cause != "noise" else tried[0]
    if explained.cause == "noise" and any(rule.rule == "max_drop" and rule.verdict == "fail" for rule in rules):
        explained.cause = "unclear"  # the gate's test is a little less strict, and it has found the drop real
    judge, old, new = explained.judge, reader.before.info.threshold, reader.after.info.threshold
    judge.calls_a_model, judge.changed = reader.calls_a_model(), reader.changed_settings(explained.measure)
    if "threshold" in judge.changed and old is not None and new is not None:
        judge.thresholds = old, new
    (errored_before, absent_before), (errored, absent) = reader.unscored()
    explained.errored = {"base": errored_before, "candidate": errored}
    explained.absent = {"base": absent_before, "candidate": absent}
    if explained.cause == "errors" and explained.lost_results():
        explained.cause = "unclear"  # either the answers or the function may have changed
    return explained


def _measures(reader: MetricReader, rules: Sequence[RuleResult]) -> list[Measure]:
    """Returns the figures to try, until one has moved. A rule that did not pass decides which is meant."""
    sides = [side for side in (reader.before, reader.after) if (side.outcomes > ERRORED).any()] or [reader.after]
    if any(side.kind == "label" for side in sides) or all(side.kind == "boolean" for side in sides):
        return ["pass_rate"]
    if not all(side.can_pass for side in sides):
        return ["mean"]
    for verdict in ("fail", "inconclusive"):
        if kinds := {rule.rule for rule in rules if rule.verdict == verdict}:
            return ["pass_rate"] if kinds == {"pass_rate"} else ["mean", "pass_rate"]
    return ["pass_rate", "mean"] if {rule.rule for rule in rules} == {"pass_rate"} else ["mean", "pass_rate"]


def _rules_on(key: str, rules: Sequence[RuleResult]) -> list[RuleResult]:
    return [rule for rule in rules if rule.metric == key]


def _rank(metric: MetricExplanation, rules: Sequence[RuleResult]) -> tuple[int, bool, bool, float]:
    """A failed rule's metric comes first, and then an inconclusive one's. Within those, the clearest worsening."""
    verdicts = {rule.verdict for rule in rules}
    standing = 0 if "fail" in verdicts else 1 if "inconclusive" in verdicts else 2
    if metric.delta is None or metric.ci95 is None:
        return standing, False, metric.candidate is not None, -float("inf")
    sign = 1 if metric.higher_is_better else -1
    is_worse = metric.delta * sign < 0 or any(each.delta * sign < 0 for each in metric.slices)
    clarity = abs(metric.delta) / max(metric.ci95[1] - metric.ci95[0], 1e-300)
    return standing, metric.cause == "noise", not is_worse, -clarity
