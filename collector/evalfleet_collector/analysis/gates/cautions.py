"""Finds the reasons to doubt a verdict that do not change it."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from evalfleet_collector.analysis.baselines import covers_half, is_variant_of, passed_runs
from evalfleet_collector.analysis.comparison.config_diff import scoring_differences
from evalfleet_collector.analysis.comparison.edits import edits_of
from evalfleet_collector.analysis.comparison.pairing import Pairing
from evalfleet_collector.analysis.gates.rules import corpus_name, errored_items
from evalfleet_collector.analysis.summary.corpora import corpus_warnings
from evalfleet_collector.analysis.summary.current import current_verdict
from evalfleet_collector.analysis.summary.models import RuleResult
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.analysis.summary.values import ABSENT, Metric, MetricValues
from evalfleet_collector.formatting import counted, figure
from evalfleet_shared.corpus import scorer_of
from evalfleet_shared.spec.experiment import exceeds_max_errors

_MOST = 0.9  # of the examples; datasets gain and lose a few all the time
_LARGE_DROP = 0.1  # of the scale
_STALE_DAYS = 30
_LOWER_IS_BETTER = re.compile(
    r"(?!(no|non|not|low|has_no|without)_)(\w+_)?"
    r"(errors?|failures?|loss|cost|latency|distance|toxicity|hallucinations?|perplexity|wer|cer|mae|r?mse)"
    r"(_(rate|count|score|ms|seconds))?",
    re.IGNORECASE,
)


def about_rule(result: RuleResult, metric: Metric, values: MetricValues) -> list[str]:
    warnings = [*_about_bar(result, metric, values), *_about_power(result, values), *_about_unscored(result, values)]
    is_users_number = metric.info.kind == "unknown" and values.kind == "number"
    return warnings + (about_direction(metric.key, metric.info.higher_is_better) if is_users_number else [])


def _about_bar(result: RuleResult, metric: Metric, values: MetricValues) -> Iterator[str]:
    """Yields a warning if the bar seems meant for another scale, such as a percentage for a share."""
    info = (
        values.as_passes().info if values.kind == "label" else values.info if values.kind == "boolean" else metric.info
    )
    low, high = (0, scorer_of(info).span) if result.corpus and info.corpus else (info.low, info.high)
    if low is None or high is None:
        return
    scale = f"{f'a {corpus_name(info)} score' if result.corpus else result.metric} runs from {low:g} to {high:g}"
    worst = low if info.higher_is_better else high
    bar = info.threshold if result.rule == "pass_rate" else result.bar  # there, the evaluator's decides for each item
    if result.bar >= high - low if result.rule == "max_drop" else bar == worst:
        yield f"The rule `{result.title}` can never fail: {scale}."
    elif result.corpus and result.rule == "mean" and result.bar <= high / 100:
        yield f"The rule `{result.title}` asks for almost nothing: {scale}."
    elif result.rule == "mean" and info.kind == "boolean" and not info.higher_is_better and result.bar > 0.5:
        what = f"The rule `{result.title}` lets most items fail, since true is the fault."
        yield f"{what} For the share that must be free of it, use `pass_rate`."


def _about_power(result: RuleResult, values: MetricValues) -> Iterator[str]:
    """Yields a warning if `max_drop: 0` passes a large drop, for want of examples."""
    if result.rule != "max_drop" or result.bar or result.verdict != "pass" or result.observed is None:
        return
    span = scorer_of(values.info).span if result.corpus else 1 if values.kind == "label" else values.span
    if result.observed >= _LARGE_DROP * (span or float(np.nanmax(np.abs(values.values))) or 1):
        yield (
            f"{result.metric} is worse by {figure(result.observed)}, and passes only because there are too few examples"
            " or clusters to be sure. With a `max_drop` above 0, such a drop has no verdict."
        )


def _about_unscored(result: RuleResult, values: MetricValues) -> Iterator[str]:
    """Yields a warning if a pass leaves out most items, or rests on a guess about those that errored."""
    if result.verdict != "pass" or result.rule == "pass_rate":
        return
    if not covers_half(given := int((values.outcomes != ABSENT).sum()), total := values.outcomes.size):
        yield f"{result.metric} has a result for only {given:,} of the {total:,} items. The rest were not checked."
    if values.kind == "number" and values.info.worst is None and (errored := len(errored_items(values))):
        items = counted(errored, "errored item")
        yield f"{result.metric} has no known scale, so the gate takes its {items} to be no worse than the worst score."


def about_direction(key: str, higher_is_better: bool) -> list[str]:
    """For a metric of a user's function, which is taken to be better when higher unless it says otherwise."""
    if not (higher_is_better and _LOWER_IS_BETTER.fullmatch(key)):
        return []
    return [f"The gate takes a higher {key} to be better. If it is worse, give it `higher_is_better` as false."]


