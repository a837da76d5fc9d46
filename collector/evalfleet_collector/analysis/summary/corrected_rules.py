"""Applies people's labels to a summary and its gate.

Labels come after a run, and from other runs too, so what is stored never includes them: a corrected rule is stored as
inconclusive, and is judged each time that it is read. A stored pass or fail is therefore final.
"""

import math
import shlex
from collections.abc import Iterable, Iterator

from evalfleet_collector.analysis.summary.corrections import Correction, Corrections
from evalfleet_collector.analysis.summary.models import GateResult, RuleResult, Summary, Verdict
from evalfleet_collector.formatting import counted, percent
from evalfleet_collector.stats.correction import Tally
from evalfleet_collector.stats.intervals import wilson
from evalfleet_shared.spec.experiment import GateRule

MIN_LABELS = 20  # with fewer, the interval covers too seldom for a verdict


def label_notices(rules: Iterable[GateRule]) -> list[str]:
    """Returns what to say before a run. Afterwards, each rule's own message says it."""
    return [
        f"The rule on {key} has `corrected: true`, so the gate cannot pass until people label a random sample of the"
        f" answers. After the run, use `evalfleet label ID --metric {shlex.quote(key)}`, and then `evalfleet gate ID`."
        for key in dict.fromkeys(rule.metric for rule in rules if rule.corrected)
    ]


def apply_to_summary(summary: Summary, corrections: Corrections) -> None:
    if summary.gate:
        apply_to_gate(summary.gate, summary, corrections)
        if summary.gate.verdict == "pass":  # it was stored for a verdict that labels have settled
            summary.explanation = None
    said = summary.gate.warnings if summary.gate else []
    for key, correction in corrections.items():
        if key in summary.metrics and (figures := correction.figures):
            summary.metrics[key].corrected = figures
            summary.warnings += [warning for warning in correction.warnings if warning not in said]


def apply_to_gate(gate: GateResult, summary: Summary, corrections: Corrections) -> None:
    """The gate must have been judged without labels."""
    for result in gate.rules:
        correction = corrections.get(result.metric)
        if result.corrected:
            judge_corrected(result, summary, correction)
            gate.warnings += correction.warnings if correction else []
        elif correction:
            gate.warnings += _contradictions(result, summary, correction)
    gate.warnings = list(dict.fromkeys(gate.warnings))
    if any(result.corrected for result in gate.rules):
        gate.verdict, gate.reason = summary.verdict_on(gate.rules)


def judge_corrected(result: RuleResult, summary: Summary, correction: Correction | None) -> None:
    """Fills in the result, which starts as inconclusive. One on a metric with no pass or failure is left as it is."""
    metric, bar = summary.metrics.get(result.metric), result.bar
    if metric is None or metric.pass_rate is None or not metric.scored:
        return
    result.labels_needed = None
    by_judge = f"The judge passed {percent(metric.pass_rate, bar)}."
    if correction is None or not correction.tally.labels:
        result.message = f"No random sample has labels yet. {by_judge} {_how_to_start(result, summary, correction)}"
        return
    tally, (low, high) = correction.tally, correction.bounds
    result.observed, result.bounds = tally.pass_rate, (low, high)
    figures = f"{percent(tally.pass_rate, bar)} by {counted(tally.labels, 'label')}"
    result.message = f"{figures}, interval {percent(low, bar)} to {percent(high, bar)}. {by_judge}"
    if correction.errored:
        result.message += f" The interval tries {counted(correction.errored, 'errored item')} both ways."
    result.verdict = corrected_verdict(tally, correction.errored, bar)
    if result.verdict == "inconclusive":
        result.message += f" {_how_to_settle(result, summary, correction)}"


def corrected_verdict(tally: Tally, errored: int, bar: float) -> Verdict:
    if tally.labels < min(MIN_LABELS, tally.drawable):
        return "inconclusive"
    low, high = tally.interval(errored)
    return "pass" if low >= bar else "fail" if high < bar else "inconclusive"


