"""Checks the examples, and the changes to examples, that a script gives to `Client`."""

from collections.abc import Iterable, Mapping
from typing import Any

from evalfleet.datasets.readers import rows_from
from evalfleet.datasets.rows import Row, row_of
from evalfleet.plans.row_binder import MAX_ID_LENGTH
from evalfleet.runs.unsupported import NO_ATTACHMENTS
from evalfleet_collector.store.datasets import Values
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import as_list

SPLIT = "dataset_split"  # in an example's metadata
UNSUPPORTED = {
    **dict.fromkeys(("attachments", "attachments_operations", "use_source_run_attachments"), NO_ATTACHMENTS),
    "use_source_run_io": "Give the run's inputs and outputs.",
    "created_at": "An example is dated when it is stored, and as_of goes by that date.",
}
_FIELDS = ("id", "inputs", "outputs", "metadata", "split")


def rows_given(name: str, rows: Iterable[Any] | None, columns: Mapping[str, Any]) -> list[Row]:
    """Reads the argument `name`, which has a dict for each example, or else the lists, which are by field.

    They are all read before the store is locked, since they may come from a slow source, or from that store.
    """
    lists = {field: as_list(column) for field, column in columns.items() if column is not None}
    if (rows is None) == (not lists):
        raise Refused(f"Give either {name}= or a list for each field, such as inputs=.")
    if len({len(column) for column in lists.values()}) > 1:
        counts = ", ".join(f"{len(column)} {field}" for field, column in lists.items())
        raise Refused(f"The lists should be equally long, but there are {counts}.")
    if rows is None:
        rows = [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    return list(rows_from(as_list(rows), name))


def new_example(row: Row) -> Values:
    if not isinstance(row.values.get("inputs"), dict):
        fix = 'Write it as {"inputs": {...}, "outputs": {...}}.'
        raise Refused(Problem("this example has no dict of inputs.", fix, row.where))
    if len(str(row.values.get("id"))) > MAX_ID_LENGTH:
        raise Refused(Problem(f"this example's id is longer than {MAX_ID_LENGTH} characters.", where=row.where))
    return changed({"id": None, "inputs": {}, "outputs": {}, "metadata": {SPLIT: ["base"]}}, fields_of(row))


def fields_of(row: Row, also: tuple[str, ...] = ()) -> Values:
    """Returns the fields that are given and not None. `also` names more that it may have."""
    values = {name: value for name, value in row.values.items() if value is not None and name != "source_run_id"}
    if "reference_outputs" in values:
        if "outputs" in values:
            raise Refused(Problem("outputs and reference_outputs are the same thing.", "Give one of them.", row.where))
        values["outputs"] = values.pop("reference_outputs")
    for name, fix in UNSUPPORTED.items():
        if values.pop(name, None):
            raise Refused(Problem(f"an example's {name!r} is not supported.", fix, row.where))
    if unknown := [name for name in values if name not in _FIELDS + also]:
        raise Refused(Problem(f"an example has no field {unknown[0]!r}.", suggest(unknown[0], _FIELDS), row.where))
    if wrong := [name for name in ("inputs", "outputs", "metadata") if not isinstance(values.get(name, {}), dict)]:
        raise Refused(Problem(f"{wrong[0]!r} should be a dict.", where=row.where))
    return values


def changed(example: Values, fields: Values) -> Values:
    """Each field that is given replaces the old one whole, except that new metadata keeps the example's splits."""
    old = example["metadata"]
    metadata = {SPLIT: old.get(SPLIT, ["base"]), **(example | fields)["metadata"]}
    if fields.get("split"):
        metadata[SPLIT] = as_list(fields["split"])
    new = {name: fields.get(name, example[name]) for name in ("inputs", "outputs")}
    example_id = fields.get("id") if example["id"] is None else example["id"]
    return row_of(f"the example {example_id!r}", {"id": example_id, **new, "metadata": metadata}).values
