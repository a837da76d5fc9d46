"""Writes items as a spreadsheet for people to label. It holds nothing of any evaluator's result."""

import csv
from collections.abc import Iterable
from typing import TextIO

from evalfleet_collector.analysis.labels.questions import Question
from evalfleet_collector.present.documents.labelling import answer_lines, asked_by, asked_lines, context_lines, task_of
from evalfleet_collector.present.model import Line
from evalfleet_collector.present.spreadsheet import cell
from evalfleet_collector.present.text import plain
from evalfleet_collector.store.rows import ItemRow
from evalfleet_collector.store.texts import query_of, response_of

COLUMNS = ("example_id", "repetition", "query", "response", "label", "metric")
CONTEXT = "context"


def response_text(row: ItemRow) -> str:
    """It is never blank, so that a blank cell can only mean that the response was not given."""
    return text if (text := response_of(row)).strip() else "(no text)"


def context_text(question: Question, row: ItemRow) -> str:
    """Returns what else the judge had: the row's own criteria, its contexts, and the rest of a conversation."""
    task = task_of(question, row)
    criteria = [Line("criteria", task.asks)] if task.asks != asked_by(question) else []
    asked, answered = asked_lines(task), answer_lines(task)
    is_exchange = len(asked) == 1 and len(answered) <= 1
    lines = [*criteria, *context_lines(task), *([] if is_exchange else [*asked, *answered])]
    return "\n\n".join(f"{plain(line.label)}: {plain(line.text)}" for line in lines)


def write_sheet(question: Question, rows: Iterable[ItemRow], out: TextIO) -> None:
    """Every metric draws the same answers, so each row names its own. Contexts have a column only if there are any."""
    records = [
        [
            row.example.id,
            row.repetition,
            query_of(row),
            response_text(row),
            None,
            question.key,
            context_text(question, row),
        ]
        for row in rows
    ]
    headings = [*COLUMNS, *([CONTEXT] if any(record[-1] for record in records) else [])]
    out.write("\ufeff")  # without it, Excel reads the file in the machine's own code page
    csv.writer(out).writerows([headings, *(map(cell, record[: len(headings)]) for record in records)])
