"""What a webhook is told when a run ends, cannot start or cannot go on."""

import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from evalfleet_collector.analysis.baselines import baseline_of
from evalfleet_collector.analysis.comparison.compare import Comparison, compare
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.present import links
from evalfleet_collector.present.documents.comparison import metric_digest
from evalfleet_collector.present.documents.summary import header_of, totals_of
from evalfleet_collector.present.documents.verdict import unfinished_verdict, verdict_of
from evalfleet_collector.present.text import Text, join
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Refused

MAX_LINES = 5  # of each kind


class WebhookText(NamedTuple):
    lines: Sequence[Text]
    links: Sequence[str] = ()


def start_failure(name: str, failure: str) -> WebhookText:
    return WebhookText([f"{name}: the scheduled run could not start", *_first(failure.splitlines())])


def no_worker(experiment: Experiment, done: int) -> WebhookText:
    waited, total = experiment.plan.spec.patience, experiment.total
    lines = [
        f"{experiment.name}: no worker is alive",
        f"{experiment.id} has had no worker for {waited:g} s, and has {done:,} of {total:,} items done.",
        "Start one with `evalfleet worker`, on the same Redis, or check what should start them. The run then goes on.",
    ]
    if experiment.plan.spec.schedule:
        resume = f"evalfleet resume {shlex.quote(experiment.id)}"
        lines.append(f"If the next slot comes first, it runs instead, and this run is paused until: {resume}")
    return WebhookText(lines)


def late_slot(predecessor: Experiment, first_due: float, latest_due: float) -> WebhookText:
    """The two times are those of the first and the last of the slots that wait."""
    first, latest = (f"{datetime.fromtimestamp(due, UTC):%Y-%m-%d %H:%M} UTC" for due in (first_due, latest_due))
    progress = f"{predecessor.done:,} of {predecessor.total:,} items done"
    skipped = f"The earlier slots since {first} are skipped." if first != latest else "A later slot would replace it."
    lines = [
        f"{predecessor.name}: the scheduled run is late",
        f"The slot of {latest} waits for {predecessor.id}, which is {predecessor.status}, with {progress}. {skipped}",
        predecessor.note or "",
        f"To let the slot run now: evalfleet cancel {shlex.quote(predecessor.id)}",
    ]
    return WebhookText(lines)


def ending(db: Database, experiment: Experiment, site: str | None) -> WebhookText:
    """For an experiment that is complete or paused."""
    comparison, quoted_id = None, shlex.quote(experiment.id)
    if experiment.status == "paused":
        verdict = unfinished_verdict(experiment, experiment.status, experiment.reason)
        body = [*verdict.problems, f"To go on: evalfleet resume {quoted_id}"]
    else:
        summary, comparison = summary_of(db, experiment), _comparison(db, experiment)
        verdict = verdict_of(experiment, summary)
        cautions = [badge.text for badge in header_of(experiment).badges if badge.tone == "unsure"]
        unmet = [rule for rule in verdict.worst_first() if rule.verdict != "pass"]
        body = [
            (experiment.id, ": ", join([*((line.label, " ", line.text) for line in totals_of(summary)), *cautions])),
            *verdict.problems,
            *verdict.causes[:1],
            *_first([rule.sentence for rule in unmet]),
            *_first([f"Warning: {warning}" for warning in verdict.warnings]),
            f"Against {comparison.base}:" if comparison else "",
            *_first([f"• {line}" for line in metric_digest(summary, comparison)]),
        ]
    lines = [f"{experiment.name}: {verdict.headline}", verdict.lead, *body]
    if site is None:
        return WebhookText([*lines, f"To see it: evalfleet show {quoted_id}"])
    pages = [links.experiment(experiment.id)]
    if comparison:
        pages.append(links.comparison(comparison.base, comparison.candidate))
    return WebhookText(lines, [site + page for page in pages])


def _comparison(db: Database, experiment: Experiment) -> Comparison | None:
    baseline = baseline_of(db, experiment)
    try:
        return compare(db, baseline, [experiment], regressions=0).comparisons[0] if baseline else None
    except Refused:  # the two have nothing in common
        return None


def _first(lines: list[str]) -> list[str]:
    return lines if len(lines) <= MAX_LINES else [*lines[:MAX_LINES], f"and {len(lines) - MAX_LINES:,} more"]
