"""HTML: the Jinja environment of reports and served pages, and a report as one self-contained file."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TextIO

import numpy as np
from jinja2 import BaseLoader, Environment, PackageLoader
from markupsafe import Markup
from rapidfuzz.distance import Indel

from evalfleet_collector import formatting
from evalfleet_collector.analysis.comparison.changes import Changes, changed_examples
from evalfleet_collector.present import outcomes, pairs, transcripts
from evalfleet_collector.present.bundle import bundle, content_policy
from evalfleet_collector.present.documents.changes import move_badge, nothing_changed
from evalfleet_collector.present.documents.report import Report
from evalfleet_collector.present.documents.slices import slice_labels
from evalfleet_collector.present.gallery import Gallery, ReportGallery
from evalfleet_collector.present.matches import texts_to_search
from evalfleet_collector.present.model import TONES
from evalfleet_collector.present.text import Text, plain, spans
from evalfleet_collector.present.turns import abridged, abridged_turns
from evalfleet_collector.store import texts
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.rows import ItemRow, rows_of
from evalfleet_collector.store.search import RowFilter, count_items, find_items
from evalfleet_collector.store.slice_filter import slice_keys

MAX_TEXT_LENGTH = 4000  # characters of one text, wherever rows are listed
MAX_ROWS, MAX_CHANGES = 1000, 500
MAX_BYTES = 8 * 2**20  # of the rows, of the texts that their search covers, and of the changed examples
TEMPLATES = PackageLoader("evalfleet_collector.present")

_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+|\s+|.")  # Chinese and Japanese go by the character
_IMAGE_DATA = re.compile(r"(data:image/\w+;base64,)[A-Za-z0-9+/=]{200,}")  # which would crowd out the other fields
_MAX_DIFFED_LENGTH = 4000
_MIN_SIMILARITY = 0.6
_BATCH = 50


def environment(loader: BaseLoader = TEMPLATES, served: bool = False, gallery: Gallery | None = None) -> Environment:
    jinja = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, auto_reload=False)
    formats = ("figure", "count", "counted", "score", "seconds", "moment", "interval", "per_thousand", "threshold")
    jinja.filters.update({name: getattr(formatting, name) for name in formats})
    jinja.filters.update({f.__name__: f for f in (plain, spans, kind, heading, along, readable, clipped, differences)})
    jinja.filters.update(move_badge=move_badge, nothing_changed=nothing_changed)
    jinja.filters.update(abridged=abridged, abridged_turns=abridged_turns)
    jinja.policies["json.dumps_kwargs"] = {"ensure_ascii": False}
    jinja.globals.update(style=Markup(bundle(".css")), script=Markup(bundle(".js")), policy=content_policy(served))
    jinja.globals.update(served=served, limit=MAX_TEXT_LENGTH, tones=TONES, transcripts=transcripts)
    jinja.globals.update(gallery=gallery or Gallery(), outcomes=outcomes, pairs=pairs)
    jinja.globals.update(query_of=texts.query_of)
    return jinja


def kind(value: object) -> str:
    return type(value).__name__.lower()


def heading(text: Text) -> Text:
    """Capitalizes words, but not symbols such as p, rpm and pass@3."""
    return (
        text.capitalize()
        if isinstance(text, str) and re.fullmatch("id|[a-z' ]{4,}(1,000 [a-z]+)?(?<! )", text)
        else text
    )


def along(value: float, low: float, high: float) -> str:
    """Returns a position on a chart's axis."""
    return f"{(value - low) / (high - low) if high != low else 0.5:.2%}"


def readable(value: object) -> str:
    text = texts.readable(value, indent=2)
    return text if isinstance(value, str) else _IMAGE_DATA.sub(r"\1…", text)


def clipped(text: str, limit: int | None) -> str:
    """Leaves out the middle, since an answer, a reason and a traceback all end with their point."""
    if limit is None or len(text) <= limit:
        return text
    left_out, end = formatting.counted(len(text) - limit, "more character"), len(text) - limit // 2
    return f"{text[: limit - limit // 2]}… [{left_out} left out] …{text[end:]}"


