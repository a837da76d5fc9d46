"""Asks for labels in the terminal, one item at a time."""

import sys
from collections.abc import Sequence
from contextlib import suppress

from evalfleet.cli.labelling.words import choice_in
from evalfleet_collector.analysis.labels.drawing import record
from evalfleet_collector.analysis.labels.questions import Question
from evalfleet_collector.present import console
from evalfleet_collector.present.documents import labelling
from evalfleet_collector.present.model import Block, Document, Lines, Note, Section
from evalfleet_collector.present.terminal import print_document
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.labels import Choice
from evalfleet_collector.store.rows import rows_of


class Session:
    """Each choice is stored as it is made, so the input may end at any time."""

    def __init__(self, db: Database, question: Question, stderr: bool) -> None:
        self._db, self._question, self._stderr = db, question, stderr
        self._chosen: dict[int, Choice] = {}

    def run(self, items: Sequence[int]) -> None:
        index = 0
        with suppress(EOFError):
            while index < len(items):
                index += self._put(items[index], index, len(items))

    def _put(self, item: int, index: int, count: int) -> int:
        """Shows the item and takes a choice. Returns the step to the next item. Raises EOFError to end."""
        [row] = rows_of(self._db, self._question.experiment, [item])
        blocks: list[Block] = [*labelling.task_blocks(labelling.task_of(self._question, row))]
        if (earlier := self._chosen.get(item)) in ("pass", "fail"):
            blocks.append(Note(f"You chose {earlier}, and Enter keeps that. {labelling.REVISING}", "unsure"))
        self._show(blocks, labelling.heading(self._question, row, index, count))
        while True:
            typed = self._read("[p]ass, [f]ail, [s]kip, [b]ack or [q]uit: ").strip().casefold()
            if typed in ("q", "quit"):
                raise EOFError
            if typed in ("b", "back"):
                if index:
                    return -1
                console.say("This is the first item.")
            elif not typed:
                if earlier:
                    return 1
            elif choice := self._choice(typed):
                self._record(item, choice)
                if verdict := labelling.revealed(self._question, row, choice):
                    self._show([Lines(verdict)])
                return 1

    def _record(self, item: int, choice: Choice) -> None:
        before, own = record(self._db, self._question, {item: choice}).get(item), self._chosen.get(item)
        if before in ("pass", "fail") and before != own:
            console.say(f"This replaces a {before} that was given elsewhere since the item was drawn.", "warning")
        if choice != "skip" or own is None:
            self._chosen[item] = choice

    def _choice(self, typed: str) -> Choice | None:
        try:
            return choice_in(typed, self._question)
        except ValueError as error:
            console.say(str(error))
            return None

    def _show(self, blocks: list[Block], title: str = "") -> None:
        print_document(Document(title, sections=[Section("item", "", blocks)]), self._stderr)
        console.console(self._stderr).print()

    def _read(self, prompt: str) -> str:
        print(prompt, end="", file=sys.stderr, flush=True)
        line = ""
        try:
            line = sys.stdin.readline() if sys.stdin else ""
        except UnicodeError:
            line = "?\n"
        finally:
            if not (line and sys.stdin.isatty()):  # nothing has echoed the end of the line
                print(file=sys.stderr)
        if not line:
            raise EOFError
        return line.lstrip("\ufeff")
