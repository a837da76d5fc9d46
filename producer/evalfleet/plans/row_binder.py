"""Makes an example of a row: which columns are the query, the contexts, the recorded answer and the id."""

from typing import Any, NamedTuple

from evalfleet.datasets.cell_reader import CellReader
from evalfleet.datasets.columns import ABSENT, ColumnRoles, path_prefixes, paths_in, spelling_of, value_at
from evalfleet.datasets.exports import Run
from evalfleet.datasets.rows import Row
from evalfleet.datasets.saved_examples import Saved
from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.coverage import Coverage
from evalfleet.plans.image_column import ImageColumn
from evalfleet.plans.scenarios import ScenarioBinder
from evalfleet.plans.target_view import TargetView
from evalfleet.plans.withholding import check_not_withheld
from evalfleet_shared import templates
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import as_text, digest
from evalfleet_shared.records.contexts import BUILT_IN_CONTEXTS, Contexts
from evalfleet_shared.records.conversation import conversation_in, parse_query
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.formats.identity import asked_identity, query_identity
from evalfleet_shared.spec.experiment import SourceSpec
from evalfleet_worker.evaluators.judges.base import Judge

MAX_ID_LENGTH = 500

_Sources = dict[str, SourceSpec]


class BoundRow(NamedTuple):
    example: Example
    has_own_id: bool
    query_path: str | None  # the column or the path that the query was read from, if it was read from one


