"""Reads an export of results, ours or a peer's, as the dataset that they came from."""

from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from evalfleet.datasets.columns import ABSENT, column_of, paths_in, value_at
from evalfleet.datasets.rows import Row
from evalfleet.datasets.saved_examples import Saved, is_saved, read_saved
from evalfleet_collector.present.spreadsheet import CUT_MARK, uncell
from evalfleet_shared.cells import parse_cell
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import as_text, digest
from evalfleet_shared.records.contexts import hidden_contexts
from evalfleet_shared.spec.experiment import ExperimentSpec, SourceSpec

_INPUTS = ("inputs", "input")
_REFERENCES = ("reference_outputs", "reference", "expectations")
_ANSWERS = ("outputs", "response")
_EXAMPLE_IDS = ("example_id", "reference_example_id")
_RESULTS = (*_ANSWERS, "repetition", "done", "error", "target", "metrics", "feedback", "feedback_stats")
_RUN_FIELDS = {*_RESULTS, *_EXAMPLE_IDS, "execution_time", "done_by"}
_OVERFLOWS = ("inputs", "reference_outputs", "metadata", "outputs")  # a sheet's columns for the names past its limit
_NAME_REFERENCE = "Name the right answers, as in `contexts: {reference: COLUMN}`."
_PART_OF = {
    **dict.fromkeys(_INPUTS, "inputs"),
    **dict.fromkeys(_REFERENCES, "references"),
    "metadata": "metadata",
    "outputs": "outputs",
}


class Run(NamedTuple):
    """What the binder needs of the earlier run that an export's row records."""

    example_id: Any  # ABSENT if the row names no example
    answer: Any  # at the target's column: None if the run gave none, and ABSENT if the column is the dataset's own
    saved: Saved | None = None  # for a row of `export --format dataset`


class _Export(NamedTuple):
    """One row of an export, in whichever form it was saved."""

    inputs: dict[str, Any]
    references: dict[str, Any]
    metadata: dict[str, Any]
    fields: dict[str, Any]  # all that the row holds, under the export's own names

    @property
    def outputs(self) -> dict[str, Any]:
        outputs = self.fields.get("outputs")
        return outputs if isinstance(outputs, dict) else {"output": outputs}

    @property
    def response(self) -> Any:
        """A data frame, or a peer's run, has the answer only among the outputs."""
        outputs = self.outputs
        lone = next(iter(outputs.values())) if len(outputs) == 1 else outputs
        return self.fields.get("response", outputs.get("answer", outputs.get("output", lone)))

    @property
    def may_be_own_reference(self) -> bool:
        """A nested row's recorded answer is exported with the references, as it is hidden from the target too."""
        fields = self.fields
        was_called = fields.get("target") or fields.get("target.latency") or fields.get("execution_time")
        return not was_called and "reference" not in self.references and [*self.references.values()] == [self.response]


