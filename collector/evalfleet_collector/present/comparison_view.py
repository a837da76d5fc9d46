"""A comparison in the terminal."""

from itertools import islice

from rich.table import Table
from rich.text import Text

from evalfleet_collector import formatting
from evalfleet_collector.analysis.comparison.models import Comparison, Difference, OneSided, Regression, SetupChange
from evalfleet_collector.formatting import counted, figure
from evalfleet_collector.present.console import text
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

_STYLES = {"better": "green", "worse": "red", "unclear": ""}
_SHOWN_CHANGES, _SHOWN_VALUE, _SHOWN_TEXT = 12, 64, 136


def print_comparison(comparison: Comparison, regressions: int = 3) -> None:
    """With the `regressions` worst examples of each metric, up to twice as many in all."""
    show(
        Text.assemble(
            text(comparison.candidate, "bold"),
            " against ",
            text(comparison.base, "bold"),
            f": {counted(comparison.examples, 'example')} in both",
        )
    )
    for note in comparison.notes:
        show(text(note, "yellow"))
    if comparison.metrics:
        show("", _differences(comparison))
        show(text(_legend(comparison), "dim"))
        show("", _counts(comparison))
    if (setup := _setup(comparison)).row_count:
        show("", setup)
    _print_regressions(comparison, regressions)
    if comparison.pairwise:
        show()
        print_pairwise(comparison.pairwise)
    if conclusion := _conclusion(comparison):
        show("", conclusion)


def _differences(comparison: Comparison) -> Table:
    table = tight_table("metric", ">base", ">candidate", ">delta", ">95% interval", ">p")

    def add(name: Text, found: Difference) -> None:
        base, candidate, *rest = formatting.change(found)
        table.add_row(name, base, candidate, *(Text(cell, _STYLES[found.change]) for cell in rest))

    for key, metric in comparison.metrics.items():
        add(metric_name(key + " (passed)" * (metric.measure == "pass_rate"), metric.higher_is_better), metric)
        if metric.corpus:
            add(Text("  corpus"), metric.corpus)
    return table


def _legend(comparison: Comparison) -> str:
    metrics = comparison.metrics.values()
    tested = sum(metric.p_value is not None for metric in metrics)
    notes = ["delta: candidate less base", *[f"p is corrected for {tested} metrics"] * (tested > 1)]
    return "; ".join(notes + [LOWER_IS_BETTER] * any(not metric.higher_is_better for metric in metrics))


def _counts(comparison: Comparison) -> Table:
    table = tight_table("examples", ">improved", ">regressed", ">same", ">scored in both")
    for key, metric in comparison.metrics.items():
        table.add_row(
            text(one_line(key)),
            f"{metric.improved:,}",
            f"{metric.regressed:,}",
            f"{metric.pairs - metric.improved - metric.regressed:,}",
            Text(f"{metric.pairs:,}/{comparison.examples:,}", "yellow" if metric.unpaired else ""),
        )
    return table


def _setup(comparison: Comparison) -> Table:
    grid, changes = labelled(), comparison.differences
    add_lines(grid, "only in base", _one_sided(comparison.only_in_base), "yellow")
    add_lines(grid, "only in candidate", _one_sided(comparison.only_in_candidate), "yellow")
    more = [f"and {len(changes) - _SHOWN_CHANGES} more (see --json)"] * (len(changes) > _SHOWN_CHANGES)
    add_lines(grid, "differs", [*map(_change, changes[:_SHOWN_CHANGES]), *more])
    return grid


def _one_sided(side: OneSided) -> list[str]:
    ids = ", ".join([*(one_line(name, 24) for name in side.example_ids[:3]), *["..."] * (side.examples > 3)])
    examples = [f"{counted(side.examples, 'example')}: {ids}"] * bool(side.examples)
    return examples + [f"{counted(len(side.metrics), 'metric')}: {', '.join(side.metrics)}"] * bool(side.metrics)


def _change(change: SetupChange) -> str:
    if change.base is None and change.candidate is None:
        return change.what
    before, after = _from_where_they_part(change.base or "(not set)", change.candidate or "(not set)", _SHOWN_VALUE)
    if len(line := f"{change.what}: {before} → {after}") <= _SHOWN_VALUE:
        return line
    return f"{change.what}:\n  {before}\n→ {after}"


def _from_where_they_part(before: str, after: str, limit: int) -> tuple[str, str]:
    """Two long texts that start alike would look the same if they were only cut short."""
    before, after = " ".join(before.split()), " ".join(after.split())
    shared = next(
        (n for n, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), min(len(before), len(after))
    )
    if max(len(before), len(after)) > limit and shared > limit // 2 and before != after:
        before, after = (f"…{words[shared - limit // 4 :]}" for words in (before, after))
    return one_line(before, limit), one_line(after, limit)


def _print_regressions(comparison: Comparison, count: int) -> None:
    """An example is shown once, with each metric on which it is among the worst."""
    by_example: dict[str, dict[str, Regression]] = {}
    for key, metric in sorted(comparison.metrics.items(), key=lambda entry: entry[1].change != "worse"):
        for regression in metric.regressions[:count]:
            by_example.setdefault(regression.example_id, {})[key] = regression
    for place, (example_id, found) in enumerate(islice(by_example.items(), 2 * count)):
        first, grid = next(iter(found.values())), labelled()
        scores = ", ".join(f"{key} {figure(each.base)} → {figure(each.candidate)}" for key, each in found.items())
        before, after = _from_where_they_part(first.base_response, first.candidate_response, _SHOWN_TEXT)
        reason = next((each.reason for each in found.values() if each.reason), "")
        add_lines(grid, "  query", [one_line(first.query, _SHOWN_TEXT)] * bool(first.query))
        add_lines(grid, "  base", [before or "(empty)"])
        add_lines(grid, "  candidate", [after or "(empty)"])
        add_lines(grid, "  reason", [one_line(reason, _SHOWN_TEXT)] * bool(reason))
        show("" if place else Text("\nWorst regressions", "bold"))
        show(Text.assemble(text(one_line(example_id, 40)), "  ", text(scores, "red")))
        show(grid)


def _conclusion(comparison: Comparison) -> Text:
    found: dict[str, Difference] = {}
    for key, metric in comparison.metrics.items():
        found |= {key: metric} | ({f"corpus {key}": metric.corpus} if metric.corpus else {})
    lines = [
        text(f"{change.capitalize()}: {', '.join(keys)}", f"bold {_STYLES[change]}")
        for change in ("better", "worse")
        if (keys := [key for key, difference in found.items() if difference.change == change])
    ]
    if unclear := [key for key, each in found.items() if each.change == "unclear" and each.p_value is not None]:
        lines.append(text(f"No significant difference: {', '.join(unclear)}"))
    return Text("\n").join(lines)