class RowBinder:
    """Notes in the coverage what each row supplies."""

    def __init__(self, builder: PlanBuilder, coverage: Coverage, view: TargetView) -> None:
        spec = self._spec = builder.spec
        self._recorded_column, self._needs_query = builder.target.column, builder.target.needs_query
        self._coverage, self.cells = coverage, CellReader(spec, builder.evaluators, _uses_query(builder, view))
        used = [name for evaluator in builder.evaluators for name in (*evaluator.needs(), *evaluator.may_use())]
        listed = [*(spec.dataset.inputs or ()), *spec.dataset.lists]  # `Reference` there is still used automatically
        automatic = {name: SourceSpec(column=spelling_of(name, listed)) for name in (*BUILT_IN_CONTEXTS, *used)}
        self.sources = _from_rows(automatic | spec.contexts)
        self._own_sources = {e.key: own for e in builder.evaluators if (own := _from_rows(e.contexts))}
        self._id_column, self._query_column = spec.dataset.id or "id", spelling_of("query", listed)
        images, files = spec.target.images if spec.target else None, builder.image_files
        self.images = ImageColumn(images, files) if images and files else None

        self.contexts = [pair for sources in (self.sources, *self._own_sources.values()) for pair in sources.items()]
        paths = [(name, path) for name, source in self.contexts for path in paths_in(source)]
        self._context_columns = {head for _, path in paths for head in path_prefixes(path)}
        self._not_references = {path for name, path in paths if name != "reference"}
        self.scenarios = ScenarioBinder(spec.user, builder, view) if spec.user and view.has_user else None
        recorded = (self._recorded_column or "").removeprefix("inputs.").removeprefix("outputs.")
        self._recorded_outputs = path_prefixes(recorded)
        named = {
            self._id_column,
            *listed,
            *self._context_columns,
            *view.columns,
            *(self.scenarios.paths if self.scenarios else ()),
            *filter(None, [self._recorded_column, images]),
        }
        named |= paths_in(spec.query) if spec.query else {self._query_column}
        self._roles = ColumnRoles(spec, self._recorded_column, self.contexts, named - {"inputs", "outputs", "metadata"})

    def bind(self, row: Row, run: Run | None, stored: Example | None) -> BoundRow:
        """`run` is for an export's row, and `stored` for a row that is made of that example. Raises ValueError."""
        self.cells.start_row(row)
        saved = run.saved if run else None
        automatic = self._saved_columns(saved) if saved else {}
        parts, text_only = self._roles.parts(row.values, set(filter(None, automatic.values()))), row.text_only
        example = Example(id="", inputs=parts.inputs, outputs=parts.outputs, metadata=parts.metadata)
        values = example.row_values() | saved.sources if saved else example.row_values()
        self._coverage.note_columns(values["inputs"])
        # Everything is looked up before anything is refused, so that the coverage is complete.
        given_id = self._given_id(example, run, values, text_only)
        if self._recorded_column is not None:
            example.recorded = self._recorded(self._recorded_column, run, values, text_only)
        if self.images:
            self.images.bind(example, self._column(self.images.path, values, text_only), saved, row.where)
            values |= example.inputs | (saved.sources if saved else {})  # one may have held their names
        query_path = automatic.pop("query") if "query" in automatic else self._query_path(example, values)
        query = self._query(query_path, values, text_only)
        if query is not None and query is not ABSENT:
            example.query = query if _is_prose(query) else parse_query(query)
        self.cells.note_exchange(stored.query if stored else query, stored or example)
        sources = self.sources | {name: SourceSpec(column=column) for name, column in automatic.items() if column}
        shared = self._source_values(sources, values, text_only)
        if self._own_sources:
            own = {key: self._source_values(sources, values, text_only) for key, sources in self._own_sources.items()}
            example.own_contexts = {key: self._typed(key, found) for key, found in own.items()}
        if parts.nested and not saved and "reference" not in shared and "reference" not in self._spec.contexts:
            shared |= self._only_output(parts.outputs, run)
        example.contexts.update(self._typed(None, shared))
        self._check_query(example, query)
        if self.scenarios:
            self.scenarios.bind(example, query_path, text_only)
        return BoundRow(example, self._set_id(example, given_id, query), query_path)

    def _saved_columns(self, saved: Saved) -> dict[str, str | None]:
        """Returns the columns that a saved row used automatically, but for what this experiment binds itself."""
        bound = {*self._spec.contexts, *(["query"] if self._spec.query else [])}
        return {name: column for name, column in saved.columns.items() if name not in bound}

    def _given_id(self, example: Example, run: Run | None, values: dict[str, Any], text_only: bool) -> Any:
        if run and run.example_id is not ABSENT:
            self._coverage.paths.add(self._id_column)
            return run.example_id
        given = example.metadata.get(self._id_column, ABSENT)
        return self._column(self._id_column, values, text_only) if given is ABSENT else given

    def _recorded(self, column: str, run: Run | None, values: dict[str, Any], text_only: bool) -> Any:
        if run:
            self._coverage.note_columns({"response": None})  # so that a refusal can suggest it
            if run.answer is not ABSENT:
                self._coverage.paths.add(column)
                return run.answer
        recorded = self._column(column, values, text_only)
        return None if recorded is ABSENT else recorded

    def _column(self, path: str, values: dict[str, Any], text_only: bool) -> Any:
        value = value_at(values, path, text_only)
        if value is not ABSENT:
            self._coverage.paths.add(path)
            if ".-" in path and path not in values:
                check_not_withheld(path, values["outputs"])
        return value

    def _value(self, source: SourceSpec, values: dict[str, Any], text_only: bool) -> Any:
        if source.template is None:
            return self._column(source.column or "", values, text_only)
        if source.template in values:  # a saved row keeps what a template gave before its column was cut short
            return values[source.template]
        try:
            # A value that was withheld from the target is stored under its path's name.
            path = templates.sole_path(source.template) or ""
            text = (
                as_text(values[path]) if "." in path and path in values else templates.render(source.template, values)
            )
        except templates.TemplateError as error:
            self._coverage.template_errors.setdefault(source.template, str(error))
            return ABSENT
        self._coverage.template_errors[source.template] = None
        return text

    def _source_values(self, sources: _Sources, values: dict[str, Any], text_only: bool) -> dict[str, Any]:
        found = {}
        for name, source in sources.items():
            if (column := source.column) and column not in values and "." not in column:
                continue  # most automatic contexts are in no row, and this is the quick way to see it
            if (value := self._value(source, values, text_only)) is not ABSENT:
                found[name] = self.cells.context(name, column, value) if column else value
        return found

    def _only_output(self, outputs: dict[str, Any], run: Run | None) -> dict[str, Any]:
        """A recorded answer is never its own reference, nor are the keywords that an export holds beside it."""
        recorded = [] if run and run.answer is not ABSENT else self._recorded_outputs
        others = [
            (name, value)
            for name, value in outputs.items()
            if name not in recorded and not (run and name in self._not_references)
        ]
        if len(others) != 1 or recorded == ["outputs"]:
            return {}
        self._coverage.inferred.add(others[0][0])
        return {"reference": self.cells.context("reference", *others[0])}

    def _typed(self, step: str | None, found: dict[str, Any]) -> dict[str, Any]:
        if len(found) == 1 and isinstance(reference := found.get("reference"), str):
            contexts = {"reference": [reference]} if reference.strip() else {}  # the commonest case skips pydantic
        else:
            contexts = Contexts.of(found).to_dict() if found else {}
        for name in contexts:
            self._coverage.contexts.add((step, name))
        return contexts

    def _query_path(self, example: Example, values: dict[str, Any]) -> str | None:
        if source := self._spec.query:
            return source.column
        if self._query_column in values:
            return self._query_column
        if self.scenarios:  # the user opens, and a column that is left over is not their message
            return None
        free = [name for name in example.inputs if name not in self._context_columns] or list(example.inputs)
        return free[0] if len(free) == 1 else None

    def _query(self, path: str | None, values: dict[str, Any], text_only: bool) -> Any:
        if source := self._spec.query:
            return self._value(source, values, text_only) if source.from_row else source.value
        return ABSENT if path is None else values.get(path, ABSENT)

    def _check_query(self, example: Example, query: Any) -> None:
        source = self._spec.query
        if query is ABSENT and source:
            if source.template is not None:
                templates.render(source.template, example.row_values())  # raises, with this row's own error
            column = source.column or ""
            raise Refused(Problem(f"this row has no column {column!r}, the query.", suggest(column, example.columns)))
        asks_by_images = query is ABSENT and example.images and not example.inputs
        if self._needs_query and (source is None or source.from_row) and not asks_by_images:
            if query is ABSENT:
                fix = f"Name its column with `query:`. The columns are: {', '.join(example.columns)}."
                raise Refused(Problem("it is not clear which column is the query.", fix))
            if not as_text(query).strip():
                raise Refused(Problem("this row's query is blank.", "Fill it in, or remove the row."))

    def _set_id(self, example: Example, given: Any, query: Any) -> bool:
        if given is ABSENT and self._spec.dataset.id is None:
            example.id = digest(self._identity(example, query), *(image.url for image in example.images or ()))[:16]
            return False
        if isinstance(given, float) and given.is_integer():  # as pandas leaves whole numbers
            given = int(given)
        example.id = "" if given is ABSENT else as_text(given).strip()
        if not 0 < len(example.id) <= MAX_ID_LENGTH:
            what = f"this row needs an id of 1 to {MAX_ID_LENGTH} characters in {self._id_column!r}."
            raise Refused(Problem(what, "Fill it in, or name another column in dataset.id."))
        return True

    def _identity(self, example: Example, query: Any) -> object:
        """Returns what stays the same when the answers change."""
        if scenario := example.scenario:  # whichever of its inputs the user is told, so that a matrix can vary that
            return example.inputs | {name: example.columns[name] for name in scenario.columns}
        if self._spec.dataset.inputs is not None:
            return example.inputs
        if example.query is not None and (self._spec.query is None or self._spec.query.from_row):
            return query if _is_prose(query) else query_identity(query)
        asked = asked_identity(example.recorded)
        if not (asked or example.inputs):
            asked = [message.text for message in conversation_in(example.recorded) or () if message.role == "user"]
        return [example.inputs, asked] if asked else example.inputs


def _is_prose(query: object) -> bool:
    """Most queries start with a word, and so need not be tried as each format of conversation."""
    return isinstance(query, str) and query[:1].isalnum()


def _from_rows(sources: _Sources) -> _Sources:
    return {name: source for name, source in sources.items() if source.from_row}


def _uses_query(builder: PlanBuilder, view: TargetView) -> bool:
    """Where nothing names the query or is shown it, it is only a column that was left over, such as `notes`."""
    if builder.spec.query:
        return builder.spec.query.from_row
    return view.sees_query or view.sees_all_inputs or any(isinstance(each, Judge) for each in builder.evaluators)
