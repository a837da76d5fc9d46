"""One self-contained HTML file for an experiment, and for its comparison with a base."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from markupsafe import Markup

from evalfleet_collector.analysis.comparison.changes import changes_between, pairs_of
from evalfleet_collector.analysis.comparison.compare import compare
from evalfleet_collector.analysis.distributions import distributions_of
from evalfleet_collector.analysis.summary.slices import columns_to_slice, slices_of
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.present.rendering import MAX_TEXT_LENGTH, environment
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import rows_of
from evalfleet_collector.store.search import RowFilter, count_items, find_items

MAX_ROWS, MAX_CHANGES = 1000, 500
MAX_BYTES = 8 * 2**20  # of the rows, and again of the changed examples
MAX_SLICINGS = 3
_BATCH = 50


@dataclass(frozen=True)
class Excerpt:
    rows: list[Markup]
    total: int

    @property
    def whole(self) -> bool:
        return len(self.rows) == self.total


def html_report(db: Database, experiment: Experiment, base: Experiment | None, by: list[str] | None = None) -> str:
    """Sliced `by` these columns, or else by the first few that have a few values. Raises Refused."""
    templates, summary = environment(), summary_of(db, experiment)
    macros = templates.get_template("rows.html").module
    return templates.get_template("report.html").render(
        experiment=experiment,
        summary=summary,
        slices=[slices_of(db, experiment, column) for column in by or columns_to_slice(db, experiment)[:MAX_SLICINGS]],
        distributions=distributions_of(db, experiment),
        items=_items(db, experiment, list(summary.metrics), macros),
        comparison=base and compare(db, base, [experiment], regressions=0).comparisons[0],
        changes=base and _changes(db, base, experiment, macros),
    )


def _items(db: Database, experiment: Experiment, keys: list[str], macros: Any) -> Excerpt:
    """Takes in turn from the errored items, each metric's worst, and all, so that no kind crowds out the others."""
    kinds = [RowFilter(outcome="errored"), RowFilter(outcome="failed"), *(RowFilter(metric=key) for key in keys)]
    kinds += [RowFilter(outcome="passed"), RowFilter()]
    chosen = _in_turn(find_items(db, experiment, kind, MAX_ROWS) for kind in kinds)[:MAX_ROWS]
    rendered = (
        (row.item, macros.item(row, experiment.repetitions > 1, MAX_TEXT_LENGTH))
        for batch in _batches(chosen)
        for row in rows_of(db, experiment, batch)
    )
    return Excerpt(_fitting(rendered), count_items(db, experiment, RowFilter()))


def _changes(db: Database, base: Experiment, candidate: Experiment, macros: Any) -> Excerpt:
    changes = changes_between(db, base, candidate)
    everything = changes.matching()
    regressed = len(changes.matching("regressed"))
    places = range(len(everything))
    # Two regressions to each improvement, for as long as there are both.
    chosen = _in_turn([places[:regressed:2], places[1:regressed:2], places[regressed:]])[:MAX_CHANGES]
    rendered = (
        (place, macros.change(pair, MAX_TEXT_LENGTH, open=place == 0))
        for batch in _batches(chosen)
        for place, pair in zip(batch, pairs_of(db, changes, everything[batch]), strict=True)
    )
    return Excerpt(_fitting(rendered), len(everything))


def _in_turn(lists: Iterable[Iterable[int]]) -> list[int]:
    return list(dict.fromkeys(number for turn in zip_longest(*lists) for number in turn if number is not None))


def _batches(numbers: list[int]) -> list[list[int]]:
    return [numbers[start : start + _BATCH] for start in range(0, len(numbers), _BATCH)]


def _fitting(rendered: Iterator[tuple[int, Markup]]) -> list[Markup]:
    """As many as fit, put in the order of their numbers."""
    kept, size = {}, 0
    for number, markup in rendered:
        kept[number] = markup
        if (size := size + len(markup.encode())) > MAX_BYTES:
            break
    return [kept[number] for number in sorted(kept)]
