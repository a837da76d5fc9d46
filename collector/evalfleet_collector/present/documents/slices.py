"""What is said about the slices of an experiment."""

from collections.abc import Sequence
from functools import partial

from evalfleet_collector.analysis.summary.models import MetricSummary, Slice, Slices, Summary
from evalfleet_collector.formatting import counted
from evalfleet_collector.present import links
from evalfleet_collector.present.documents.cells import corpus_figure, label_counts, metric_figures, metric_name
from evalfleet_collector.present.documents.classes import slices_notes
from evalfleet_collector.present.model import Cell, Matrix, Note, Number, Section, Table
from evalfleet_collector.present.outcomes import shown_keys
from evalfleet_collector.present.text import Quoted
from evalfleet_collector.store.slice_filter import slice_name


def slices_section(summary: Summary, slicings: Sequence[Slices], served: bool = False) -> Section:
    """Each slice links to its rows: on the page of rows if `served`, and otherwise further down in a report."""
    section, keys = Section("slices", "Slices"), shown_keys(summary.metrics, summary.pairwise is not None)
    leading = _leading_metric(summary, keys)
    for slices in slicings:
        parts = sorted(slices.slices, key=partial(_rank, leading)) if leading else slices.slices
        tables = [_slices_table(summary, slices.column, parts, key, served) for key in keys]
        section.blocks.append(Matrix(tables, by=Quoted(slices.column)))
        if slices.left_out:
            shown = f"Only the {len(slices.slices)} largest slices are shown"
            section.blocks.append(Note(f"{shown}, which leaves out {counted(slices.left_out, 'example')}.", "soft"))
    if slicings and leading:
        section.blocks.append(Note(("The worst come first, by ", Quoted(leading), "."), "soft"))
    section.blocks += slices_notes(slicings)
    return section


def slice_labels(slicings: Sequence[Slices]) -> dict[str, str]:
    """Returns each slice's name and size, by its key."""
    parts = (part for slices in slicings for part in slices.slices)
    return {part.key: f"{slice_name(part.key)} ({counted(part.items, 'item')})" for part in parts}


def _leading_metric(summary: Summary, keys: list[str]) -> str | None:
    """Returns the first that failed the gate, or else the first that can be better or worse."""
    failed = [rule.metric for rule in summary.gate.rules if rule.verdict == "fail"] if summary.gate else []
    return next((key for key in (*failed, *keys) if key in keys and _merit(summary.metrics[key], 1) is not None), None)


def _rank(key: str, part: Slice) -> tuple[int, float]:
    """A slice that has only errors comes first, and one that has not been scored comes last."""
    metric = part.metrics.get(key, MetricSummary())
    merit = _merit(metric, part.items)
    return (0 if metric.errored else 2, 0) if merit is None else (1, merit)


def _merit(metric: MetricSummary, items: int) -> float | None:
    """More is better. A label's is the share of the scored items that passed."""
    if metric.mean is not None:
        return metric.mean if metric.higher_is_better else -metric.mean
    return metric.pass_rate * items / metric.scored if metric.pass_rate is not None and metric.scored else None


def _slices_table(summary: Summary, column: str, parts: Sequence[Slice], key: str, served: bool) -> Table:
    rows, whole = [], summary.metrics[key]
    for part in parts:
        metric = part.metrics.get(key, MetricSummary())
        figures = metric_figures(metric, part.items, summary.repetitions)
        if whole.kind == "label":
            figures = {"labels": Cell(label_counts(metric)), "scored": figures["scored"], "passed": figures["passed"]}
        figures[whole.corpus.name if whole.corpus else "corpus"] = Number(corpus_figure(metric))
        name = Cell("(none)", "soft") if part.value is None else Cell(Quoted(part.value))
        name.link = links.rows(summary.id, slice=part.key) if served else links.slice_in_report(part.key)
        if summary.repetitions > 1 and key == next(iter(summary.metrics)):
            name.note = counted(part.examples, "example")
        # The space keeps a dataset's column from replacing one of ours that has the same name.
        rows.append({f"{column} ": name, **figures})
    return Table(rows, metric_name(key, whole.higher_is_better).text, split_at="passed")
