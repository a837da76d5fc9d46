"""Reads the cells that an experiment uses, each as its role asks, and collects warnings about them."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from evalfleet.datasets.cells import are_texts, broken_list, is_broken_list, is_unquoted_list
from evalfleet.datasets.columns import spelling_of
from evalfleet.datasets.damage import MISSING, Damage, ReferenceDamage, is_missing
from evalfleet.datasets.reference_lists import NAMES_SEVERAL, Exchange, ReferenceLists
from evalfleet.datasets.rows import Row
from evalfleet.datasets.tally import Tally
from evalfleet_shared import templates
from evalfleet_shared.cells import parse_cell
from evalfleet_shared.errors import Problem
from evalfleet_shared.records.contexts import has_ranking
from evalfleet_shared.records.document_ids import parse_ids
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_worker.evaluators.base import Evaluator

_PROMPTFOO_ASSERTION = re.compile(r"[a-z][a-z-]++(?:\([\d.]++\))?:|(?:not-)?(?:is|contains)-[a-z]++$")
_FOUND_BY_CHANCE = re.compile(r"[A-Za-z?.-]")
_DEEPEVAL_LISTS = ("context", "retrieval_context")
_DECLARE = "If it is a list, name its column and a separator under dataset.lists."


class CellReader:
    """For each row, call `start_row`, `note_exchange` and then `context`. After the last, call `warnings`."""

    def __init__(self, spec: ExperimentSpec, evaluators: Sequence[Evaluator], uses_query: bool) -> None:
        self._uses_query, self._has_ranking = uses_query, has_ranking(spec.evaluators)
        self._tally = Tally()
        self.reference_lists = ReferenceLists(spec, evaluators, self._warn)
        self._rows = self._blank_queries = 0
        lists = spec.dataset.lists
        self._indexed = {name for name in _indexed_columns(spec) if spelling_of(name, lists) not in lists}
        self._is_indexed = lru_cache(maxsize=1024)(lambda column: spelling_of(column, self._indexed) in self._indexed)
        ignore_case = [getattr(each, "ignore_case", None) for each in evaluators if "reference" in each.needs()]
        self._searches_reference = any(
            each.name == "contains" and each.needs() and not each.extract for each in evaluators
        )
        self._damage = ReferenceDamage(True in ignore_case or False in ignore_case, False in ignore_case)

    def start_row(self, row: Row) -> None:
        self._row = row
        for warning in row.warnings:
            self._tally.add(warning)
        for column, cell in row.values.items() if self._indexed else ():
            if self._is_indexed(column) and isinstance(cell, str) and isinstance(parse_cell(cell), list):
                self._warn(f"a template takes {column!r} for a list, and gets the characters of its text.", _DECLARE)

    def note_exchange(self, query: object, example: Example) -> None:
        """Takes the row's query as it was written, and the example with that query parsed and its recorded answer."""
        self._exchange = Exchange(self._row, query, example)
        self._rows += 1
        self._blank_queries += isinstance(query, str) and not query.strip()
        if is_missing(query):
            self._warn_of_damage("the query", MISSING)
        if is_missing(example.recorded):
            self._warn_of_damage("the recorded answer", MISSING)

    def context(self, name: str, column: str, cell: Any) -> Any:
        """Returns the value that a column's cell gives the named context. Raises ValueError."""
        if is_missing(cell):
            self._warn_of_damage(repr(column), MISSING)
        match name:
            case "reference":
                return self._reference(column, cell)
            case "chunks" | "keywords" | "grounding" if isinstance(cell, str):
                return self._texts(name, column, cell)
            case "tools" | "expected_tool_calls":
                return parse_cell(cell)
            case "retrieved" | "relevant" if self._has_ranking:
                return _ids(name, column, cell)
        return cell

    def warnings(self) -> Iterator[Problem]:
        yield from self._tally.problems()
        yield from self.reference_lists.warnings()
        if self._uses_query and self._rows > 1 and self._blank_queries == self._rows:
            yield Problem("the query is blank in every row.", "Fill it in, or name another column.", key=("query",))

    def _texts(self, name: str, column: str, cell: str) -> Any:
        parsed = parse_cell(cell)
        if isinstance(parsed, list):
            entries = [entry.get("page_content", entry) if isinstance(entry, dict) else entry for entry in parsed]
            # Records are a source as they stand, and a judge is shown them so.
            return cell if name == "grounding" and not are_texts(entries) else entries
        if not isinstance(parsed, str):
            return cell
        if is_broken_list(cell):
            if name != "grounding":
                raise broken_list(column)
            self._warn_of_unread_list(column)
        elif name != "grounding" and is_unquoted_list(cell):
            self._warn_of_unread_list(column)
        elif name == "keywords":
            self._warn_of_separator(column, cell, ";|")
        elif name == "chunks" and column in _DEEPEVAL_LISTS and "\n|" not in cell:
            self._warn_of_separator(column, cell, "|")
        return cell

    def _reference(self, column: str, cell: Any) -> Any:
        parsed = parse_cell(cell)
        if isinstance(parsed, str):
            self._check_text_reference(column, parsed)
            return cell
        first = parsed[0] if isinstance(parsed, list) and parsed else parsed
        if isinstance(first, dict) and "answer_start" in first:
            self._warn(f"{column!r} holds SQuAD's records, and is compared as JSON.", "Bind the `text` inside it.")
        return self.reference_lists.read(column, cell, parsed, self._exchange)

    def _check_text_reference(self, column: str, cell: str) -> None:
        if "[" in cell and is_broken_list(cell):
            self._warn_of_unread_list(column)
        elif column.startswith("__expected") and _PROMPTFOO_ASSERTION.match(cell):
            self._warn(f"{column!r} holds a promptfoo assertion, which is compared as text.", "Keep only its value.")
        elif ";" in cell and NAMES_SEVERAL.search(column) and ";" in cell.rstrip("; \n"):
            self._warn_of_separator(column, cell, ";")
        elif self._searches_reference and _FOUND_BY_CHANCE.fullmatch(cell.strip()):
            what = f"{column!r} is a single letter or mark, which `contains` can find in a wrong answer."
            self._warn(what, "Use `choice`, or pick the choice out of the answer with `extract`.")
        elif self._row.text_only and (damage := self._damage.of(cell)):
            self._warn_of_damage(repr(column), damage)

    def _warn_of_unread_list(self, column: str) -> None:
        what = f"{column!r} looks like a list that is cut short or wrongly quoted, and is read as one text."
        self._warn(what, "Write it whole, as JSON.")

    def _warn_of_separator(self, column: str, cell: str, separators: str) -> None:
        if separator := next((each for each in separators if each in cell), None):
            self._warn(f"{column!r} has a {separator!r} in it, and is read as one text.", _DECLARE)

    def _warn_of_damage(self, subject: str, damage: Damage) -> None:
        self._warn(f"{subject} {damage.what}.", damage.fix)

    def _warn(self, what: str, fix: str) -> None:
        self._tally.add(Problem(what, fix, self._row.where))


def _ids(name: str, column: str, cell: Any) -> Any:
    """Raises ValueError if the cell is not a list of ids as it stands, before anything is paid for."""
    if isinstance(cell, str) and not cell.strip():
        return None
    try:
        parsed = parse_ids(cell, is_ranked=name == "retrieved")
    except ValueError as error:
        raise ValueError(f"the cell for {column!r} {error}") from None
    # An empty list under a name that is not built in is left out of the example, as if it were missing.
    return "[]" if name == "retrieved" and parsed == [] else parsed


def _indexed_columns(spec: ExperimentSpec) -> Iterator[str]:
    """Yields the names that the experiment's templates loop over, index or join."""
    sources = [source.template for source in (spec.query, *spec.contexts.values()) if source]
    for source in filter(None, [*sources, *((spec.target.prompt, spec.target.system) if spec.target else ())]):
        yield from templates.used_as_lists(source)
