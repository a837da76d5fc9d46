"""Finds the columns and contexts that an experiment needs and that no row supplies."""

from collections.abc import Iterator

from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.context_names import context_like
from evalfleet_shared.errors import KeyPath, Problem, listing, suggest
from evalfleet_shared.records.contexts import ANY_CONTEXT, retrieved_contexts
from evalfleet_shared.records.conversation import conversation_in
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.plan import LiveAnswers
from evalfleet_worker.evaluators.base import Evaluator

_MAX_COLUMNS = 1000


class Coverage:
    """The binder records here what the rows supply."""

    def __init__(self, builder: PlanBuilder) -> None:
        self._builder, self._spec = builder, builder.spec
        self.columns: dict[str, object] = {}  # with the first value of each
        self.inputs: dict[str, object] = {}
        self.inferred: set[str] = set()  # the lone outputs that were taken as the reference
        self.has_tools = builder.target.has_tools
        self._has_query = False  # or something that can stand for one
        self.inputs_as_query: set[str] = set()  # of the first row that has no query, so that judges are shown these
        self.paths: set[str | None] = set()
        self.contexts: set[tuple[str | None, str]] = set()  # the step (None for all), and the context's name
        self.template_errors: dict[str | None, str | None] = {}  # None once the template has been filled in

    def note_columns(self, columns: dict[str, object]) -> None:
        _add_names(self.columns, columns)

    def note_example(self, example: Example) -> None:
        _add_names(self.inputs, example.inputs)
        if not (self.inputs_as_query or example.query or example.scenario or conversation_in(example.recorded)):
            self.inputs_as_query = example.inputs.keys() - example.contexts.keys()
        if not self._has_query:
            may_be_conversation = isinstance(example.recorded, dict) or conversation_in(example.recorded)
            self._has_query = bool(example.query or example.inputs or example.images or may_be_conversation)

    def absent_columns(self) -> list[Problem]:
        if not self.columns:
            return []
        problems = [
            Problem(f"the dataset has no column {column!r}.", self._column_fix(column, key), key=key)
            for key, column in self._named_columns()
            if column is not None and column not in self.paths and column not in self.columns
        ]
        for key, source in self._builder.sources():
            if error := self.template_errors.get(source.template):
                problems.append(Problem(f"for every row, {error}.", self._listing(), key=key))
        return problems

    def absent_contexts(self) -> list[Problem]:
        users: dict[str, list[str]] = {}
        for evaluator in self._builder.evaluators:
            for name in evaluator.needs():
                if not self.can_have(evaluator, name):
                    users.setdefault(name, []).append(evaluator.key)
        return [self._absent_context(name, keys) for name, keys in users.items()]

    def absent_query(self) -> list[Problem]:
        keys = [evaluator.key for evaluator in self._builder.evaluators if evaluator.needs_query]
        if not keys or self._has_query or self._spec.query or isinstance(self._builder.answers, LiveAnswers):
            return []
        fix = f"Add a column `query`, or name one with `query:`. {self._listing()}"
        return [Problem("needs the query, and no row has one.", fix, key=self._builder.key_paths[keys[0]])]

    def _absent_context(self, name: str, keys: list[str]) -> Problem:
        others = f" (as for {', '.join(keys[1:])})" if keys[1:] else ""
        fix = f"Bind it, as in `contexts: {{{name}: COLUMN}}`. {self._listing()}"
        is_live = isinstance(self._builder.answers, LiveAnswers)
        if name == "retrieved" and is_live:
            fix = "Name the target's output that holds it, as in `contexts: {retrieved: {output: PATH}}`."
        elif name in ("chunks", "grounding") and is_live and self._spec.target and not self._spec.target.model:
            fix += " If the target returns its passages, write `contexts: {chunks: {output: PATH}}`."
        if misspelt := [key for key in self._spec.contexts if context_like(key) == name]:
            fix = f"Under `contexts`, did you mean {name!r} for {misspelt[0]!r}?"
        if name in self._spec.contexts or name in self.columns:
            fix = "Its column is blank in every row."
        return Problem(
            f"needs the context {name!r}{others}, and no row has it.", fix, key=self._builder.key_paths[keys[0]]
        )

    def _column_fix(self, column: str, key: KeyPath) -> str:
        if key[0] in ("dataset", "target"):  # these take no other kind of source
            return "Write only the column's name." if "{{" in column else suggest(column, self.columns)
        if "{{" in column:
            return 'A template is written as `{template: "..."}`.'
        return "A file's text is `{file: PATH}`." if column.startswith("file://") else suggest(column, self.columns)

    def _listing(self) -> str:
        return f"The columns are: {listing(self.columns)}."

    def _named_columns(self) -> Iterator[tuple[KeyPath, str | None]]:
        dataset = self._spec.dataset
        yield ("dataset", "id"), dataset.id
        yield from ((("dataset", "inputs"), column) for column in dataset.inputs or ())
        yield from ((("dataset", "lists"), column) for column in dataset.lists)
        yield ("target", "column"), self._builder.target.column
        yield ("target", "images"), self._spec.target.images if self._spec.target else None
        yield from ((key, source.column) for key, source in self._builder.sources())

    def can_have(self, evaluator: Evaluator, name: str) -> bool:
        if own := evaluator.contexts.get(name):
            return not own.from_row or (evaluator.key, name) in self.contexts
        shared = self._spec.contexts
        return (
            (None, name) in self.contexts
            or (name in shared and not shared[name].from_row)
            or ANY_CONTEXT in shared
            or (name == "tools" and self.has_tools)
            or (
                name != "chunks" and name in retrieved_contexts([evaluator.name]) and self.can_have(evaluator, "chunks")
            )
        )


def _add_names(names: dict[str, object], more: dict[str, object]) -> None:
    if len(names) < _MAX_COLUMNS and not more.keys() <= names.keys():
        names.update(more | names)
