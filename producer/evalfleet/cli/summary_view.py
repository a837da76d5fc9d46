"""A summary in the terminal."""

from rich.text import Text

from evalfleet.cli.terminal import console, money, table, text
from evalfleet_collector.summary import Summary


def print_summary(summary: Summary) -> None:
    out, items = console(), summary.items
    counts = f"  {summary.status}: {items.done:,}/{items.total:,} items done, {items.errored:,} errored"
    out.print(Text.assemble(text(summary.id, "bold"), counts))
    metrics = table("metric", ">mean", ">scored", ">pass rate", ">corpus")
    for key, metric in summary.metrics.items():
        metrics.add_row(
            text(key),
            "-" if metric.mean is None else f"{metric.mean:.3f}",
            f"{metric.scored:,}/{items.total:,}",
            "-" if metric.pass_rate is None else f"{metric.pass_rate:.1%}",
            f"{metric.corpus.score:.2f}" if metric.corpus else "",
        )
    out.print(metrics)
    for error in summary.errors[:5]:
        out.print(text(f"{error.count:,} x {error.step}: {error.cause}", "red"))
    out.print(f"{summary.usage.calls:,} calls, cost {money(summary.usage.cost)}")
