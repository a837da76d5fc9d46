"""Examples that `export --format dataset` saves to run again.

Each is a nested row, so the target sees what it saw before and nothing more, and an edit to a column takes effect. What
the columns alone would not give back is kept beside them, under the key `evalfleet`.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from evalfleet.datasets.columns import ABSENT, paths_in, spelling_of, value_at
from evalfleet.datasets.locations import locate
from evalfleet.datasets.rows import Row
from evalfleet.datasets.turns import holds_turns, up_to_turn
from evalfleet_collector.present.jsonl import json_line
from evalfleet_collector.store import experiments, images
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import examples_at, examples_named
from evalfleet_shared import templates
from evalfleet_shared.cells import parse_cell
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.records.contexts import HIDDEN_FROM_TARGET, Contexts, as_texts
from evalfleet_shared.records.conversation import Query, conversation_in, parse_query, to_chat_format, user_indexes
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.images import data_url, digest_in
from evalfleet_shared.spec.experiment import SourceSpec
from evalfleet_shared.spec.plan import PairedAnswers, Plan
from evalfleet_worker.storable import map_strings

KEY = "evalfleet"
_PAGE = 200


class Saved(BaseModel):
    """How a saved row is read. Users keep these files, so fields may only be added."""

    model_config = ConfigDict(extra="forbid")

    experiment: str  # where it comes from
    table: bool = False  # its cells hold lists and objects as text, as they did in a CSV file or a sheet
    turn: int | None = Field(None, ge=1)  # it is one turn, whose query ends with this user message
    # The columns that served under other names, as a lone output is the `reference`. None means that no column did.
    columns: dict[str, str | None] = Field(default_factory=dict)
    # What a source gave before its column was cut short, by the source's column or template.
    sources: dict[str, Any] = Field(default_factory=dict)
    recorded: dict[str, Any] = Field(default_factory=dict)  # likewise the recorded answer, by the target's column
    images: dict[str, str] = Field(default_factory=dict)  # the reference to what each file held, by its path

    def answer(self, column: str | None, row: Row) -> Any:
        """Returns ABSENT where the answer is to be read from the row's columns. Raises Refused."""
        if column is not None and self.turn and column not in self.recorded:
            what = f"this row is one turn of a conversation, and {column!r} was not split into turns with it."
            raise Refused(Problem(what, "Run the whole dataset with that column, and export it.", row.where))
        return self.recorded.get(column or "", ABSENT)

    def restore_turn(self, example: Example) -> None:
        """Ends the example's query with its own turn."""
        if self.turn:
            example.query = _query_of_turn(example, self.turn)


def is_saved(values: dict[str, Any]) -> bool:
    return KEY in values and isinstance(values.get("inputs"), dict)


def read_saved(row: Row) -> tuple[Row, Any, Saved]:
    """Returns the nested row, its id or ABSENT, and how to read it. Raises Refused."""
    values = dict(row.values)
    try:
        saved = Saved.model_validate(values.pop(KEY))
    except ValidationError:
        what = f"{KEY!r} is not as `export --format dataset` writes it."
        raise Refused(Problem(what, "Export it again, or upgrade if a later release wrote it.", row.where)) from None
    example_id = values.pop("id", ABSENT)
    return row._replace(values=values, text_only=saved.table), example_id, saved


