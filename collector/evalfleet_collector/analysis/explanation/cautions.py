"""Finds the reasons to doubt an explanation, and what it leaves out."""

from collections.abc import Iterator, Sequence

from evalfleet_collector.analysis.comparison.edits import edits_of
from evalfleet_collector.analysis.comparison.pairing import Pairing
from evalfleet_collector.analysis.explanation.headline import how_to_rejudge, name_of
from evalfleet_collector.analysis.explanation.verdicts import other_judges
from evalfleet_collector.analysis.summary.explanation import Explanation, MetricExplanation
from evalfleet_collector.analysis.summary.models import MetricSummary, RuleResult, Summary
from evalfleet_collector.formatting import counted, figure, threshold
from evalfleet_collector.store.experiments import Experiment


def errors_sentence(before: Summary, after: Summary) -> str | None:
    """A mean leaves errored items out, so it cannot say that they are why a run did not pass."""
    items, is_undecided = after.items, after.gate and after.gate.verdict == "inconclusive"
    if not (after.too_many_errors or (is_undecided and items.errored > before.items.errored)):
        return None
    return f"{items.errored:,} of the {items.total:,} items errored, against {before.items.errored:,} before."


def scope_sentence(rules: Sequence[RuleResult], before: Summary, after: Summary) -> str | None:
    """Gives the figure that failed one of a metric's rules, if that is no mean, and so is not what is explained."""
    for rule in (rule for rule in rules if rule.verdict == "fail" and (rule.corpus or rule.rule == "min")):
        if rule.metric in before.metrics:
            what = "worst value" if rule.rule == "min" else "corpus score"
            old, new = (_ruled_figure(rule, side.metrics[rule.metric]) for side in (before, after))
            moved = f"is {figure(new)}, as before" if old == new else f"went from {figure(old)} to {figure(new)}"
            if old is None:
                moved = f"is {figure(new)}"
            return f"The {what} of {name_of(rule.metric)} {moved}."
    return None


def bar_sentence(rules: Sequence[RuleResult], metric: MetricExplanation, before: Summary) -> str | None:
    """Gives the bar that a metric missed, where its change would be mistaken for the reason.

    What it says of a corrected rule holds whatever labels come after it is stored.
    """
    has_worsened = metric.cause != "noise" and (metric.delta or 0) * (1 if metric.higher_is_better else -1) < 0
    for rule in rules:
        name, share = name_of(rule.metric), f"{rule.bar * 100:.10g}%"
        if rule.corrected and rule.verdict != "pass":
            return f"The bar of {share} is for the pass rate of {name} as corrected by labels."
        if rule.verdict == "fail" and rule.rule in ("mean", "pass_rate") and not (rule.corpus or has_worsened):
            old = before.metrics[rule.metric]
            if rule.rule == "pass_rate":
                subject, bar, was, sign = f"The pass rate of {name}", share, old.pass_rate, 1
            else:
                subject, bar, was, sign = name, threshold(rule.bar), old.mean, 1 if old.higher_is_better else -1
            still = "still " if was is not None and (was - rule.bar) * sign < 0 else ""
            return f"{subject} is {still}{'short of' if sign > 0 else 'over'} its bar of {bar}."
    return None


def _ruled_figure(rule: RuleResult, metric: MetricSummary) -> float | None:
    if rule.rule == "min":
        return metric.min if metric.higher_is_better else metric.max
    return metric.corpus.score if metric.corpus else None


def warnings_of(
    explanation: Explanation, pairing: Pairing, before: Summary, after: Summary, rejudged: Experiment | None
) -> Iterator[str]:
    if not explanation.examples.shared:
        yield "They have no example id in common. If the examples are the same, give them the same `id` in both."
    if replaced := edits_of(pairing).replaced:
        yield f"{replaced:,} ids name other examples in the baseline, as row numbers would, and count as edited."
    yield from (*pairing.notes, *pairing.cluster_notes)
    for side in (pairing.base, pairing.candidate):
        if side.partial:
            how = side.plan.selection or "--limit"
            yield f"{side.id} ran only some of its dataset ({how}). The rest count as added or removed."
            if "--only-failed" in how:
                yield "Examples that were chosen for having failed tend to do better next time, by chance alone."
    for key in explanation.metrics:
        old, new = (side.metrics[key].corpus if key in side.metrics else None for side in (before, after))
        if old and new and old.score != new.score:
            scores = f"The corpus score of {key} went from {figure(old.score)} to {figure(new.score)}."
            yield f"{scores} It is no mean over examples, so it cannot be split: the parts are of the items' scores."
    blamed = {key: metric.judge for key, metric in explanation.metrics.items() if metric.cause == "target"}
    if keys := [key for key, judge in blamed.items() if judge.identical and not judge.rejudged]:
        verb, text = how_to_rejudge(explanation)
        yield (
            f"The scoring of {', '.join(keys)} was checked only on answers that did not change, which are no random"
            f" sample. To check it on the others, {verb} `{text}`."
        )
    if rejudged:
        yield from _about_rejudging(pairing, rejudged)
        yield from _about_delay(explanation)


def _about_rejudging(pairing: Pairing, rejudged: Experiment) -> Iterator[str]:
    if rejudged.status != "completed":
        status, reason = rejudged.shown_status
        yield f"Re-judging is {status}, with {rejudged.done:,}/{rejudged.total:,} answers done. {reason or ''}".strip()
    if rejudged.errored:
        yield f"Re-judging errored on {rejudged.errored:,} of its {rejudged.total:,} answers, which are left out."
    candidate = pairing.candidate
    for step, models in other_judges(pairing.db, candidate, rejudged).items():
        names = ", ".join(models)
        yield f"{step} was judged again by {names}, which did not judge {candidate.id}, so that is left out."
    shared = {step.key for step in pairing.base.plan.steps} - {step.key for step in rejudged.plan.steps}
    for step in (step.key for step in candidate.plan.steps if step.evaluator == "function" and step.key in shared):
        yield f"{step} was not run again, since your code had changed after {candidate.id} ran."


def _about_delay(explanation: Explanation) -> Iterator[str]:
    if not (delay := explanation.rejudged and explanation.rejudged.delay):
        return
    if any(metric.clears_judge_by_rejudging() for metric in explanation.metrics.values()):
        yield (
            f"The answers were judged again after {explanation.id} was completed, so a drift that had passed by then"
            f" reads as the target. To check, see whether `evalfleet rescore {explanation.id} FILE --no-reuse` gives"
            " the same scores. To avoid it, put `explain: {rejudge: 100}` in the experiment."
        )
    if (days := int(delay // 86400)) > 0:
        yield (
            f"The answers were judged again {counted(days, 'day')} after {explanation.id} ran."
            " The judge may have drifted, or come back, in between."
        )
