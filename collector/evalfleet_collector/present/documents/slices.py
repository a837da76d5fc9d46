"""What is said about the slices of an experiment."""

from collections.abc import Sequence

from evalfleet_collector.analysis.summary.models import MetricSummary, Slices, Summary
from evalfleet_collector.formatting import counted
from evalfleet_collector.present.documents.cells import corpus_figure, label_counts, metric_figures, metric_name
from evalfleet_collector.present.documents.classes import slices_notes
from evalfleet_collector.present.model import (
    Cell,
    Matrix,
    Note,
    Number,
    Section,
    Table,
)
from evalfleet_collector.present.text import Quoted


def slices_section(summary: Summary, slicings: Sequence[Slices]) -> Section:
    section = Section("slices", "Slices")
    for slices in slicings:
        tables = [_slices_table(summary, slices, key) for key in summary.metrics]
        section.blocks.append(Matrix(tables, by=Quoted(slices.column)))
        if slices.left_out:
            shown = f"Only the {len(slices.slices)} largest slices are shown"
            section.blocks.append(Note(f"{shown}, which leaves out {counted(slices.left_out, 'example')}.", "soft"))
    section.blocks += slices_notes(slicings)
    return section


def _slices_table(summary: Summary, slices: Slices, key: str) -> Table:
    rows, whole = [], summary.metrics[key]
    for part in slices.slices:
        metric = part.metrics.get(key, MetricSummary())
        figures = metric_figures(metric, part.items, summary.repetitions)
        if whole.kind == "label":
            figures = {"labels": Cell(label_counts(metric)), "scored": figures["scored"], "passed": figures["passed"]}
        figures[whole.corpus.name if whole.corpus else "corpus"] = Number(corpus_figure(metric))
        name = Cell("(none)", "soft") if part.value is None else Cell(Quoted(part.value))
        if summary.repetitions > 1 and key == next(iter(summary.metrics)):
            name.note = counted(part.examples, "example")
        # The space keeps a dataset's column from replacing one of ours that has the same name.
        rows.append({f"{slices.column} ": name, **figures})
    return Table(rows, metric_name(key, whole.higher_is_better).text, split_at="passed")
