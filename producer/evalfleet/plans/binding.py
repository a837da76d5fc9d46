"""Makes examples of a dataset's rows, and collects what is wrong with them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from evalfleet.datasets.columns import ABSENT
from evalfleet.datasets.exports import ExportReader, Run
from evalfleet.datasets.rows import COLUMNS_KEY, Row
from evalfleet.datasets.spool import Entry
from evalfleet.datasets.tally import Tally
from evalfleet.datasets.turns import split_turns
from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.context_checks import OwnReferenceCheck, answers_in_query, fixed_rankings, misnamed_contexts
from evalfleet.plans.coverage import Coverage
from evalfleet.plans.image_column import UnsentImages
from evalfleet.plans.row_binder import RowBinder
from evalfleet.plans.target_view import TargetView
from evalfleet.plans.template_checks import TemplateChecks
from evalfleet.plans.withholding import Withholder
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.records.examples import Example

MAX_PROBLEMS = 10
MAX_BAD_ROWS = 1000


class Binder:
    """Call `bind` or `rebind`, and then `problems` for what no row supplied."""

    def __init__(self, builder: PlanBuilder) -> None:
        self._builder, self._view = builder, TargetView(builder.target)
        self.coverage = Coverage(builder)
        self._rows = RowBinder(builder, self.coverage, self._view)
        self._withholder = Withholder(builder, self._view, self._rows.sources)
        self._own_reference = OwnReferenceCheck(builder, self._rows.sources.get("reference"))
        self._templates = TemplateChecks(builder, self._view)
        self._unsent_images = UnsentImages(builder)

    def bind(self, rows: Iterable[Row]) -> Iterator[Entry]:
        """Raises Refused at the end, naming the first few bad rows."""
        spec, recorded_column = self._builder.spec, self._builder.target.column
        exports = ExportReader(spec, recorded_column, self._rows.contexts, self._view.columns)
        for entry in self._entries((row, run, None) for row, run in exports.read(rows)):
            if spec.split != "per_turn" or _is_exported_turn(entry.example):
                self._templates.note(entry.example)
                yield entry
                continue
            for turn in split_turns(entry.example, recorded_column is not None, spec.dataset.lists):
                self._templates.note(turn)
                yield entry._replace(example=turn)
        self._builder.warnings += exports.warnings

    def rebind(
        self, stored: Iterable[Example], experiment_id: str, text_only: bool, lists: Iterable[str]
    ) -> Iterator[Entry]:
        """Binds stored examples' contexts again, and leaves the rest of each as the target saw it.

        `lists` is the columns that their experiment declared as lists.
        """
        self._rows.cells.reference_lists.declare(lists)

        def row_of(example: Example) -> Row:
            values = example.model_dump(include={"id", "inputs", "outputs", "metadata"})
            if "reference" not in example.columns:  # unless it is bound again, the reference stays what it was
                values["reference"] = example.contexts.get("reference")
            return Row(f"{experiment_id}: example {example.id}", values, text_only)

        return self._entries((row_of(example), None, example) for example in stored)

    def problems(self) -> list[Problem]:
        """Returns what the rows as a whole show to be wrong, and adds what is only likely to the plan's warnings."""
        coverage, builder = self.coverage, self._builder
        if absent := coverage.absent_columns():
            return absent
        if images := self._rows.images:
            if blank := images.problems():
                return blank
            builder.warnings += images.warnings()
        builder.warnings += self._unsent_images.warnings()
        builder.warnings += self._withholder.warnings()
        builder.warnings += misnamed_contexts(builder, self._view, coverage)
        builder.warnings += fixed_rankings(builder, self._view, coverage)
        builder.warnings += answers_in_query(builder, coverage)
        builder.warnings += self._own_reference.warnings()
        builder.warnings += self._rows.scenarios.warnings() if self._rows.scenarios else ()
        mistakes = self._templates.problems(coverage.columns, coverage.inputs)
        return coverage.absent_contexts() + coverage.absent_query() + mistakes

    def _entries(self, rows: Iterable[tuple[Row, Run | None, Example | None]]) -> Iterator[Entry]:
        bad, any_good, are_enough = Tally(), False, False
        for row, run, stored in rows:
            try:
                entry = self._entry(row, run, stored)
            except ValueError as error:
                problem = error.problems[0] if isinstance(error, Refused) else Problem(f"{error}.")
                bad.add(replace(problem, where=row.where))
                if are_enough := len(bad.counts) >= MAX_PROBLEMS or bad.counts.total() >= MAX_BAD_ROWS:
                    break
            else:
                any_good = True
                yield entry
        # A first row that has a name which the experiment uses is a header, whatever else it looks like.
        has_header = self.coverage.paths or not self._view.columns.isdisjoint(self.coverage.columns)
        self._builder.warnings += [
            warning for warning in self._rows.cells.warnings() if not (has_header and warning.key == COLUMNS_KEY)
        ]
        if problems := bad.problems(stopped_early=are_enough):
            # A misspelt column fails every row, often in some other way. Only the cause is worth reporting.
            causes = [] if any_good else self.coverage.absent_columns()
            raise Refused(*(causes or problems))

    def _entry(self, row: Row, run: Run | None, stored: Example | None) -> Entry:
        """A row that comes with a stored example gives that example only its contexts. Raises ValueError."""
        example, has_own_id, query_path = self._rows.bind(row, run, stored)
        self._unsent_images.note(example, query_path, run.saved if run else None)
        if self._view.is_live:
            self._templates.check(example)
            self._withholder.withhold(example, query_path)
        elif run is None or run.answer is ABSENT:
            self._own_reference.note(example)
        if run and run.saved:
            run.saved.restore_turn(example)
        if stored:
            stored.contexts, stored.own_contexts = example.contexts, example.own_contexts
            example = stored
        self.coverage.note_example(example)
        return Entry(example, row.where, has_own_id)


def _is_exported_turn(example: Example) -> bool:
    """A repeated id has a number after its turn's."""
    turn = example.metadata.get("turn")
    return turn is not None and bool(re.search(rf"#{re.escape(str(turn))}(-\d+)?$", example.id))