class ExportReader:
    """Gives an export's rows back as nested rows. Old answers and scores stay only where the experiment names them."""

    def __init__(
        self,
        spec: ExperimentSpec,
        recorded_column: str | None,
        contexts: list[tuple[str, SourceSpec]],
        shown: Collection[str],
    ) -> None:
        """`contexts` includes the automatic ones, and `shown` is the columns that the target's templates name."""
        self._id_column, self._recorded_column = spec.dataset.id, recorded_column
        self.warnings: list[Problem] = []
        hidden = hidden_contexts(spec.evaluators)
        self._hidden = {path for name, source in contexts if name in hidden for path in paths_in(source)}
        self._others = {path for name, source in contexts if name not in hidden for path in paths_in(source)}
        self._others |= paths_in(spec.query)
        self._shown = {*shown, *(spec.dataset.inputs or ())}
        names_both = _has_heading(paths_in(spec.query), _INPUTS) and _has_heading(self._hidden, _REFERENCES)
        self._names_headings = names_both or _has_heading(self._shown, _INPUTS)
        self._binds_reference = "reference" in spec.contexts
        self._form_of = lru_cache(maxsize=256)(_form_of)
        self._seen: dict[str, tuple[str, int]] = {}  # by example id, a digest of its row and how often it has come
        self._saved: set[str] = set()  # digests of the rows of `export --format dataset`

    def read(self, rows: Iterable[Row]) -> Iterator[tuple[Row, Run | None]]:
        """Any other row passes unchanged. Raises Refused."""
        own_references: set[bool] = set()
        for row in rows:
            form = self._form_of(tuple(row.values))
            if is_saved(row.values):
                nested, example_id, saved = read_saved(row)
                if self._is_new(example_id, nested, saved):
                    yield nested, Run(example_id, saved.answer(self._recorded_column, row), saved)
            elif form == "table" and self._names_headings:
                yield self._with_headings(row), None
            elif form == "object" and _has_own_expectations(row):
                if self._recorded_column is None and not self._binds_reference:
                    what = "its outputs are taken as right, and its `expectations` are not."
                    self._warn(Problem(what, _NAME_REFERENCE, key=("dataset",)))
                yield row, None
            elif form == "trace":
                own_references.add(self._recorded_column is None)
                yield row, None
            elif form and (export := _from_table(row) if form == "table" else _from_object(row)):
                if (example_id := self._example_id(export, row)) is not None:
                    metadata = export.metadata | self._named_fields(export)
                    values = {"inputs": export.inputs, "outputs": export.references, "metadata": metadata}
                    own_references.add(export.may_be_own_reference)
                    yield row._replace(values=values), Run(example_id, self._answer(export, row))
            else:
                yield row, None
        if own_references == {True} and not self._binds_reference:
            what = "its outputs look like an earlier run's answers, which may be wrong, and are taken as right."
            self._warn(Problem(what, _NAME_REFERENCE, key=("dataset",)))

    def _is_new(self, example_id: Any, row: Row, saved: Saved) -> bool:
        """A set that grows by appending gets an example each time that it fails. One that differs is refused later."""
        if example_id is ABSENT:
            return True
        content = digest(example_id, row.values, saved.model_dump(exclude={"experiment"}))
        is_new = content not in self._saved
        self._saved.add(content)
        return is_new

    def _with_headings(self, row: Row) -> Row:
        """An experiment that is written for the table's own headings keeps them, and the ids that follow from them."""
        named = {*self._hidden, *self._others, *self._shown, self._recorded_column or "", self._id_column or "id"}
        kept = {column_of(path, row.values) for path in named}
        kept.update(name for name, _ in _added_columns(row.values) if name.partition(".")[0] not in _PART_OF)
        values = {name: cell for name, cell in row.values.items() if name in kept or _has_heading([name], _INPUTS)}
        return row._replace(values=values)

    def _example_id(self, export: _Export, row: Row) -> Any:
        """Returns None for a repetition of an example that a live target is already given."""
        inputs, references, metadata, fields = export
        given = next((fields[name] for name in _EXAMPLE_IDS if fields.get(name) not in (None, "")), None)
        if given is None:
            return ABSENT
        key, content = as_text(given), digest(inputs, references)
        first, count = self._seen.get(key, (content, 0))
        if first != content:
            fix = "Give back one experiment's export at a time."
            raise Refused(Problem(f"the example {key!r} is here twice, with other content.", fix, row.where))
        self._seen[key] = (first, count + 1)
        if self._id_column is not None and "turn" not in metadata:  # a row's turns share its id column
            given = (metadata | references | inputs).get(self._id_column) or given
        if not count:
            return given
        if self._recorded_column is None:
            return None
        what = "its repetitions are scored as separate examples, so intervals are too narrow."
        self._warn(Problem(what, "`evalfleet rescore` keeps them together.", key=("dataset",)))
        return f"{as_text(given)} [{count}]"

    def _named_fields(self, export: _Export) -> dict[str, Any]:
        """Returns the export's fields that sources name. The dataset's own columns win."""
        own, fields, kept = export.metadata | export.references | export.inputs, export.fields, {}
        outputs = export.outputs
        # A file that was written for the dataset says `outputs.answer` for the true reference.
        true = {
            path
            for path in self._hidden
            if path == "outputs" or (path.startswith("outputs.") and column_of(path[8:], export.references))
        }
        for path in (self._hidden - true) | self._others:
            head = path.partition(".")[0]
            if column_of(path, own) or path in _INPUTS or (head in ("inputs", "metadata") and "." in path):
                continue
            if (name := column_of(path, fields)) and name not in ("metadata", "reference"):
                kept[name] = outputs | export.references if name == "outputs" and true else fields[name]
                if path in self._hidden and head in _ANSWERS:
                    what = f"{path!r} is an answer of the exported run, which may be wrong, and is taken as right."
                    self._warn(Problem(what, "The dataset's own are under `reference_outputs`.", key=("contexts",)))
            elif self._recorded_column and path not in self._hidden and (name := column_of(path, outputs)):
                kept[name] = outputs[name]  # such as the chunks that the recorded answer rests on
        return kept

    def _answer(self, export: _Export, row: Row) -> Any:
        column, response = self._recorded_column, export.response
        if column is None or column_of(column.removeprefix("metadata."), export.metadata):
            return ABSENT
        fields = export.fields | {"response": response}
        answer = value_at(fields, column, row.text_only) if column.partition(".")[0] in _ANSWERS else ABSENT
        if answer is ABSENT and not column_of(column, export.inputs):
            answer = value_at(export.outputs, column, row.text_only)
        _check_whole([answer], row)
        has_failed = fields.get("error") or (as_text(fields.get("done")).lower() == "false" and not response)
        return None if has_failed else answer

    def _warn(self, problem: Problem) -> None:
        if problem not in self.warnings:
            self.warnings.append(problem)


