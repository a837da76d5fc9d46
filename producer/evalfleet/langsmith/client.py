"""Stored datasets and experiments, through the methods of LangSmith's client."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from evalfleet.datasets.readers import rows_from
from evalfleet.datasets.rows import Row
from evalfleet.langsmith.projects import Project, project_of
from evalfleet.runs.connections import Connections
from evalfleet_collector.store import datasets, experiments
from evalfleet_collector.store.datasets import Dataset
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import as_list
from evalfleet_worker.evaluators.functions.types import Example

_FIELDS = ("id", "inputs", "outputs", "metadata", "split")


class StoreClient:
    """The methods of `evalfleet.Client` that read and write the store."""

    def __init__(
        self,
        *,
        db_url: str | None = None,
        redis_url: str | None = None,
        api_url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        self._connections = Connections.of(None, db_url, redis_url)

    def has_dataset(self, *, dataset_name: str | None = None, dataset_id: object = None) -> bool:
        with self._connections.store() as db:
            return datasets.lookup(db, _one_of(dataset_name, dataset_id)) is not None

    def create_dataset(self, dataset_name: str, *, description: str | None = None) -> Dataset:
        with self._connections.store() as db:
            return datasets.create(db, dataset_name, description)

    def read_dataset(self, *, dataset_name: str | None = None, dataset_id: object = None) -> Dataset:
        with self._connections.store() as db:
            return datasets.find(db, _one_of(dataset_name, dataset_id))

    def delete_dataset(self, *, dataset_name: str | None = None, dataset_id: object = None) -> None:
        """Experiments keep their own copies."""
        with self._connections.store() as db:
            datasets.remove(db, datasets.find(db, _one_of(dataset_name, dataset_id)))

    def create_examples(
        self,
        *,
        dataset_name: str | None = None,
        dataset_id: object = None,
        examples: Iterable[Any] | None = None,
        inputs: Sequence[Mapping[str, Any]] | None = None,
        outputs: Sequence[Mapping[str, Any] | None] | None = None,
        metadata: Sequence[Mapping[str, Any] | None] | None = None,
        splits: Sequence[str | Sequence[str] | None] | None = None,
        ids: Sequence[object] | None = None,
    ) -> dict[str, Any]:
        """Adds all or none. Takes dicts of `inputs`, `outputs` and `metadata`, or a list of each."""
        columns = dict(zip(_FIELDS, (ids, inputs, outputs, metadata, splits), strict=True))
        lists = {name: as_list(column) for name, column in columns.items() if column is not None}
        if (examples is None) == (not lists):
            raise Refused("create_examples takes either examples= or inputs= with its fellow lists.")
        if len({len(column) for column in lists.values()}) > 1:
            counts = ", ".join(f"{len(column)} {name}" for name, column in lists.items())
            raise Refused(f"The lists should be equally long, but there are {counts}.")
        if examples is None:
            examples = [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
        # Read before the store is locked: they may come from a slow source, or from this store.
        rows = [_checked(row) for row in rows_from(as_list(examples), "examples")]
        with self._connections.store() as db:
            added, _ = datasets.append(db, datasets.find(db, _one_of(dataset_name, dataset_id)), rows)
        return {"count": len(added), "example_ids": added}

    def create_example(
        self,
        inputs: Mapping[str, Any],
        dataset_id: object = None,
        dataset_name: str | None = None,
        *,
        outputs: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        split: str | Sequence[str] | None = None,
        example_id: object = None,
    ) -> Example:
        given = dict(zip(_FIELDS, (example_id, inputs, outputs, metadata, split), strict=True))
        added = self.create_examples(dataset_name=dataset_name, dataset_id=dataset_id, examples=[given])
        return Example(**_checked(next(rows_from([given]))) | {"id": added["example_ids"][0]})

    def list_examples(
        self,
        dataset_id: object = None,
        dataset_name: str | None = None,
        *,
        splits: Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        limit: int | None = None,
    ) -> Iterator[Example]:
        """Yields, in order, the examples in any of the splits whose metadata includes the given."""
        with self._connections.store() as db:
            dataset = datasets.find(db, _one_of(dataset_name, dataset_id))
            found = (
                Example(**row, dataset_id=dataset.id, created_at=dataset.created_at)
                for row in datasets.rows_of(db, dataset)
            )
            yield from islice((each for each in found if _matches(each, as_list(splits), metadata or {})), limit)

    def read_project(
        self, *, project_name: str | None = None, project_id: object = None, include_stats: bool = True
    ) -> Project:
        """Returns an experiment, always with its statistics."""
        with self._connections.store() as db:
            return project_of(db, experiments.find(db, _one_of(project_name, project_id, "project")))


def _one_of(name: str | None, id: object, kind: str = "dataset") -> str:
    if (name is None) == (id is None):
        raise Refused(f"Give exactly one of {kind}_name and {kind}_id.")
    return str(id if name is None else name)


def _checked(row: Row) -> dict[str, Any]:
    values = row.values
    if not isinstance(values.get("inputs"), dict):
        fix = 'Write it as {"inputs": {...}, "outputs": {...}}.'
        raise Refused(Problem("this example has no dict of inputs.", fix, row.where))
    if unknown := [name for name in values if name not in _FIELDS]:
        raise Refused(Problem(f"an example has no field {unknown[0]!r}.", suggest(unknown[0], _FIELDS), row.where))
    if wrong := [name for name in ("outputs", "metadata") if not isinstance(values.get(name), dict | None)]:
        raise Refused(Problem(f"{wrong[0]!r} should be a dict.", where=row.where))
    metadata = {"dataset_split": ["base"], **(values.get("metadata") or {})}
    if values.get("split"):
        metadata["dataset_split"] = as_list(values["split"])
    return {
        "id": values.get("id"),
        "inputs": values["inputs"],
        "outputs": values.get("outputs") or {},
        "metadata": metadata,
    }


def _matches(example: Example, splits: list[str], metadata: Mapping[str, Any]) -> bool:
    in_split = not splits or any(split in splits for split in as_list(example.metadata["dataset_split"]))
    return in_split and all(example.metadata.get(name) == value for name, value in metadata.items())
