"""Lays a report out as one self-contained HTML file, with as many of its rows as fit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TextIO

from markupsafe import Markup

from evalfleet_collector.analysis.comparison.changes import Changes, changed_examples
from evalfleet_collector.present.documents.report import Report
from evalfleet_collector.present.templating import MAX_TEXT_LENGTH, environment
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import rows_of
from evalfleet_collector.store.search import RowFilter, count_items, find_items

MAX_ROWS, MAX_CHANGES = 1000, 500
MAX_BYTES = 8 * 2**20  # of the rows, and again of the changed examples
_BATCH = 50


@dataclass(frozen=True)
class Excerpt:
    rows: list[Markup]
    total: int


def write(report: Report, out: TextIO) -> None:
    templates = environment()
    macros = templates.get_template("rows.html").module
    items = _items(report.db, report.experiment, report.metrics, macros)
    changes = report.changes and _changes(report.db, report.changes, macros)
    out.write(templates.get_template("report.html").render(report=report, items=items, changes=changes))


def _items(db: Database, experiment: Experiment, keys: list[str], macros: Any) -> Excerpt:
    """Takes in turn from the errored items, each metric's worst, and all, so that no kind crowds out the others."""
    kinds = [RowFilter(outcome="errored"), RowFilter(outcome="failed"), *(RowFilter(metric=key) for key in keys)]
    kinds += [RowFilter(outcome="passed"), RowFilter()]
    chosen = _interleave(find_items(db, experiment, kind, MAX_ROWS) for kind in kinds)[:MAX_ROWS]
    rendered = (
        (row.item, macros.item(row, experiment.repetitions > 1, MAX_TEXT_LENGTH))
        for batch in _batches(chosen)
        for row in rows_of(db, experiment, batch)
    )
    return Excerpt(_fit(rendered), count_items(db, experiment, RowFilter()))


def _changes(db: Database, changes: Changes, macros: Any) -> Excerpt:
    everything = changes.matching()
    regressed = len(changes.matching("regressed"))
    ranks = range(len(everything))
    # Two regressions to each improvement, for as long as there are both.
    chosen = _interleave([ranks[:regressed:2], ranks[1:regressed:2], ranks[regressed:]])[:MAX_CHANGES]
    rendered = (
        (rank, macros.change(example, MAX_TEXT_LENGTH, open=rank == 0))
        for batch in _batches(chosen)
        for rank, example in zip(batch, changed_examples(db, changes, everything[batch]), strict=True)
    )
    return Excerpt(_fit(rendered), len(everything))


def _interleave(lists: Iterable[Iterable[int]]) -> list[int]:
    return list(dict.fromkeys(number for turn in zip_longest(*lists) for number in turn if number is not None))


def _batches(numbers: list[int]) -> list[list[int]]:
    return [numbers[start : start + _BATCH] for start in range(0, len(numbers), _BATCH)]


def _fit(rendered: Iterator[tuple[int, Markup]]) -> list[Markup]:
    """Returns as many as fit, in the order of their numbers."""
    kept, size = {}, 0
    for number, markup in rendered:
        kept[number] = markup
        if (size := size + len(markup.encode())) > MAX_BYTES:
            break
    return [kept[number] for number in sorted(kept)]
