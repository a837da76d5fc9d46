"""Lays a report out as a comment for a pull request. Users' text stays text, and the whole fits the size limit."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TextIO

from evalfleet_collector.formatting import moment
from evalfleet_collector.present import model
from evalfleet_collector.present.documents.report import Report
from evalfleet_collector.present.model import Note
from evalfleet_collector.present.text import Quoted, Span, Text, join, spans
from evalfleet_shared.json_values import shorten

MAX_BYTES = 60_000  # GitHub takes 65,536 characters; the rest is room for what a workflow adds

_RESERVE = 3000  # for each later chunk, so that none is crowded out
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WORD = re.compile(r"`(?P<code>[^`]{1,120})`[.,:;]*+(?!\S)|\S+")  # what we put in backticks stays together
_PLAIN_WORD = re.compile(
    r"[(\[]?([A-Za-z]+([-'][a-z]+)*|p\d\d|([Mm]acro-)?F1|[-+<>]?[0-9][0-9.,/]*%?|[-→↓≥≤×·…])?[)\]]?[.,:;]?"
)
_SIGNS = {"good": "✅ ", "bad": "❌ ", "unsure": "⚠️ ", "busy": "⏳ "}


@dataclass
class Chunk:
    """A short head, and entries of which the last give way to the size limit."""

    head: str
    entries: Sequence[str] = ()
    noun: str = "lines"
    separator: str = "\n"


def write(report: Report, out: TextIO) -> None:
    command = code(f"evalfleet report {report.experiment.id} -o report.html", 400)
    write_document(report.document, f"To read the items: {command}", out)


def write_document(document: model.Document, footer: str, out: TextIO) -> None:
    """The footer is already Markdown."""
    out.write(fit([*_document(document), Chunk(footer)]))


def _document(document: model.Document) -> Iterator[Chunk]:
    verdict = document.verdict
    headline = f"{_SIGNS.get(verdict.tone, '')}{_text(verdict.headline)} · " if verdict else ""
    details = join([*document.details, *(badge.text for badge in document.badges)], " · ")
    lead = f"{_text(verdict.lead)}\n\n" if verdict and verdict.lead else ""
    yield Chunk(f"## {headline}{_text(document.title)}\n\n{lead}{_text(details)}")
    yield Chunk(" · ".join(map(_line, document.totals)))
    if verdict:
        yield from _verdict(verdict)
    for section in document.sections:
        if section.title and section.blocks:
            yield Chunk(f"### {_text(section.title)}")
        for block in section.blocks:
            yield from _block(block)
        # Notes are entries of one chunk, so that any number of them fits.
        yield Chunk("", [_note(block) for block in section.blocks if isinstance(block, Note)], "notes", "\n\n")


def _verdict(verdict: model.Verdict) -> Iterator[Chunk]:
    """The worst rules come first, so that they are the last to be left out."""
    yield Chunk(" ".join(_text(sentence) for sentence in [*verdict.problems, verdict.note]).strip())
    yield Chunk("", [_note(Note(warning, "unsure")) for warning in verdict.warnings], "warnings", "\n\n")
    if rules := verdict.worst_first():
        rows = [row(_cell(rule.badge), _text(rule.title), _text(rule.message)) for rule in rules]
        yield Chunk(table_head(dict.fromkeys(["verdict", "rule", "figures"], False)), rows, "rules")
    offenders = [
        "\n".join([f"- {_text(rule.title)}", *(f"  - {_text(offender)}" for offender in rule.offenders)])
        for rule in rules
        if rule.offenders
    ]
    if offenders:
        yield Chunk("The first items that count against each rule:\n", offenders, "rules")


def _block(block: model.Block) -> Iterator[Chunk]:
    match block:
        case model.Lines():
            title = [_text(block.title)] if block.title else []
            yield Chunk("", [*title, *(f"- {_line(line)}" for line in block.lines)])
        case model.Table():
            columns = block.columns()
            yield Chunk(_text(block.title))
            rows = [row(*(_cell(cells[name]) for name in columns)) for cells in block.rows]
            yield Chunk(table_head(columns), rows, "rows")
            yield Chunk("", [f"- {_text(footnote)}" for footnote in block.footnotes()], "notes")
        case model.Matrix():
            for table in block.tables:
                yield from _block(table)


def _note(note: Note) -> str:
    sign = _SIGNS["unsure"] if note.tone == "unsure" else ""
    return (f"**{note.title}.** " if note.title else sign) + _text(note.text)


def _line(line: model.Line) -> str:
    return f"{_text(line.label)}: {_text(line.text)}" + (f" ({_text(line.detail)})" if line.detail else "")


def _cell(cell: model.Cell) -> str:
    if isinstance(cell, model.Number):
        return _text(cell.text).replace("\\[", "[")  # an interval cannot be a link
    return (_SIGNS.get(cell.tone, "") if isinstance(cell, model.Badge) else "") + _text(cell.text)


def _text(text: Text) -> str:
    return "".join(map(_span, spans(text)))


def _span(span: Span) -> str:
    if isinstance(span, datetime):
        return moment(span)
    return code(span.one_line(300), 300) if isinstance(span, Quoted) else prose(span)


def code(text: str, limit: int = 120) -> str:
    """Returns a code span. Backslashes would not do: GitHub still finds mentions, issues and links in escaped text."""
    line = shorten(_UNPRINTABLE.sub("\ufffd", " ".join(text.split())), limit)
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line or line.endswith("\\") else f"`{line or ' '}`"


def prose(sentences: str) -> str:
    """Our sentences may contain users' names, so all but plain words and figures become code."""
    return _WORD.sub(_word, re.sub(r"\s+", " ", shorten(sentences, 600)))


def _word(match: re.Match[str]) -> str:
    word = match[0]
    if _PLAIN_WORD.fullmatch(word):
        return word.replace("[", "\\[")
    bare = word.rstrip(".,:;") or word
    return code(match["code"] or bare) + word[len(bare) :]


def row(*cells: str) -> str:
    """Markdown parsers differ on a backslash before an escaped pipe, so a space separates the two."""
    return "| " + " | ".join(cell.replace("\\|", "\\ |").replace("|", "\\|") for cell in cells) + " |"


def table_head(columns: dict[str, bool]) -> str:
    return row(*map(prose, columns)) + "\n" + row(*("--:" if numeric else "---" for numeric in columns.values()))


def fit(chunks: Iterable[Chunk]) -> str:
    """Joins the chunks within MAX_BYTES, and says what it leaves out."""
    wanted = [chunk for chunk in chunks if chunk.head or chunk.entries]
    share = min(_RESERVE, MAX_BYTES // (len(wanted) + 1))
    reserves = [min(share, _size(chunk.separator.join([chunk.head, *chunk.entries])) + 110) for chunk in wanted]
    written, room = [], MAX_BYTES - sum(reserves)
    for chunk, reserve in zip(wanted, reserves, strict=True):
        room += reserve
        lines = [chunk.head] if chunk.head else []
        left, total = room - _size(chunk.head) - 100, len(chunk.entries)
        for shown, entry in enumerate(chunk.entries):
            if (left := left - _size(entry + chunk.separator)) < 0:
                lines.append(f"\n_Not shown: {total - shown:,} of the {total:,} {chunk.noun}._")
                break
            lines.append(entry)
        written.append(chunk.separator.join(lines))
        room -= _size(written[-1]) + 2
    return "\n\n".join(written) + "\n"


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
