"""A summary in the terminal."""

from rich.table import Table
from rich.text import Text

from evalfleet_collector.analysis.summary.models import (
    Latency,
    MetricSummary,
    RoleUsage,
    Slices,
    Summary,
    SummaryMetric,
)
from evalfleet_collector.formatting import counted, figure, interval, money, percent, seconds
from evalfleet_collector.present.console import text
from evalfleet_collector.present.gate_view import print_gate
from evalfleet_collector.present.layout import (
    LOWER_IS_BETTER,
    add_lines,
    labelled,
    metric_name,
    one_line,
    show,
    tight_table,
)
from evalfleet_collector.present.pairwise_view import print_pairwise
from evalfleet_shared.json_values import as_text

_SHOWN_ERRORS, _SHOWN_NAMES = 5, 6


def print_summary(summary: Summary, slices: Slices | None = None) -> None:
    show(_heading(summary))
    if summary.reason:
        show(text(summary.reason, "yellow"))
    if summary.pairwise:
        show()
        print_pairwise(summary.pairwise)
    elif summary.metrics:
        show()
        rows = [(metric_name(key, m.higher_is_better), m, summary.items.total) for key, m in summary.metrics.items()]
        show(_metrics_table("metric", rows, summary.repetitions))
        if legend := _legend(summary):
            show(text(legend, "dim"))
    if (details := _details(summary)).row_count:
        show("", details)
    if slices:
        _print_slices(summary, slices)
    if summary.gate:
        show()
        print_gate(summary.gate)


def _heading(summary: Summary) -> Text:
    items, repetitions = summary.items, summary.repetitions
    done = counted(items.total, "item") if items.done == items.total else f"{items.done:,}/{items.total:,} items done"
    repeated = f" ({counted(items.total // repetitions, 'example')} x {repetitions})" if repetitions > 1 else ""
    return Text.assemble(
        text(summary.id, "bold"),
        "  ",
        (summary.status, "" if summary.status == "completed" else "yellow"),
        f": {done}{repeated}",
        (f", {items.errored:,} errored" if items.errored else "", "red"),
    )


def _metrics_table(
    heading: str, rows: list[tuple[Text, MetricSummary, int]], repetitions: int, with_corpus: bool = False
) -> Table:
    """Each row is a name, its figures and its number of items. A column with nothing in it is left out."""
    columns = {
        "mean": [figure(metric.mean) for _, metric, _ in rows],
        "95% interval": [interval(metric.ci95, metric.mean) for _, metric, _ in rows],
        "scored": [f"{metric.scored:,}/{total:,}" for _, metric, total in rows],
    }
    if any(metric.pass_rate is not None for _, metric, _ in rows):
        columns["passed"] = [percent(metric.pass_rate) for _, metric, _ in rows]
        if repetitions > 1:
            columns[f"pass@{repetitions}"] = [percent(metric.pass_at_k) for _, metric, _ in rows]
            columns[f"pass^{repetitions}"] = [percent(metric.pass_all_k) for _, metric, _ in rows]
    if with_corpus:
        columns["corpus"] = [f"{metric.corpus.score:.2f}" if metric.corpus else "-" for _, metric, _ in rows]
    table = tight_table(heading, *(f">{name}" for name in columns))
    for (name, metric, total), *cells in zip(rows, *columns.values(), strict=True):
        styles = {"mean": "bold", "scored": "yellow" if metric.scored < total else ""}
        table.add_row(name, *(Text(cell, styles.get(column, "")) for column, cell in zip(columns, cells, strict=True)))
    return table


def _legend(summary: Summary) -> str:
    metrics, k, notes = summary.metrics.values(), summary.repetitions, []
    if not all(metric.higher_is_better for metric in metrics):
        notes.append(LOWER_IS_BETTER)
    if any(metric.pass_at_k is not None for metric in metrics):
        notes.append(f"pass@{k}: passed at least once; pass^{k}: every time")
    return "; ".join(notes)