def about_ungated_baseline(pairing: Pairing) -> Iterator[str]:
    """A trial that was run with no gate becomes `previous`, and whatever it lost is then never seen as a drop."""
    base = pairing.base
    before = () if base.plan.spec.gate else passed_runs(pairing.db, base.name, base)
    if earlier := next((each for each in before if each.plan.spec.gate), None):
        yield (
            f"The baseline, {base.id}, was run with no gate, so any drop that it had from {earlier.id} goes unchecked."
            f" If it was only a trial, delete it, or use --baseline {earlier.id}."
        )


def about_baseline(pairing: Pairing, compared: Sequence[Metric]) -> Iterator[str]:
    """Yields whatever, besides the target, could have moved or hidden a drop in these metrics."""
    baseline, shared, examples = pairing.base.id, len(pairing.in_base), pairing.candidate.example_count
    if shared < _MOST * examples:
        yield f"The baseline, {baseline}, has only {shared:,} of these {examples:,} examples."
    if shared < _MOST * pairing.base.example_count and not pairing.candidate.partial:
        yield f"This run has only {shared:,} of the {pairing.base.example_count:,} examples of {baseline}."
    yield from _about_archive(pairing) if pairing.base.imported else _about_plain_run(pairing)
    yield from (*pairing.notes, *pairing.cluster_notes)
    yield from _about_corpus_scores(pairing, compared)
    for step in dict.fromkeys(metric.step for metric in compared):
        if settings := scoring_differences(pairing, step):
            yield f"{step} was scored in another way in {baseline}. What differs: {', '.join(settings)}."
    if (edits := edits_of(pairing)).count > edits.retrievals:
        yield f"Since {baseline}, there are changes to {edits}."


def _about_corpus_scores(pairing: Pairing, compared: Sequence[Metric]) -> Iterator[str]:
    """What lowered the baseline's score could hide a drop."""
    for metric in (pairing.base_metrics[each.key] for each in compared if each.info.corpus):
        for warning in corpus_warnings(metric.info, summary_of(pairing.db, pairing.base).metrics[metric.key].corpus):
            yield f"In the baseline, {pairing.base.id}, {warning}"


def _about_plain_run(pairing: Pairing) -> Iterator[str]:
    """A baseline from before the file had a matrix does not move on, as `previous` does."""
    base, run = pairing.base, pairing.candidate
    if is_variant_of(base.name, run.name, run.plan.variant):
        own = next(passed_runs(pairing.db, run.name, run), None)
        if own and own.pk > base.pk:
            yield (
                f"The baseline, {base.id}, is older than this variant's {own.id}, so a gain since then could hide a"
                " drop. For the variant's own history, use --baseline previous."
            )


def _about_archive(pairing: Pairing) -> Iterator[str]:
    """Nothing chose an archive's run as `previous` is chosen, so it may be one that `previous` would never be."""
    base, run = pairing.base, pairing.candidate
    about = f"The baseline, {base.id},"
    if (base.created_at, base.finished_at) == (run.created_at, run.finished_at):
        yield f"{about} is an archive of this very run, so no drop could be found."
    if (name := base.plan.spec.name) != run.plan.spec.name and not is_variant_of(name, run.name, run.plan.variant):
        yield f"{about} is a run of {name}, and this is one of {run.plan.spec.name}."
    if (days := int((run.created_at - base.created_at) // 86400)) > _STALE_DAYS:
        yield f"{about} is {days:,} days older than this run. Any gain since then could hide a drop."
    if current_verdict(pairing.db, base) == "fail":
        yield f"{about} failed its own gate."
    if base.partial and not run.partial:
        yield f"{about} was cut by {base.plan.selection or '--limit'}."
    if exceeds_max_errors(base.errored, base.total, base.plan.spec.max_errors):
        yield f"{about} errored on {base.errored:,} of its {base.total:,} items."