def differences(text: str, other: str | None) -> list[tuple[str, bool]]:
    """Splits the text into pieces, each with whether the other lacks it. Texts with little in common stay whole."""
    if other is None or max(len(text), len(other)) > _MAX_DIFFED_LENGTH:
        return [(text, False)]
    words, others = _WORD.findall(text), _WORD.findall(texts.unescaped(other))
    if Indel.normalized_similarity(words, others) < _MIN_SIMILARITY:
        return [(text, False)]
    pieces = [("".join(words[op.src_start : op.src_end]), op.tag != "equal") for op in Indel.opcodes(words, others)]
    return [piece for piece in pieces if piece[0]]


@dataclass(frozen=True)
class Excerpt:
    rows: list[Markup]
    total: int


def write(report: Report, out: TextIO) -> None:
    """Writes the report with as many of its rows as fit."""
    templates = environment(gallery=(gallery := ReportGallery(report.db)))
    changes = report.changes and _changes(report.db, report.changes, templates.get_template("changes.html").module)
    items = _items(report, templates.get_template("items.html").module)
    filters = {"wanted": RowFilter(), "slices": slice_labels(report.slicings)}
    page = templates.get_template("report.html").render(report=report, items=items, changes=changes, **filters)
    out.write(gallery.filled(page))


def _items(report: Report, macros: Any) -> Excerpt:
    """Takes in turn from each outcome, each metric's worst, and all, so that no kind crowds out the others."""
    db, experiment, columns = report.db, report.experiment, [slices.column for slices in report.slicings]
    kinds = [RowFilter(outcome="errored"), *(RowFilter(outcome=each) for each in outcomes.outcome_labels(experiment))]
    kinds += [*(RowFilter(metric=key) for key in report.metrics), RowFilter()]
    chosen = _interleave(find_items(db, experiment, each, MAX_ROWS) for each in dict.fromkeys(kinds))[:MAX_ROWS]
    repeated = experiment.repetitions > 1
    rendered = (
        (row.item, macros.item(row, repeated, MAX_TEXT_LENGTH, data=_filtered_by(row, report.metrics, columns)))
        for batch in _batches(chosen)
        for row in rows_of(db, experiment, batch)
    )
    return Excerpt(fit(rendered, copies=2), count_items(db, experiment, RowFilter()))


def _filtered_by(row: ItemRow, keys: Sequence[str], columns: Sequence[str]) -> dict[str, object]:
    slices = [key for column in columns for key in slice_keys(vars(row.example), column)]
    return {"tags": outcomes.tags(row, keys), "slices": slices, "texts": texts_to_search(row)}


def _changes(db: Database, changes: Changes, macros: Any) -> Excerpt:
    everything = changes.matching()
    ranks = np.zeros(changes.candidate.example_count, int)
    ranks[everything] = np.arange(len(everything))
    # The directions take turns, and the worst takes two, so that none crowds out the others.
    lists = [ranks[changes.matching(each)[:MAX_CHANGES]].tolist() for each in changes.directions]
    chosen = _interleave([lists[0][::2], lists[0][1::2], *lists[1:]] if lists else [])[:MAX_CHANGES]
    rendered = (
        (rank, macros.change(example, MAX_TEXT_LENGTH, open=rank == 0))
        for batch in _batches(chosen)
        for rank, example in zip(batch, changed_examples(db, changes, everything[batch]), strict=True)
    )
    return Excerpt(fit(rendered), len(everything))


def _interleave(lists: Iterable[Iterable[int]]) -> list[int]:
    return list(dict.fromkeys(number for turn in zip_longest(*lists) for number in turn if number is not None))


def _batches(numbers: list[int]) -> list[list[int]]:
    return [numbers[start : start + _BATCH] for start in range(0, len(numbers), _BATCH)]


def fit(rendered: Iterator[tuple[int, Markup]], copies: int = 1) -> list[Markup]:
    """Returns as many as fit, in the order of their numbers. Each of the `copies` of their text has MAX_BYTES."""
    kept, size = {}, 0
    for number, markup in rendered:
        kept[number] = markup
        if (size := size + len(markup.encode())) > copies * MAX_BYTES:
            break
    return [kept[number] for number in sorted(kept)]