def labels_needed(tally: Tally, errored: int, bar: float) -> int | None:
    """Returns how many more would give a verdict if they are like those so far, rounded up to two digits."""
    more = tally.more_labels_until(lambda grown: corrected_verdict(grown, errored, bar) != "inconclusive")
    if not more:
        return more
    step = int(10 ** max(0, len(str(more)) - 2))
    return min(tally.drawable - tally.labels, math.ceil(more / step) * step)


def labels_to_look_again(tally: Tally) -> int | None:
    """For an estimate that is too near the bar to plan by. It may yet move, so this doubles the sample."""
    return None if tally.is_nearly_narrowest else min(tally.drawable - tally.labels, tally.drawn)


def _how_to_start(result: RuleResult, summary: Summary, correction: Correction | None) -> str:
    """Without a correction it reads only the summary, so that a run without labels stays quick to show."""
    scored, total = summary.metrics[result.metric].scored, summary.items.total
    result.labels_needed = min(MIN_LABELS, correction.tally.drawable if correction else scored)
    advice = f"Label at least {result.labels_needed:,}: {_command(result, summary)}."
    if (best := wilson(total, total)[0]) < result.bar:
        shown = f"{counted(total, 'item')} cannot show a rate above {percent(best, result.bar)}"
        return f"{advice} It can never pass, though: {shown}."
    return advice


def _how_to_settle(result: RuleResult, summary: Summary, correction: Correction) -> str:
    tally, errored, bar = correction.tally, correction.errored, result.bar
    needed, lacking = labels_needed(tally, errored, bar), min(MIN_LABELS, tally.drawable) - tally.labels
    if lacking > 0 and (needed is None or needed <= lacking):
        result.labels_needed = lacking
        return f"That is too few for a verdict. Label at least {lacking:,} more: {_command(result, summary)}."
    if needed:
        result.labels_needed = needed
        first = f", starting with {counted(tally.skipped, 'skipped item')}" if tally.skipped else ""
        return (
            f"If that holds, about {counted(needed, 'more label')} would settle it{first}: {_command(result, summary)}."
        )
    if errored and any(labels_needed(tally, 0, each) is not None for each in (bar, bar - errored / tally.items)):
        retry = f"evalfleet resume {shlex.quote(summary.id)} --retry-errors"
        return f"More labels would not settle it until the errored items are run again: `{retry}`."
    if more := labels_to_look_again(tally):
        result.labels_needed = more
        return (
            "The estimate is near the bar, so it is hard to say how many labels would settle it."
            f" Label {more:,} more, and look again: {_command(result, summary)}."
        )
    opening = "If that holds, no number of labels would settle it" if tally.undrawn else "No label is left to draw"
    size = counted(summary.clusters.count, "cluster") if summary.clusters else None
    size = size or counted(summary.items.total // summary.repetitions, "example")
    return f"{opening}: the rate is too near the bar for a dataset of {size}."


def _command(result: RuleResult, summary: Summary) -> str:
    words = ["evalfleet", "label", summary.id, "--metric", result.metric, "--count", str(result.labels_needed)]
    return f"`{shlex.join(words)}`"


def _contradictions(result: RuleResult, summary: Summary, correction: Correction) -> Iterator[str]:
    """Yields a warning if a rule passes on the judge's pass rate, and people's labels rule that rate out."""
    bar, (low, high) = _pass_rate_asked_by(result, summary), correction.bounds
    if result.verdict == "pass" and correction.tally.labels and high < bar:
        yield (
            f"The rule `{result.title}` passes only by the judge. People's {counted(correction.tally.labels, 'label')}"
            f" put the pass rate at {percent(low, bar)} to {percent(high, bar)}. To gate on that, use `pass_rate` with"
            " `corrected: true`."
        )


def _pass_rate_asked_by(result: RuleResult, summary: Summary) -> float:
    """Returns the lowest pass rate that meets the rule, or 0 if the rule is about something else."""
    if result.rule == "pass_rate":
        return result.bar
    metric = summary.metrics.get(result.metric)
    if metric is None or metric.kind != "boolean" or metric.scored + metric.errored < summary.items.total:
        return 0
    share = result.bar if metric.higher_is_better else 1 - result.bar
    return {"mean": share, "min": math.ceil(share)}.get(result.rule, 0)
