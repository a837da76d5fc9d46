"""Sends items to people as a spreadsheet, and finds the item that each of its rows is about when it comes back."""

import io
import re
from collections import Counter
from functools import partial
from pathlib import Path

from evalfleet.cli.labelling.words import choice_in
from evalfleet.datasets.formats.files import format_of
from evalfleet.datasets.label_sheets import SheetRow, read_sheet
from evalfleet.datasets.readers import is_dataset_file
from evalfleet.datasets.resaved import could_become, may_change
from evalfleet_collector.analysis.labels.drawing import draw, record, upcoming
from evalfleet_collector.analysis.labels.questions import Question, questions_of
from evalfleet_collector.analysis.labels.subjects import stored_labels
from evalfleet_collector.formatting import counted
from evalfleet_collector.present.console import output_to, say
from evalfleet_collector.present.label_sheet import COLUMNS, CONTEXT, context_text, response_text, write_sheet
from evalfleet_collector.present.spreadsheet import cell, uncell
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.labels import Choice
from evalfleet_collector.store.rows import ItemRow, each_row, positions_of, rows_of
from evalfleet_collector.store.texts import query_of
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import shorten

_MAX_PROBLEMS = 10
_CLEAR = "clear"  # takes a label back
_EFFECTS = ("new", "changed", "taken back", "already stored", "skipped", "ignored", "with nothing to clear", "blank")
# pandas writes 7 as 7.0 in a column that has blanks.
_WHOLE_NUMBER = re.compile(r"([0-9]{1,15})(?:[.,]0*)?(?:[eE]\+?0+)?")


def send(db: Database, question: Question, count: int, path: Path) -> int:
    """Draws the items and writes the sheet, unless there are none. Returns their number. Raises Refused."""
    _check_output(path)
    if not upcoming(db, question, 1, with_skipped=True):
        return 0
    items, sheet = draw(db, question, count, with_skipped=True), io.StringIO(newline="")
    write_sheet(question, each_row(db, question.experiment, items), sheet)
    with output_to(path) as out:
        out.write(sheet.getvalue())
    return len(items)


def _check_output(path: Path) -> None:
    if is_dataset_file(path) and path.suffix.lower() != ".csv":
        what = f"would be read as {format_of(path)}, and the sheet is written as plain CSV."
        raise Refused(Problem(what, "End its name with .csv.", str(path)))
    if not path.is_file() or not path.stat().st_size:
        return
    try:
        rows = read_sheet(path)
    except Refused:
        rows = []
    if labelled := sum(bool(row["label"].strip()) for row in rows):
        fix = "Store them with --from, and give the next sheet another name."
        raise Refused(Problem(f"holds {counted(labelled, 'label')}, so it is not overwritten.", fix, str(path)))
    if not rows or rows[0].cells.keys() - {CONTEXT} != set(COLUMNS):
        raise Refused(Problem("is not a blank sheet, so it is not overwritten.", "Choose another name.", str(path)))


def receive(db: Database, question: Question, path: Path) -> None:
    """Stores all of the sheet's labels, or none. Raises Refused."""
    rows = read_sheet(path)
    if not (filled := [row for row in rows if row["label"].strip()]):
        fix = "Write pass or fail in its column `label`, and save it."
        raise Refused(Problem("has no label.", fix, str(path)))
    if stray := next((row for row in filled if not _agrees(row, "metric", question.key)), None):
        what = f"this label is for the metric {shorten(stray['metric'], 60)!r}, and not for {question.key!r}."
        raise Refused(Problem(what, "Give that to --metric. Nothing was stored.", stray.where))
    finder, problems = _Finder(db, question, rows), list[Problem]()
    choices, places = dict[int, Choice | None](), dict[int, str]()
    for row in filled:
        try:
            choice = None if row["label"].strip().casefold() == _CLEAR else choice_in(row["label"], question)
            item = finder.item_of(row)
            if choices.setdefault(item, choice) != choice:
                this, that = choice or _CLEAR, choices[item] or _CLEAR
                raise ValueError(f"this says {this}, and {places[item]} says {that} of the same answer.")
            places.setdefault(item, row.where)
        except ValueError as error:
            problems.append(Problem(str(error), where=row.where))
    if problems:
        ending = f"Nothing was stored: {len(problems):,} of {counted(len(filled), 'labelled row')} cannot be used."
        raise Refused(*problems[:_MAX_PROBLEMS], ending)
    before = record(db, question, choices)
    was = {item: label.choice for item, label in finder.stored.items()} | before
    counts = Counter(_effect(was.get(item), choice) for item, choice in choices.items())
    counts["blank"] = len(rows) - len(filled)
    say(f"Read {path}: {', '.join(f'{counts[what]:,} {what}' for what in _EFFECTS if counts[what])}.")
    if counts["ignored"]:
        what = f"A skip never displaces a label, so {counted(counts['ignored'], 'answer')} kept the stored one."
        say(f"{what} To take a label back, write {_CLEAR}.", "warning")
    if unchecked := sum(not row["response"].strip() for row in filled):
        what = f"Without a response, {counted(unchecked, 'row')} could not be checked against {question.experiment.id}"
        say(f"{what}. A label that was given for another run's answer would be wrong here.", "warning")
    if not any(row["metric"].strip() for row in filled) and len(questions_of(db, question.experiment)) > 1:
        say(f"The sheet names no metric, so its labels were taken to be for {question.key!r}.", "warning")


