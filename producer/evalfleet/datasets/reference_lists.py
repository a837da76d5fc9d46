"""Decides whether a reference that is a list holds several accepted answers, or is itself the one right answer."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from evalfleet.datasets.cells import are_texts
from evalfleet.datasets.locations import locate
from evalfleet.datasets.rows import Row
from evalfleet_shared.cells import parse_cell
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.conversation import answer_in, scripted_turns
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.checks.json_match import JsonMatch
from evalfleet_worker.evaluators.functions.function import Function

NAMES_SEVERAL = re.compile(
    r"answers|(?<!p)references|truths|aliases|(?:accept|alternat).{0,40}s$|accept(?:ed|able)$", re.IGNORECASE
)
_ASKS_FOR_A_LIST = re.compile(
    r"\b(?:list|array|tuple|python|json|split|sort(?:ed)?|extract|def)\b|\[['\"]", re.IGNORECASE
)
_SETTLE = (
    "For several accepted answers, name its column and a separator under dataset.lists."
    ' For one answer, bind it as `reference: {template: "{{ COLUMN }}"}`.'
)


class Exchange(NamedTuple):
    """A row with its query and its recorded answer, which show what its reference means."""

    row: Row
    query: object  # as it was written
    example: Example

    @property
    def answer_is_list(self) -> bool:
        """A recorded conversation is a list of messages, but its answer is the last thing that the assistant said."""
        answer = self.example.recorded
        if said := [message.text for message in answer_in(answer) or () if message.role == "assistant"]:
            answer = said[-1]
        return isinstance(parse_cell(answer), list)

    @property
    def is_one_turn(self) -> bool:
        """`per_turn` has already given a stored or exported turn its own reference."""
        return "turn" in self.example.metadata

    def has_turn_for_each(self, entries: list[Any]) -> bool:
        return not self.is_one_turn and len(entries) > 1 and len(scripted_turns(self.example.query)) == len(entries)


@dataclass
class _Signs:
    """Counts the signs that a column's lists are the answers themselves, although they are read as alternatives."""

    first_split: str = ""  # such as cases.csv:12
    split: int = 0
    like_answers: int = 0
    kept_whole: int = 0

    def note_split(self, row: Row, is_like_an_answer: bool) -> None:
        self.first_split = self.first_split or row.where
        self.split += 1
        self.like_answers += is_like_an_answer

    @property
    def are_doubtful(self) -> bool:
        # A few queries of any large dataset hold a word such as "list".
        return self.split > 0 and (self.kept_whole > 0 or self.like_answers * 10 >= self.split)