def write_dataset(db: Database, experiment: Experiment, numbers: Sequence[int], out: TextIO) -> None:
    """Writes the examples of these items, each once."""
    positions = list(dict.fromkeys(number // experiment.repetitions for number in numbers))
    source = _source_of(db, experiment)
    # An experiment that names an encoding may be given this file's path alone, and would misread UTF-8.
    as_ascii = source.plan.spec.dataset.encoding is not None
    for start in range(0, len(positions), _PAGE):
        wanted = positions[start : start + _PAGE]
        page = examples_at(db, experiment, wanted)
        if source is not experiment:
            page = examples_named(db, source, [example.id for example in page])
        if len(page) < len(wanted):
            raise Refused(f"{source.id} has been deleted.")
        out.writelines(json_line(_saved_row(_with_data_urls(db, example), source), as_ascii) for example in page)


def _source_of(db: Database, experiment: Experiment) -> Experiment:
    """A pairwise experiment has no file of its own, so its first candidate's examples are saved. Raises Refused."""
    if not isinstance(answers := experiment.plan.answers, PairedAnswers):
        return experiment
    candidate = experiments.by_id(db, answers.candidates[0])
    if candidate is None or candidate.created_at > experiment.created_at:  # a later one has taken its id
        what = f"The examples of {experiment.id} come from {answers.candidates[0]}, which is not in this store."
        raise Refused(Problem(what, "Use --format jsonl, which also serves as a dataset."))
    return candidate


def _with_data_urls(db: Database, example: Example) -> Example:
    """An image that came as a data URL has no file, so it goes back into its cell."""
    inline = [image.url for image in example.images or () if image.digest and not image.name]

    def restored(text: str) -> str:
        data = images.read(db, digest_in(text) or "") if text in inline else None
        return data_url(data) if data else text

    return example.model_copy(update={"metadata": map_strings(example.metadata, restored)}) if inline else example


def _saved_row(example: Example, experiment: Experiment) -> dict[str, Any]:
    plan = experiment.plan
    saved = Saved(experiment=experiment.id, turn=_turn_of(example), columns=dict(_automatic_columns(example, plan)))
    values, bindings = example.row_values(), list(_bindings(example, plan, saved.columns))
    saved.table = any(_is_read_as_table(values, *binding) for binding in bindings)
    for name, source, bound in bindings:
        if experiment.imported and source.template is not None:  # an archive's templates are never evaluated
            is_lost = bool(saved.turn or _withheld(example))
        else:
            is_lost = _reads_a_cut_column(example, source, saved) and _gives(name, source, values, saved) != bound
        if is_lost:
            saved.sources[source.column or source.template or ""] = to_chat_format(bound) if name == "query" else bound
        elif saved.turn and name == "reference" and source.column and _is_list_as_text(values.get(source.column)):
            saved.sources[source.column] = bound  # a turn's one answer, which only looks like several
    if column := plan.spec.target.column if plan.spec.target else None:
        saved.table |= _is_read_as_table(values, "recorded", SourceSpec(column=column), example.recorded)
        found = value_at(values, column, saved.table)
        if saved.turn or example.recorded != (None if found is ABSENT else found):
            saved.recorded[column] = example.recorded
    saved.images = {image.name: image.url for image in example.images or () if image.name}
    parts = {"inputs": example.inputs, "outputs": example.outputs, "metadata": example.metadata}
    return {"id": example.id, **parts, KEY: saved.model_dump(exclude_defaults=True)}


def _turn_of(example: Example) -> int | None:
    """A repeated id has a number after its turn's."""
    turn = example.metadata.get("turn")
    if not (isinstance(turn, int) and isinstance(example.query, list) and re.search(rf"#{turn}(-\d+)?$", example.id)):
        return None
    number = len(user_indexes(example.query))
    return number if number and _query_of_turn(example, number) == example.query else None


def _query_of_turn(example: Example, number: int) -> Query | None:
    return up_to_turn(conversation_in(example.recorded) or example.query, number)


def _automatic_columns(example: Example, plan: Plan) -> Iterator[tuple[str, str | None]]:
    """Yields the query and the contexts that were used automatically, from a column that has another name."""
    names = [name for name in example.contexts if name not in plan.spec.contexts]
    if example.query is not None and plan.spec.query is None:
        names.append("query")
    elif plan.spec.query is None and example.outputs and len(example.inputs.keys() - plan.bound_columns()) == 1:
        yield "query", None  # this input would be taken for it, now that the reference is no longer beside it
    for name in names:
        if name not in example.columns and (column := spelling_of(name, example.columns)) != name:
            yield name, column
    if spelling_of("reference", example.columns) not in example.columns and (lone := _lone_output(example, plan)):
        yield "reference", lone


def _lone_output(example: Example, plan: Plan) -> str | None:
    """Returns the output that is the reference, or that would be if it were not blank."""
    reference, others = example.contexts.get("reference", []), {*plan.bound_columns(), *HIDDEN_FROM_TARGET}
    for name in sorted(example.outputs, key=others.__contains__):
        cell = example.outputs[name]
        if reference in (as_texts(cell), as_texts(parse_cell(cell))) and (reference or name not in others):
            return name
    return None


def _bindings(example: Example, plan: Plan, columns: dict[str, str | None]) -> Iterator[tuple[str, SourceSpec, Any]]:
    """Yields the query and each context that the row gave, with its name, its source and its value."""
    if (source := plan.spec.query) and source.from_row and example.query is not None:
        yield "query", source, example.query
    for name, value in example.contexts.items():
        yield name, plan.spec.contexts.get(name) or SourceSpec(column=columns.get(name) or name), value
    for step in plan.steps:
        own = example.own_contexts.get(step.key, {})
        yield from ((name, source, own[name]) for name, source in step.contexts.items() if name in own)


def _is_read_as_table(values: dict[str, Any], name: str, source: SourceSpec, bound: Any) -> bool:
    """Returns whether the source gave its value only because a cell's text was read as a list or an object."""
    if source.column is None or bound is None:
        return False
    cell = value_at(values, source.column, text_only=False)
    if cell is ABSENT:
        return value_at(values, source.column, text_only=True) is not ABSENT
    return name == "reference" and _is_list_as_text(cell) and bound != [cell]


def _is_list_as_text(cell: Any) -> bool:
    return isinstance(cell, str) and isinstance(parse_cell(cell), list)


def _withheld(example: Example) -> list[str]:
    """Returns the paths that were taken out of its inputs."""
    return [name.removeprefix("inputs.") for name in example.outputs if "." in name]


def _reads_a_cut_column(example: Example, source: SourceSpec, saved: Saved) -> bool:
    """An input loses its later turns to `per_turn`, and its reference to a live target."""
    withheld = _withheld(example)
    for path in paths_in(source) if saved.turn or withheld else ():
        place = locate(example, path)
        if place and place.part != "inputs":
            continue
        for column, cell in example.inputs.items():
            is_read = f"{path.removeprefix('inputs.')}.".startswith(f"{column}.") or path == "inputs"
            is_pruned = any(name.startswith(f"{column}.") for name in withheld)
            if is_read and (is_pruned or (saved.turn and holds_turns(cell, example.query))):
                return True
    return False


def _gives(name: str, source: SourceSpec, values: dict[str, Any], saved: Saved) -> Any:
    """Returns what the source would make of the saved row, or ABSENT if that is nothing or is refused."""
    if source.template is None:
        column = source.column or ""
        counts_from_the_end = ".-" in column and column not in values
        value = ABSENT if counts_from_the_end else value_at(values, column, saved.table)
    else:
        text = templates.try_render(source.template, values)
        value = ABSENT if text is None else text
    if value is ABSENT:
        return ABSENT
    if name == "query":
        return up_to_turn(parse_query(value), saved.turn) if saved.turn else parse_query(value)
    try:
        return Contexts.of({name: value}).to_dict().get(name)
    except ValueError:
        return ABSENT
