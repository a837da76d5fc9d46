"""What is said about a name's history: a chart for each metric, and the runs whose points could mislead."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from evalfleet_collector.analysis.trends import Point, Run, Trend, Trends
from evalfleet_collector.formatting import counted, figure, interval, moment
from evalfleet_collector.present import links
from evalfleet_collector.present.model import Cell, Note, Section, Table, Tone
from evalfleet_collector.present.text import Quoted

LEGEND = (
    "One point to a complete run, with a mean's 95% interval. Red: the metric failed the gate. "
    "A ring: some items errored. A cross: nothing was scored. Dashed: the dataset changed. "
    "Amber, after a gap: no example stayed. "
    "Times are in UTC. Rescores and runs of a part of the dataset are left out."
)

_MAX_LABELS = 4  # that fit a phone
_BRIEF_RUNS = 10


@dataclass(frozen=True)
class Mark:
    """One run on one metric's chart."""

    run: Run
    value: float | None  # None where it scored nothing
    ci95: tuple[float, float] | None
    failed: bool
    errored: bool
    is_unrelated: bool  # it shares no example with the run before
    is_joined: bool  # to the mark before it
    figures: str
    description: str


@dataclass(frozen=True)
class Chart:
    measure: str
    marks: list[Mark]  # one to a run
    ticks: list[float]
    labels: dict[int, tuple[str, str]]  # two lines, by the index of the mark


def chart_of(trend: Trend, runs: list[Run], shared: Mapping[str, int]) -> Chart | None:
    """Charts the means or, for labels, the pass rates. Returns None where there are neither."""
    has_means, points = any(point.mean is not None for point in trend.points), {each.id: each for each in trend.points}
    marks: list[Mark] = []
    for before, run in pairwise([runs[0], *runs]):
        point = points.get(run.id)
        value = (point.mean if has_means else point.pass_rate) if point and point.scored else None
        failed, errored = (point.failed, point.errored) if point else (False, run.errored)
        remarks = [_figures(point, value), *(["failed the gate"] if failed else []), *_dataset(before, run, shared)]
        is_unrelated = shared.get(run.id) == 0
        is_joined = bool(marks) and None not in (value, marks[-1].value) and not is_unrelated
        description = f"{run.id}, {moment(run.created_at)}: {'; '.join(remarks)}"
        ci95 = point.ci95 if point else None
        marks.append(Mark(run, value, ci95, failed, errored > 0, is_unrelated, is_joined, remarks[0], description))
    plotted = [end for mark in marks if mark.value is not None for end in (mark.value, *(mark.ci95 or ()))]
    if not plotted:
        return None
    return Chart("mean" if has_means else "pass rate", marks, _ticks(min(plotted), max(plotted)), _labels(runs))


def _figures(point: Point | None, value: float | None) -> str:
    if point is None:
        return "not scored"
    level = "no score" if value is None else figure(value) + (f" {interval(point.ci95, value)}" if point.ci95 else "")
    errored = f", {point.errored:,} errored" if point.errored else ""
    return f"{level}, {point.scored:,}/{point.total:,} scored{errored}"


def _dataset(before: Run, run: Run, shared: Mapping[str, int]) -> Iterator[str]:
    if not run.new_dataset:
        return
    if (kept := shared.get(run.id)) is None:
        yield "the dataset changed"
    elif not kept:
        yield "no example in common with the run before"
    elif kept == before.examples == run.examples:
        yield "the same example ids as the run before, but other content"
    else:
        yield f"{counted(run.examples - kept, 'example')} added and {before.examples - kept:,} removed"


def _ticks(low: float, high: float) -> list[float]:
    """Returns round figures that span the range."""
    rough = max((high - low) / 4, abs(high) / (1000 if low < high else 10)) or 0.25
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
    first = math.floor(round(low / step, 9))
    return [n * step for n in range(first, max(math.ceil(round(high / step, 9)), first + 1) + 1)]


def _labels(runs: list[Run]) -> dict[int, tuple[str, str]]:
    """Under each date goes as little as tells the runs apart: nothing, the year, the time, or else their order."""
    indexes = range(len(runs) - 1, -1, -math.ceil(len(runs) / _MAX_LABELS))
    for pattern in ("" if runs[0].created_at.year == runs[-1].created_at.year else "%Y", "%H:%M", "%H:%M:%S"):
        labels = [(f"{run.created_at:%b %d}", run.created_at.strftime(pattern)) for run in runs]
        if all(labels.count(labels[index]) == 1 for index in indexes):
            return {index: labels[index] for index in indexes}
    return {index: (labels[index][0], f"run {index + 1}") for index in indexes}


def cautions_section(trends: Trends, shared: Mapping[str, int]) -> Section:
    """Lists the runs that had errors or another dataset, the newest first."""
    rows = []
    for before, run in pairwise([*trends.runs[:1], *trends.runs]):
        errors = f"{run.errored:,} of {counted(run.total, 'item')}" if run.errored else ""
        dataset = "".join(_dataset(before, run, shared)).capitalize()
        tone: Tone = "soft" if shared.get(run.id) == before.examples == run.examples else "unsure"
        if errors or dataset:
            rows.append(
                {
                    "experiment": Cell(Quoted(run.id), link=links.experiment(run.id)),
                    "created": Cell(run.created_at, "soft"),
                    "errored": Cell(errors, "unsure", link=errors and links.rows(run.id, outcome="errored")),
                    "dataset": Cell(dataset, tone, link=dataset and links.comparison(before.id, run.id)),
                }
            )
    note = Note("A mean leaves out the errored items, and a pass rate counts them as not passed.", "soft")
    table = Table(rows[::-1], brief=_BRIEF_RUNS)
    return Section("cautions", "Runs with errors or another dataset", [table, note] if rows else [])
