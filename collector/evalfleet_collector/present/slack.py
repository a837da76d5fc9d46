"""What a webhook is told: plain text, in which nothing of a user's or a model's can act as markup."""

import html
import re
import shlex
from collections.abc import Iterator

from evalfleet_collector import formatting
from evalfleet_collector.analysis import baselines
from evalfleet_collector.analysis.comparison.compare import compare
from evalfleet_collector.analysis.comparison.models import Comparison
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.formatting import money
from evalfleet_collector.present import links
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Refused
from evalfleet_shared.secrets import redact

MAX_LINES = 5  # of each kind
MAX_LINE_LENGTH = 400
_HEADLINES = {"pass": "the gate passed", "fail": "the gate FAILED", "inconclusive": "the gate is inconclusive"}
_MENTION = re.compile(r"(?<!\w)@(?=\w)")  # some Slack-compatible servers act on a bare @channel


def of_failure_to_start(name: str, failure: str) -> str:
    return _text(f"{name}: the scheduled run could not start", *_first(failure.splitlines()))


def of_ending(db: Database, experiment: Experiment, site: str | None) -> str:
    """For one that is complete or paused."""
    if experiment.status == "paused":
        comparison, lines = None, _paused(experiment)
    else:
        comparison = _comparison(db, experiment)
        lines = _completed(experiment, summary_of(db, experiment), comparison)
    if site is None:
        return _text(*lines, f"To see it: evalfleet show {shlex.quote(experiment.id)}")
    pages = [links.experiment(experiment.id)]
    if comparison:
        pages.append(links.comparison(comparison.base, comparison.candidate))
    return "\n".join([_text(*lines), *(html.escape(site + page, quote=False) for page in pages)])


def _paused(experiment: Experiment) -> Iterator[str]:
    yield f"{experiment.name}: paused at {experiment.done:,}/{experiment.total:,} items, with no verdict"
    yield experiment.reason or ""
    yield f"To go on: evalfleet resume {shlex.quote(experiment.id)}"


def _completed(experiment: Experiment, summary: Summary, comparison: Comparison | None) -> Iterator[str]:
    ungated = "too many errors for a verdict" if summary.too_many_errors else "completed, with no gate"
    yield f"{experiment.name}: {_HEADLINES[summary.gate.verdict] if summary.gate else ungated}"
    items, cost = summary.items, money(summary.usage.cost)
    cut = ", cut by --limit" if experiment.partial else ""
    yield f"{experiment.id}: {items.total:,} items{cut}, {items.errored:,} errored, cost {cost}"
    if summary.gate:
        yield summary.gate.reason or ""
        unmet = [rule for rule in summary.gate.rules if rule.verdict != "pass"]
        unmet.sort(key=lambda rule: rule.verdict != "fail")
        yield from _first([f"{rule.verdict.capitalize()}: {rule.title}. {rule.message}" for rule in unmet])
    if summary.too_many_errors and summary.errors:
        yield f"The commonest error, in {summary.errors[0].step}: {summary.errors[0].cause}"
    yield f"Against {comparison.base}:" if comparison else ""
    yield from _first(_metrics(summary, comparison))


def _metrics(summary: Summary, comparison: Comparison | None) -> list[str]:
    """The significant changes come first, and the worse before the better."""
    ranked = []
    for key, metric in summary.metrics.items():
        level = formatting.figure(metric.mean)
        if metric.mean is None and metric.scored:
            level = "labels" if metric.pass_rate is None else f"{formatting.percent(metric.pass_rate)} passed"
        line, rank = f"• {key} {level} ({metric.scored:,}/{summary.items.total:,} scored)", 3
        if comparison and (moved := comparison.metrics.get(key)) and moved.delta is not None:
            word = "no clear change" if moved.change == "unclear" else moved.change
            line += f": {word}, {formatting.signed(moved.delta)} {formatting.interval(moved.ci95)}"
            line += f"; {moved.regressed:,} regressed, {moved.improved:,} improved"
            rank = ["worse", "better", "unclear"].index(moved.change)
        ranked.append((rank, line))
    return [line for _, line in sorted(ranked, key=lambda pair: pair[0])]


def _comparison(db: Database, experiment: Experiment) -> Comparison | None:
    baseline = baselines.baseline_of(db, experiment)
    try:
        return compare(db, baseline, [experiment], regressions=0).comparisons[0] if baseline else None
    except Refused:  # the two have nothing in common
        return None


def _first(lines: list[str]) -> list[str]:
    return lines[:MAX_LINES] + [f"and {len(lines) - MAX_LINES:,} more"] * (len(lines) > MAX_LINES)


def _text(*lines: str) -> str:
    """Slack reads &, < and > as markup even in plain text."""
    flat = [_MENTION.sub("@\u200b", " ".join(redact(line).split())) for line in lines if line]
    cut = [line if len(line) <= MAX_LINE_LENGTH else f"{line[: MAX_LINE_LENGTH - 1]}…" for line in flat]
    return html.escape("\n".join(cut), quote=False)