def _has_heading(names: Iterable[str], groups: tuple[str, ...]) -> bool:
    return any(dot and group in groups for group, dot, _ in (name.partition(".") for name in names))


def _form_of(columns: tuple[str, ...]) -> str | None:
    if "inputs" in columns and "outputs" in columns and {"reference_outputs", "expectations"} & set(columns):
        return "object"
    if {"inputs", "reference_outputs", "example_id"} <= set(columns) and not _has_heading(columns, _INPUTS):
        return "object"
    if "inputs" in columns and "outputs" in columns and {"run_type", "reference_example_id"} & set(columns):
        return "trace"  # a run with no references
    is_marked = "example_id" in columns and ("repetition" in columns or "execution_time" in columns)
    has_answers = "response" in columns or _has_heading(columns, ("outputs",))
    has_both = _has_heading(columns, _INPUTS) and _has_heading(columns, _REFERENCES) and has_answers
    is_spread = _has_heading(columns, (*_PART_OF,))
    return "table" if (is_marked and is_spread) or has_both else None


def _has_own_expectations(row: Row) -> bool:
    """Returns whether a nested row's `expectations` may be a note of the user's, since they name no output."""
    expectations, outputs = row.values.get("expectations"), row.values.get("outputs")
    if not expectations or not isinstance(outputs, dict) or "reference_outputs" in row.values:
        return False
    names = expectations if isinstance(expectations, dict) else ()
    return not any(name in outputs or name.startswith("expected") for name in names)


def _from_object(row: Row) -> _Export | None:
    fields = row.values
    if row.text_only:
        fields = {name: parse_cell(cell) if name in _PART_OF else cell for name, cell in fields.items()}
    if not isinstance(fields["inputs"], dict):
        return None
    name = "reference_outputs" if "reference_outputs" in fields else "expectations"
    references = fields[name] if isinstance(fields[name], dict) else {name: fields[name]}
    metadata = fields["metadata"] if isinstance(fields.get("metadata"), dict) else {}
    others = {key: value for key, value in _added_columns(fields) if key not in ("inputs", "metadata", name)}
    return _Export(fields["inputs"], {} if fields[name] in (None, "") else references, metadata | others, fields)


def _from_table(row: Row) -> _Export:
    is_sheet = row.text_only and "repetition" in row.values
    fields = {name: uncell(cell) if is_sheet else cell for name, cell in row.values.items()}
    parts: dict[str, dict[str, Any]] = {part: {} for part in _PART_OF.values()}
    for heading, cell in fields.items():
        group, dot, name = heading.partition(".")
        if dot and group in _PART_OF:
            parts[_PART_OF[group]][name] = cell
        elif is_sheet and heading in _OVERFLOWS and isinstance(overflow := parse_cell(cell), dict):
            parts[_PART_OF[group]] |= overflow
    _check_whole([*parts["inputs"].values(), *parts["references"].values()], row)
    others = {
        heading: cell
        for heading, cell in _added_columns(fields)
        if heading.partition(".")[0] not in _PART_OF or heading in ("input", "reference")
    }
    # A sheet leaves out the output that only repeats the response.
    outputs = {"output": fields["response"]} if "response" in fields and not parts["outputs"] else parts["outputs"]
    return _Export(parts["inputs"], parts["references"], parts["metadata"] | others, fields | {"outputs": outputs})


def _added_columns(fields: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields those that are not the run's, such as people's labels. Beside an example's id, `id` is the run's."""
    is_run_id = any(fields.get(name) for name in _EXAMPLE_IDS)
    for name, value in fields.items():
        if name.partition(".")[0] not in _RUN_FIELDS and not (name == "id" and is_run_id):
            yield name, value


def _check_whole(cells: list[Any], row: Row) -> None:
    if any(isinstance(cell, str) and cell.endswith(CUT_MARK) for cell in cells):
        fix = "Export it with `--format jsonl`, which cuts nothing."
        raise Refused(Problem("a cell of this row was cut to fit a spreadsheet.", fix, row.where))