def _details(summary: Summary) -> Table:
    grid, metrics, usage = labelled(), summary.metrics.items(), summary.usage
    add_lines(grid, "corpus", [f"{key} {m.corpus.score:.2f} {m.corpus.signature}" for key, m in metrics if m.corpus])
    add_lines(grid, "labels", [f"{key}: {_counts(m.labels, m.scored)}" for key, m in metrics if m.labels])
    add_lines(grid, "overall", [f"{key}: {_overall(found)}" for key, found in summary.summary_metrics.items()])
    if odd := [f"{count:,} {kind}" for kind, count in summary.answers.model_dump().items() if count]:
        add_lines(grid, "answers", [", ".join(odd)], "yellow")
    errors = [f"{error.count:,} x {error.step}: {one_line(error.cause)}" for error in summary.errors[:_SHOWN_ERRORS]]
    add_lines(grid, "errors", errors + ["and other causes"] * (len(summary.errors) > _SHOWN_ERRORS), "red")
    add_lines(grid, "latency", [_latency(summary.latency)] if summary.latency else [])
    answered = f"answered by {_counts(summary.models)}" if summary.models else None
    add_lines(grid, "target", [*_spend(usage.target), *filter(None, [answered])])
    judged = f"judged by {_counts(usage.judges.models)}" if usage.judges.models else None
    add_lines(grid, "judges", [*_spend(usage.judges), *filter(None, [judged])])
    if usage.target.calls and usage.judges.calls:
        add_lines(grid, "total", [f"{counted(usage.calls, 'call')}, cost {money(usage.cost)}"])
    return grid


def _counts(counts: dict[str, int], total: int | None = None) -> str:
    """The commonest names with their counts. A lone model needs none."""
    if total is None and len(counts) == 1:
        return one_line(next(iter(counts)), 60)
    shown = list(counts.items())[:_SHOWN_NAMES]
    rest = (total or sum(counts.values())) - sum(count for _, count in shown)
    parts = [f"{one_line(name, 40)} ({count:,})" for name, count in shown]
    return ", ".join(parts + [f"others ({rest:,})"] * (len(counts) > _SHOWN_NAMES))


def _overall(found: SummaryMetric) -> str:
    if found.error:
        return one_line(f"errored: {found.error}")
    value = figure(found.value) if isinstance(found.value, float) else as_text(found.value)
    return one_line(" - ".join(filter(None, [value, found.reason])))


def _latency(latency: Latency) -> str:
    return ", ".join(f"{name} {seconds(taken)}" for name, taken in latency.model_dump(exclude={"p90"}).items())


def _spend(usage: RoleUsage) -> list[str]:
    if not usage.calls:
        return []
    has_tokens = usage.input_tokens or usage.output_tokens
    tokens = f" {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out," if has_tokens else ""
    return [f"{counted(usage.calls, 'call')},{tokens} cost {money(usage.cost)}"]


def _print_slices(summary: Summary, slices: Slices) -> None:
    names = [text("(none)", "dim") if part.value is None else text(one_line(part.value, 60)) for part in slices.slices]
    for key, whole in summary.metrics.items():
        parts = [(name, part.metrics.get(key), part.items) for name, part in zip(names, slices.slices, strict=True)]
        rows = [(name, metric, items) for name, metric, items in parts if metric]
        show("", Text.assemble(metric_name(key, whole.higher_is_better), " by ", text(slices.column), style="bold"))
        if whole.kind == "label":
            table = tight_table("", ">scored", ">passed", "labels")
            for name, metric, items in rows:
                labels = text(_counts(metric.labels, metric.scored))
                table.add_row(name, f"{metric.scored:,}/{items:,}", percent(metric.pass_rate), labels)
        else:
            table = _metrics_table("", rows, summary.repetitions, with_corpus=whole.corpus is not None)
        show(table)
    if slices.left_out:
        left_out = (
            f"Only the {len(names)} largest slices are shown, which leaves out {counted(slices.left_out, 'example')}."
        )
        show(text(left_out, "dim"))
