"""How a metric's name and figures are written in a table, for a whole experiment or for a slice of it."""

from evalfleet_collector.analysis.summary.models import MetricSummary
from evalfleet_collector.formatting import figure, interval, percent
from evalfleet_collector.present.model import (
    Cell,
    Number,
    Tone,
)
from evalfleet_collector.present.text import Quoted, Text, join
from evalfleet_shared.json_values import shorten

_MAX_NAMES = 8


def metric_name(key: str, higher_is_better: bool) -> Cell:
    return Cell(Quoted(key)) if higher_is_better else Cell((Quoted(key), " ↓"), note="lower is better")


def metric_figures(metric: MetricSummary, items: int, repetitions: int) -> dict[str, Cell]:
    at_k, all_k = metric.pass_at_k, metric.pass_all_k
    rates = {"passed": metric.pass_rate, f"pass@{repetitions}": at_k, f"pass^{repetitions}": all_k}
    return {
        "mean": Number(figure(metric.mean), "strong"),
        "95% interval": Number(interval(metric.ci95, metric.mean)),
        "scored": Number(f"{metric.scored:,}/{items:,}", _tone_of_scored(metric, items)),
        **{heading: Number("" if rate is None else percent(rate)) for heading, rate in rates.items()},
    }


def corpus_figure(metric: MetricSummary) -> str:
    """Macro-F1 is a share, and the others run to 100."""
    return figure(metric.corpus.score, like=1 if metric.corpus.classes else 10) if metric.corpus else ""


def _tone_of_scored(metric: MetricSummary, items: int) -> Tone:
    if metric.errored and not metric.scored:
        return "bad"
    return "unsure" if metric.scored < items else ""


def label_counts(metric: MetricSummary) -> Text:
    return commonest(metric.labels, metric.scored)


def commonest(counts: dict[str, int], total: int | None = None) -> Text:
    """Lists the first names with their counts. Without a total, a lone name needs no count."""
    if total is None and len(counts) == 1:
        return Quoted(next(iter(counts)))
    shown = list(counts.items())[:_MAX_NAMES]
    parts: list[Text] = [(Quoted(shorten(name, 60)), f" ({count:,})") for name, count in shown]
    if len(counts) > _MAX_NAMES:
        parts.append(f"others ({(total or sum(counts.values())) - sum(count for _, count in shown):,})")
    return join(parts)