def _effect(old: Choice | None, new: Choice | None) -> str:
    if new is None:
        return "taken back" if old else "with nothing to clear"
    if new == old:
        return "already stored"
    if old in ("pass", "fail"):
        return "ignored" if new == "skip" else "changed"
    return "skipped" if new == "skip" else "new"


class _Finder:
    """Each method that raises ValueError says in it what is wrong with the row."""

    def __init__(self, db: Database, question: Question, rows: list[SheetRow]) -> None:
        self._db, self._question, self._experiment = db, question, question.experiment
        self.stored = stored_labels(db, self._experiment, question.key)
        names = {name for row in rows for name in _spellings(row["example_id"])}
        self._positions = positions_of(db, self._experiment, sorted(names))
        # The examples that were drawn, and that the sheet may hold under an id which a spreadsheet has changed.
        self._renamed = {
            label.example_id: item // self._experiment.repetitions
            for item, label in self.stored.items()
            if label.example_id not in names and may_change(label.example_id)
        }

    def item_of(self, row: SheetRow) -> int:
        name, quoted = self._experiment.id, repr(shorten(row["example_id"], 60))
        candidates = rows_of(self._db, self._experiment, self._numbers(row))
        if not (answered := [each for each in candidates if each.answer and not each.answer.error]):
            raise ValueError(f"{name} has no answer to label for {quoted}, since its target failed.")
        matching = answered
        for column, text_of in (
            ("response", response_text),
            ("query", query_of),
            (CONTEXT, partial(self._context, row)),
        ):
            if not (matching := [each for each in matching if _agrees(row, column, text_of(each))]):
                fix = 'save it as "CSV UTF-8"' if row.is_legacy else "undo any edit to the cell"
                what = f"the {column} is not the one that {name} has for {quoted}."
                raise ValueError(f"{what} Name the run that the sheet was drawn from, or {fix}.")
        return self._only_one(matching, quoted)

    def _context(self, row: SheetRow, item: ItemRow) -> str:
        """Two runs may reach one response by other tool calls. A rescore changes the contexts of what was drawn."""
        is_drawn = (label := self.stored.get(item.item)) and label.drawn
        return row[CONTEXT] if is_drawn else context_text(self._question, item)

    def _numbers(self, row: SheetRow) -> list[int]:
        """Returns the items that the row's id and repetition could stand for."""
        given, count = row["example_id"], self._experiment.repetitions
        if not given.strip():
            raise ValueError("this row has a label, and no example_id.")
        positions = [self._positions[name] for name in _spellings(given) if name in self._positions][:1]
        positions += [at for name, at in self._renamed.items() if could_become(name, given, row.is_legacy)]
        if not positions:
            raise ValueError(f"{self._experiment.id} has no example {shorten(given, 60)!r}.")
        repetitions = range(count)
        if text := row["repetition"].strip():
            if not (number := _WHOLE_NUMBER.fullmatch(text)) or int(number[1]) >= count:
                allowed = "0" if count == 1 else f"from 0 to {count - 1}"
                raise ValueError(f"the repetition is {shorten(text, 20)!r}, and should be {allowed}.")
            repetitions = range(int(number[1]), int(number[1]) + 1)
        return [position * count + repetition for position in positions for repetition in repetitions]

    def _only_one(self, matching: list[ItemRow], quoted: str) -> int:
        drawn = [each for each in matching if (label := self.stored.get(each.item)) and label.drawn]
        if len(likely := drawn or matching) == 1:
            return likely[0].item
        if len(ids := sorted({each.example.id for each in likely})) == 1:
            raise ValueError(f"{quoted} has several answers. Say which, in a column `repetition`.")
        raise ValueError(
            f"{quoted} could be {ids[0]!r} or {ids[1]!r}. Format the column as text, and enter the id again."
        )


def _spellings(given: str) -> list[str]:
    """Returns the ids that a cell may mean, the most literal first."""
    number = _WHOLE_NUMBER.fullmatch(given.strip())
    return [given, uncell(given), given.strip(), *([number[1]] if number else [])]


def _agrees(row: SheetRow, column: str, text: str) -> bool:
    """A blank cell says nothing either way."""
    return not row[column].strip() or any(
        could_become(each, row[column], row.is_legacy) for each in (str(cell(text)), text)
    )