class ReferenceLists:
    """Call `read` with each reference that is a list or an object, and then `warnings`."""

    def __init__(self, spec: ExperimentSpec, evaluators: Sequence[Evaluator], warn: Callable[[str, str], None]) -> None:
        """`warn` takes what is doubtful about the current row, and its fix."""
        self._warn, self._split, self._declared = warn, spec.split, set(spec.dataset.lists)
        self._prompts = f"{spec.target.system} {spec.target.prompt}" if spec.target else ""
        self._signs: defaultdict[str, _Signs] = defaultdict(_Signs)  # by column
        self._readers: dict[str | None, list[Evaluator]] = {}  # by column; None is the automatic one
        for evaluator in evaluators:
            source = evaluator.contexts.get("reference") or spec.contexts.get("reference")
            is_a_reader = "reference" in (*evaluator.needs(), *evaluator.may_use()) or isinstance(evaluator, Function)
            if is_a_reader and (source is None or source.column):
                self._readers.setdefault(source.column if source else None, []).append(evaluator)

    def declare(self, columns: Iterable[str]) -> None:
        """Takes more columns whose lists are known to be several answers."""
        self._declared.update(columns)

    def read(self, column: str, cell: Any, parsed: Any, exchange: Exchange) -> Any:
        """Returns a list for several answers, and the cell for one. Raises Refused."""
        if exchange.is_one_turn and exchange.example.contexts.get("reference") == [cell]:
            return cell  # a rescore keeps a turn's one answer, although it looks like a list
        is_by_turn = isinstance(parsed, list) and exchange.has_turn_for_each(parsed)
        if is_by_turn and self._split == "per_turn":
            return parsed
        readers = self._readers.get(column, [])
        if not readers or column.lower() == "reference" or [column] == [*exchange.example.outputs]:
            readers = readers + self._readers.get(None, [])
        others = [each.key for each in readers if not isinstance(each, JsonMatch)]
        if len(others) == len(readers) or self._is_settled(column, exchange.example):
            return self._read_as_usual(column, cell, parsed, exchange, is_by_turn)
        if not others:  # to json_match, a list is one value
            if isinstance(parsed, list) and NAMES_SEVERAL.search(column):
                self._warn_of_one_answer(column)
            return as_text(cell)
        if isinstance(self._read_as_usual(column, cell, parsed, exchange, is_by_turn), list):
            what = f"a list in {column!r} is one answer for json_match, but several accepted answers for {others[0]}."
            raise Refused(Problem(what, _SETTLE))
        return cell

    def _read_as_usual(self, column: str, cell: Any, parsed: Any, exchange: Exchange, is_by_turn: bool) -> Any:
        is_by_turn = is_by_turn and not exchange.example.data_column  # such as lines that are to be sorted
        if is_by_turn and self._split == "full":
            what = f"{column!r} has a reference for each turn, but `split: full` scores all the answers as one text."
            self._warn(what, "Use `per_turn`.")
        if not isinstance(cell, str):
            if isinstance(cell, list) and not (is_by_turn or exchange.is_one_turn):
                self._note_real_list(column, cell, exchange)
            return cell
        signs = self._signs[column]
        if is_by_turn:
            exchange = exchange._replace(query=None)  # the brackets round the turns do not ask for a list
        if isinstance(parsed, list) and self._are_alternatives(column, cell, parsed, exchange):
            is_plainly_several = is_by_turn or exchange.is_one_turn or NAMES_SEVERAL.search(column)
            signs.note_split(exchange.row, not is_plainly_several and self._asks_for_a_list(exchange))
            return parsed
        if is_by_turn and not (exchange.answer_is_list or are_texts(parsed) or NAMES_SEVERAL.search(column)):
            self._warn_of_one_answer(column)
        signs.kept_whole += 1
        return cell

    def warnings(self) -> Iterator[Problem]:
        for column, signs in self._signs.items():
            if signs.are_doubtful:
                what = f"a list in {column!r} is read as several accepted answers, but may be the one right answer."
                yield Problem(what, _SETTLE, signs.first_split)

    def _note_real_list(self, column: str, entries: list[Any], exchange: Exchange) -> None:
        """A list that the format itself marks is always several answers, which is not always what its writer meant."""
        if len(entries) > 1 and not NAMES_SEVERAL.search(column) and not self._is_settled(column, exchange.example):
            has_no_text = not any(isinstance(entry, str) for entry in entries)
            self._signs[column].note_split(exchange.row, has_no_text or self._asks_for_a_list(exchange))

    def _is_settled(self, column: str, example: Example) -> bool:
        """A reference that is in no column is one that a rescore keeps as it was."""
        place = locate(example, column)
        return place is None or column in self._declared or (not place.keys and place.column in self._declared)

    def _are_alternatives(self, column: str, cell: str, entries: list[Any], exchange: Exchange) -> bool:
        """Returns whether a list is of accepted answers. It may instead be the answer, as in a coding task."""
        answer_is_list = exchange.answer_is_list
        if NAMES_SEVERAL.search(column):
            if not answer_is_list and any(isinstance(entry, int | float) for entry in entries):
                self._warn_of_one_answer(column)  # as likely the options that are all to be chosen
                return False
            return not answer_is_list or any(isinstance(entry, list) for entry in entries)
        if answer_is_list or not entries or not are_texts(entries):
            return False
        if exchange.row.text_only and not cell.lstrip().startswith("("):
            return True
        if not self._asks_for_a_list(exchange):
            self._warn_of_one_answer(column)
        return False

    def _asks_for_a_list(self, exchange: Exchange) -> bool:
        return any(isinstance(text, str) and _ASKS_FOR_A_LIST.search(text) for text in (exchange.query, self._prompts))

    def _warn_of_one_answer(self, column: str) -> None:
        self._warn(f"a list in {column!r} is read as one answer, brackets and all.", _SETTLE)
