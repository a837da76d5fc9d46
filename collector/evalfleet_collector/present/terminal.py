"""Lays a document out for a terminal of 80 columns or more."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby

from rich import box
from rich.segment import Segment, Segments
from rich.table import Table as Grid
from rich.text import Text as StyledText

from evalfleet_collector.present import console, model
from evalfleet_collector.present.model import Lines, Table, Tone
from evalfleet_collector.present.text import Quoted, Span, Text, join, spans
from evalfleet_shared.json_values import shorten

Part = StyledText | Grid | Segments | str

_STYLES = {"": "", "good": "green", "bad": "red", "unsure": "yellow", "busy": "cyan", "soft": "dim", "strong": "bold"}
_MAX_QUOTE_LENGTH = 200
_MAX_TABLE_WIDTH = 100  # a wider row is hard to follow
_MAX_OFFENDERS = 3
_MAX_WRAPPED = 10_000  # characters; Rich takes seconds to wrap a megabyte


def print_document(document: model.Document, stderr: bool = False) -> None:
    """The verdict comes last, where it stays in view."""
    groups: list[Iterable[Part]] = []
    if document.title:
        badges = [_text(badge.text, badge.tone) for badge in document.badges]
        title = StyledText("  ").join([_text(document.title, "strong"), *badges])
        groups.append([title, _text(join(document.details, " · "), "soft")] if document.details else [title])
    for index, section in enumerate(section for section in document.sections if section.blocks):
        # The opening table, a note and the titled tables of a matrix explain themselves.
        first = section.blocks[0]
        is_titled = isinstance(first, Lines) or (index and isinstance(first, Table))
        groups.append(_section(section.title if is_titled else "", section.blocks))
    if document.totals:
        groups.append(_lines(document.totals))
    if document.verdict:
        groups.append(_verdict(document.verdict))
    for index, group in enumerate(groups):
        _print(["", *group] if index else group, stderr)


def _print(parts: Iterable[Part], stderr: bool = False) -> None:
    """Drops the spaces that Rich pads lines with. In a pipe a sentence stays on one line, for grep."""
    out = console.console(stderr=stderr)
    for part in parts:
        if isinstance(part, Segments) or (isinstance(part, StyledText) and not out.is_terminal):
            out.print(part, soft_wrap=True)
            continue
        width = part.width if isinstance(part, Grid) else None
        for segments in out.render_lines(part, out.options.update_width(width or out.width), pad=False):
            line = StyledText.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            out.print(line, soft_wrap=True)


def _section(title: Text, blocks: Sequence[model.Block]) -> Iterator[Part]:
    if title:
        yield _text(title, "strong")
    for index, block in enumerate(blocks):
        if index and not isinstance(block, model.Note):
            yield ""
        match block:
            case model.Note():
                yield _text((f"{block.title}. " if block.title else "", block.text), block.tone)
            case Lines(title=""):
                yield from _lines(block.lines)
            case Lines():
                yield from (_text(block.title, "busy"), *_lines(block.lines, indent="  "))
            case Table():
                yield from _table(block)
            case model.Matrix():
                yield from _section("", [replace(each, title=(each.title, " by ", block.by)) for each in block.tables])


def _table(table: Table) -> Iterator[Part]:
    headings = list(table.columns())
    widths = {
        name: max(_text(name.rstrip()).cell_len, *(_text(row[name].text).cell_len for row in table.rows))
        for name in headings
    }

    def width() -> int:
        return sum(widths[heading] + 2 for heading in headings) - 2

    out = console.console()
    if table.narrower and width() > out.width:
        yield from _table(table.narrower)
        return
    if table.title:
        yield _text(table.title, "strong")
    # A script reads a piped list by position, so its columns are neither dropped nor folded.
    room = max(out.width, width()) if table.optional and not out.is_terminal else out.width
    for heading in table.optional:
        if heading in headings and width() > room:
            headings.remove(heading)
    if table.split_at in headings[1:] and width() > min(room, _MAX_TABLE_WIDTH):
        split = headings.index(table.split_at)
        yield from (_grid(table, headings[:split]), "")
        headings[1:split] = []
    yield _grid(table, headings, room if room > out.width else None)
    if table.brief and len(table.rows) > table.brief:
        yield _text(f"and {len(table.rows) - table.brief:,} more (see --json)", "soft")
    yield from (_text(footnote, "soft") for footnote in table.footnotes())


def _grid(table: Table, headings: list[str], width: int | None = None) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style="dim")
    grid.width, columns = width, table.columns()
    for heading in headings:
        label, numeric = _text(shorten(heading.rstrip(), 24)), columns[heading]
        grid.add_column(label, justify="right" if numeric else "left", overflow="fold", no_wrap=numeric)
    for row in table.rows[: table.brief]:
        cells = [row[heading] for heading in headings]
        if any(cell.text for cell in cells[1:]):
            grid.add_row(*(_text(cell.text, cell.tone) for cell in cells))
    return grid


def _labelled(rows: Iterable[tuple[Part, Part]]) -> Grid:
    grid = Grid.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid


def _lines(lines: Iterable[model.Line], indent: str = "") -> Iterator[Part]:
    """A very long text goes under its label as it is, for the terminal to wrap."""
    rows = (
        (
            _text((indent, line.label), "soft"),
            _text(line.text, line.tone) + _text((" (", line.detail, ")") if line.detail else "", "soft"),
        )
        for line in lines
    )
    for is_long, group in groupby(rows, lambda row: len(row[1]) > _MAX_WRAPPED):
        if is_long:
            yield from (part for label, text in group for part in (label, Segments([Segment(f"{text.plain}\n")])))
        else:
            yield _labelled(group)


def _verdict(verdict: model.Verdict) -> Iterator[Part]:
    rows: list[tuple[Part, Part]] = []
    for rule in verdict.rules:
        rows += [(_text(rule.badge.text, rule.badge.tone), _text(rule.title, "strong")), ("", _text(rule.message))]
        rows += [("", _text(f"- {offender.one_line(130)}", "soft")) for offender in rule.offenders[:_MAX_OFFENDERS]]
    if rows:
        yield from (_labelled(rows), "")
    yield console.text(verdict.headline, f"bold {_STYLES[verdict.tone]}")
    yield from map(_text, filter(None, [verdict.lead, *verdict.problems]))
    yield from (_text(f"Warning: {warning}", "unsure") for warning in verdict.warnings)
    if verdict.note:
        yield _text(verdict.note, "soft")


def _text(text: Text, tone: Tone = "") -> StyledText:
    return console.text("".join(map(_span, spans(text))), _STYLES[tone])


def _span(span: Span) -> str:
    if isinstance(span, datetime):
        return f"{span.astimezone():%Y-%m-%d %H:%M}"
    return span.one_line(_MAX_QUOTE_LENGTH) if isinstance(span, Quoted) else span
