"""What is said about the pass rates that people's labels have corrected."""

from collections.abc import Iterator

from evalfleet_collector.analysis.summary.models import Corrected, Summary
from evalfleet_collector.formatting import percent
from evalfleet_collector.present.model import Cell, Note, Number, Section, Table
from evalfleet_collector.present.text import Quoted

_LEGEND = "The corrected rate is the share of all items that people would pass, estimated from a random sample."


def rates_of(summary: Summary, key: str, corrected: Corrected) -> list[str]:
    """Writes the judge's pass rate, the corrected one and the ends of its interval."""
    shares = (summary.metrics[key].pass_rate, corrected.pass_rate, *corrected.ci95)
    return [percent(share, summary.nearest_bar(key, "pass_rate", share)) for share in shares]


def corrected_sections(summary: Summary) -> Iterator[Section]:
    rows = []
    for key, metric in summary.metrics.items():
        if (corrected := metric.corrected) is None:
            continue
        judge, rate, low, high = rates_of(summary, key, corrected)
        rows.append(
            {
                "metric": Cell(Quoted(key)),
                "by the judge": Number(judge),
                "corrected": Number(rate, "strong"),
                "95% interval": Number(f"[{low}, {high}]"),
                "labels": Number(f"{corrected.labels:,}"),
            }
        )
    if rows:
        errored = " An item with no answer does not pass." if summary.items.errored else ""
        yield Section("corrected", "Corrected pass rates", [Table(rows), Note(_LEGEND + errored, "soft")])
