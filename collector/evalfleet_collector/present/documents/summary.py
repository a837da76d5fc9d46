"""What is said about one experiment: its totals, metrics, slices, errors and usage."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from evalfleet_collector.analysis.summary.models import ErrorCount, Slices, Summary
from evalfleet_collector.formatting import beside, counted, money, percent, score, seconds, threshold
from evalfleet_collector.present import links
from evalfleet_collector.present.documents.cells import (
    commonest,
    corpus_figure,
    label_counts,
    metric_figures,
    metric_name,
)
from evalfleet_collector.present.documents.classes import classes_sections
from evalfleet_collector.present.documents.corrected import corrected_sections
from evalfleet_collector.present.documents.pairwise import pairwise_section
from evalfleet_collector.present.documents.reliability import cluster_lines, reliability_sections
from evalfleet_collector.present.documents.slices import slices_section
from evalfleet_collector.present.documents.verdict import variant_name, verdict_of
from evalfleet_collector.present.model import (
    Badge,
    Cell,
    Document,
    Line,
    Lines,
    Note,
    Number,
    Section,
    Table,
)
from evalfleet_collector.present.text import Quoted, Text, join
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.records.uncounted import WRAPPING_HINT
from evalfleet_shared.spec.plan import Provenance

if TYPE_CHECKING:  # it loads NumPy
    from evalfleet_collector.analysis.distributions import Histogram


def summary_document(
    experiment: Experiment,
    summary: Summary,
    slicings: Sequence[Slices] = (),
    histograms: Mapping[str, "Histogram"] | None = None,
) -> Document:
    sections = [pairwise_section(summary.pairwise) if summary.pairwise else _metrics(summary, histograms or {})]
    sections += corrected_sections(summary)
    sections += reliability_sections(summary)
    if lines := list(_details(summary)):
        sections.append(Section("details", "", [Lines(lines)]))
    sections += classes_sections(summary)
    if slicings:
        sections.append(slices_section(summary, slicings))
    if summary.errors:
        sections.append(_errors(summary))
    if summary.usage.calls:
        sections.append(_usage(summary))
    totals, verdict = list(totals_of(summary)), verdict_of(experiment, summary)
    return replace(header_of(experiment), sections=sections, totals=totals, verdict=verdict)


def header_of(experiment: Experiment) -> Document:
    spec, badges = experiment.plan.spec, [Badge.of(experiment.shown_status[0])]
    details: list[Text] = [Quoted(experiment.id), datetime.fromtimestamp(experiment.created_at, UTC)]
    if experiment.pinned:
        badges.append(Badge("pinned"))
    if experiment.partial:
        badges.append(Badge("part of the dataset", "unsure"))
    if experiment.errored and experiment.errored == experiment.done:
        badges[0].tone = "" if badges[0].tone == "good" else badges[0].tone
        badges.append(Badge(f"every item {'' if experiment.done == experiment.total else 'so far '}errored", "bad"))
    if variant := experiment.plan.variant:
        details.append(("Variant: ", variant_name(variant)))
    if spec.target_model:
        details.append(("Target: ", Quoted(spec.target_model.model)))
    if spec.description:
        details.append(Quoted(spec.description))
    return Document(Quoted(experiment.name), details, badges)


def totals_of(summary: Summary) -> Iterator[Line]:
    """Yields the few figures that every layout has room for."""
    items, usage, latency = summary.items, summary.usage, summary.latency
    repeated = f" × {summary.repetitions} repetitions" if summary.repetitions > 1 else ""
    examples = counted(items.total // summary.repetitions, "example")
    yield Line("items done", f"{items.done:,}/{items.total:,}", examples + repeated)
    errored = Line("errored", f"{items.errored:,}", "could not be measured", "bad")
    yield errored if items.errored else Line("errored", "0")
    if unusual := [f"{count:,} {kind}" for kind, count in summary.answers if count]:
        yield Line("answers", ", ".join(unusual), "these count as answers", "unsure")
    tokens = counted(usage.input_tokens + usage.output_tokens, "token")
    known = f"{counted(usage.calls, 'call')}, {tokens}"
    yield Line("cost", money(usage.cost), f"{known}, and uncounted calls" if usage.uncounted else known)
    if latency and latency.max:
        tail = f"p95 {seconds(latency.p95)}, p99 {seconds(latency.p99)}, max {seconds(latency.max)}"
        yield Line("median latency", seconds(latency.p50), tail)


def _details(summary: Summary) -> Iterator[Line]:
    """Yields the labelled lines that follow the metrics."""
    yield from cluster_lines(summary)
    for key, metric in summary.metrics.items():
        if metric.corpus:
            yield Line(metric.corpus.name, (Quoted(key), f" {corpus_figure(metric)}"), Quoted(metric.corpus.signature))
    for key, overall in summary.summary_metrics.items():
        number = overall.value if isinstance(overall.value, float) else None
        bar = summary.nearest_bar(key, "mean", number)
        value = "errored" if overall.error else Quoted(score(overall.value, bar))
        reason = overall.error or overall.reason
        yield Line("overall", (Quoted(key), ": ", value), Quoted(reason) if reason else "")
    if summary.models:
        yield Line("answered by", commonest(summary.models, sum(summary.models.values())))
    if functions := summary.usage.uncounted:
        yield Line("uncounted", ("calls made by ", Quoted(", ".join(functions))), WRAPPING_HINT)
    yield from _judges(summary)
    if reused := list(_reused(summary)):
        yield Line("reused", join(reused), "from earlier experiments, with no new call")
    if parts := list(_provenance(summary.provenance)):
        yield Line("code", Quoted(", ".join(parts)))


def _judges(summary: Summary) -> Iterator[Line]:
    """Evaluators that have the same counts share a line."""
    steps: dict[Text, list[Text]] = {}
    for step, counts in summary.judges.items():
        if counts.models:
            steps.setdefault(commonest(counts.models, sum(counts.models.values())), []).append(Quoted(step))
    for models, names in steps.items():
        yield Line("judged by", models, join(names))


def _reused(summary: Summary) -> Iterator[Text]:
    if summary.reused_answers:
        yield counted(summary.reused_answers, "answer")
    for step, counts in summary.judges.items():
        if counts.reused:
            yield f"{counted(counts.reused, 'result')} of ", Quoted(step)


def _provenance(provenance: Provenance) -> Iterator[str]:
    if provenance.commit:
        yield f"commit {provenance.commit[:12]}{' with uncommitted changes' if provenance.dirty else ''}"
    if provenance.code_digest:
        yield f"digest {provenance.code_digest}"


def _metrics(summary: Summary, histograms: Mapping[str, "Histogram"]) -> Section:
    if not summary.metrics:
        what = "Only summary evaluators gave results." if summary.summary_metrics else "Nothing has been scored."
        title = "No metrics for each item" if summary.summary_metrics else "No metrics"
        return Section("metrics", "Metrics", [Note(what, title=title)])
    rows, repetitions = [], summary.repetitions
    for key, metric in summary.metrics.items():
        row = {
            "metric": metric_name(key, metric.higher_is_better),
            **metric_figures(metric, summary.items.total, repetitions),
        }
        row["metric"].link = links.rows(summary.id, metric=key)
        if (bar := summary.nearest_bar(key, "mean", metric.mean)) is not None and metric.mean is not None:
            row["mean"].text = beside(metric.mean, bar)
        if (bar := summary.nearest_bar(key, "pass_rate", metric.pass_rate)) is not None and metric.pass_rate:
            row["passed"].text = percent(metric.pass_rate, bar)
        if metric.errored:
            row["scored"].note = f"{metric.errored:,} errored"
        if metric.threshold is not None:
            row["passed"].note = f"passes at {'≥' if metric.higher_is_better else '≤'} {threshold(metric.threshold)}"
        row["distribution"] = Cell(note=label_counts(metric)) if metric.labels else Cell(chart=histograms.get(key))
        rows.append(row)
    legend = "Means are over the scored items, and pass rates over all items"
    legend += "." if summary.status == "completed" else ", so one that has not been run counts as not passed."
    if any(metric.pass_at_k is not None for metric in summary.metrics.values()):
        legend += f" pass@{repetitions}: passed at least once; pass^{repetitions}: every time."
    return Section("metrics", "Metrics", [Table(rows, split_at="passed"), Note(legend, "soft")])


def _errors(summary: Summary) -> Section:
    rows = [
        {
            "step": Cell(Quoted(error.step)),
            "errors": Number(f"{error.count:,}", "bad"),
            "cause": Cell(_cause(error)),
        }
        for error in summary.errors
    ]
    note = Note("An errored item is never scored as 0, and never passes.", "soft")
    steps: dict[str, dict[Text, None]] = {}  # by the hint that they share
    for error in summary.errors:
        if error.hint:
            steps.setdefault(error.hint, {})[Quoted(error.step)] = None
    hints = [Note(("For ", join(names), ": ", hint), "unsure") for hint, names in steps.items()]
    notes = [*hints, *_traceback_pointer(summary), note]
    return Section("errors", "Commonest errors" if len(rows) > 1 else "Errors", [Table(rows, brief=5), *notes])


def _traceback_pointer(summary: Summary) -> list[Note]:
    if not any(error.frame for error in summary.errors):
        return []
    return [Note(("For a whole traceback: ", Quoted(f"evalfleet rows {shlex.quote(summary.id)} EXAMPLE")), "soft")]


def _cause(error: ErrorCount) -> Text:
    lines: list[Text] = [Quoted(error.cause)]
    if error.frame:
        lines.append(("at ", Quoted(str(error.frame))))
    if error.example_id is not None:
        others = "; the others differ by ids or numbers" if error.messages_differ else ""
        lines.append(("(first on example ", Quoted(error.example_id), f"{others})"))
    return join(lines, "\n")


def _usage(summary: Summary) -> Section:
    spent = summary.usage
    rows = [
        {
            "role": Cell(role),
            "models": Cell(commonest(usage.models)),
            "calls": Number(f"{usage.calls:,}"),
            "tokens in": Number(f"{usage.input_tokens:,}"),
            "tokens out": Number(f"{usage.output_tokens:,}"),
            "cost": Number(money(usage.cost)),
        }
        for role, usage in (("target", spent.target), ("user", spent.user), ("judges", spent.judges))
        if usage.calls
    ]
    return Section("usage", "Usage", [Table(rows)])
