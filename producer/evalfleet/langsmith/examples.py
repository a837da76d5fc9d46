"""The methods of `Client` for the examples of stored datasets."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, NoReturn

from evalfleet.langsmith.client import StoreClient, count_of, includes, one_of
from evalfleet.langsmith.example_rows import SPLIT, UNSUPPORTED, changed, fields_of, new_example, rows_given
from evalfleet.langsmith.versions import version_at
from evalfleet.runs.keywords import checked
from evalfleet_collector.store import datasets
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.datasets import Dataset, Values
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import as_list
from evalfleet_shared.logs import log
from evalfleet_worker.evaluators.functions.types import Example

Fields = Mapping[str, Any] | None
Split = str | Sequence[str] | None


class ExampleMethods(StoreClient):
    """Each change is made whole or not at all, and is a new version of its dataset."""

    @checked("dangerously_allow_filesystem max_concurrency source_run_ids", UNSUPPORTED)
    def create_examples(
        self,
        *,
        dataset_name: str | None = None,
        dataset_id: object = None,
        examples: Iterable[Any] | None = None,
        inputs: Sequence[Mapping[str, Any]] | None = None,
        outputs: Sequence[Fields] | None = None,
        reference_outputs: Sequence[Fields] | None = None,
        metadata: Sequence[Fields] | None = None,
        splits: Sequence[Split] | None = None,
        ids: Sequence[object] | None = None,
    ) -> dict[str, Any]:
        """Takes dicts of `inputs`, `outputs` and `metadata`, or a list of each."""
        columns = {"id": ids, "inputs": inputs, "outputs": outputs, "reference_outputs": reference_outputs}
        given = rows_given("examples", examples, columns | {"metadata": metadata, "split": splits})
        rows = [new_example(row) for row in given]
        with self._connections.store() as db:
            return _receipt(*datasets.append(db, datasets.find(db, one_of(dataset_name, dataset_id)), rows))

    @checked("source_run_id", UNSUPPORTED)
    def create_example(
        self,
        inputs: Mapping[str, Any],
        dataset_id: object = None,
        dataset_name: str | None = None,
        created_at: None = None,  # it holds the place that it has in LangSmith
        reference_outputs: Fields = None,
        metadata: Fields = None,
        split: Split = None,
        example_id: object = None,
        *,
        outputs: Fields = None,
    ) -> Example:
        given = {"id": example_id, "inputs": inputs, "outputs": outputs, "reference_outputs": reference_outputs}
        where: dict[str, Any] = {"dataset_name": dataset_name, "dataset_id": dataset_id}
        added = self.create_examples(**where, examples=[given | {"metadata": metadata, "split": split}])
        return self.read_example(added["example_ids"][0], as_of=added["as_of"], **where)

    @checked(
        "inline_s3_urls include_attachments select exclude_default_fields",
        {"filter": "Give metadata= or splits=, or filter the examples in Python."},
    )
    def list_examples(
        self,
        dataset_id: object = None,
        dataset_name: str | None = None,
        example_ids: Sequence[object] | None = None,
        as_of: datetime | str | None = None,
        splits: Sequence[str] | None = None,
        *,
        offset: int = 0,
        limit: int | None = None,
        metadata: Fields = None,
    ) -> Iterator[Example]:
        """Yields, in the dataset's order, the examples in any of the splits whose metadata includes the given."""
        first, count, wanted = count_of(offset, "offset"), count_of(limit, "limit"), as_list(splits)
        ids = None if example_ids is None else [str(each) for each in as_list(example_ids)]
        with self._connections.store() as db:
            found = (
                example
                for example in _read(db, dataset_name, dataset_id, ids, as_of, _warn_of_missing)
                if (not wanted or any(split in wanted for split in as_list(example.metadata[SPLIT])))
                and includes(example.metadata, metadata)
            )
            yield from islice(islice(found, first, None), count)

    @checked()
    def read_example(
        self,
        example_id: object,
        *,
        as_of: datetime | str | None = None,
        dataset_id: object = None,
        dataset_name: str | None = None,
    ) -> Example:
        with self._connections.store() as db:
            return next(_read(db, dataset_name, dataset_id, [str(example_id)], as_of, _refuse_missing))

    @checked(unsupported=UNSUPPORTED)
    def update_example(
        self,
        example_id: object,
        *,
        inputs: Fields = None,
        outputs: Fields = None,
        metadata: Fields = None,
        split: Split = None,
        dataset_id: object = None,
        dataset_name: str | None = None,
    ) -> dict[str, Any]:
        """Replaces the fields that are given. Experiments that have been started keep the example as it was."""
        update = {"id": example_id, "inputs": inputs, "outputs": outputs, "metadata": metadata, "split": split}
        return self.update_examples(dataset_name=dataset_name, dataset_id=dataset_id, updates=[update])

    @checked("dangerously_allow_filesystem", UNSUPPORTED)
    def update_examples(
        self,
        *,
        dataset_name: str | None = None,
        dataset_id: object = None,
        updates: Iterable[Any] | None = None,
        example_ids: Sequence[object] | None = None,
        inputs: Sequence[Fields] | None = None,
        outputs: Sequence[Fields] | None = None,
        metadata: Sequence[Fields] | None = None,
        splits: Sequence[Split] | None = None,
        dataset_ids: Sequence[object] | None = None,
    ) -> dict[str, Any]:
        """Takes dicts of an `id` and the fields to replace, or a list of each, for the examples of one dataset."""
        columns = {"id": example_ids, "inputs": inputs, "outputs": outputs, "metadata": metadata, "split": splits}
        edits: dict[str, Callable[[Values], Values]] = {}
        homes = set() if dataset_id is None else {str(dataset_id)}
        for row in rows_given("updates", updates, columns | {"dataset_id": dataset_ids}):
            fields = fields_of(row, also=("dataset_id",))
            if "id" not in fields or str(fields["id"]) in edits:
                raise Refused(Problem("each update needs the id of an example, and a different one.", where=row.where))
            edits[str(fields["id"])] = partial(changed, fields=fields)
            homes |= {str(fields["dataset_id"])} if "dataset_id" in fields else set()
        if len(homes) > 1:
            raise Refused(Problem("These updates name several datasets.", "Make a call for each."))
        return self._revise(dataset_name, next(iter(homes), None), edits)

    @checked()
    def delete_example(self, example_id: object, *, dataset_id: object = None, dataset_name: str | None = None) -> None:
        """Earlier versions of the dataset keep the example, as experiments do."""
        self._revise(dataset_name, dataset_id, {str(example_id): None})

    @checked(unsupported={"hard_delete": "Only delete_dataset erases earlier versions."})
    def delete_examples(
        self, example_ids: Sequence[object], *, dataset_id: object = None, dataset_name: str | None = None
    ) -> None:
        self._revise(dataset_name, dataset_id, dict.fromkeys(map(str, as_list(example_ids))))

    def _revise(
        self, name: str | None, id: object, edits: Mapping[str, Callable[[Values], Values] | None]
    ) -> dict[str, Any]:
        if not edits:
            return {"count": 0, "example_ids": [], "as_of": None}
        with self._connections.store() as db:
            if name is None and id is None:
                dataset = _home_of(db, first := next(iter(edits))) or _refuse_missing([first])
            else:
                dataset = datasets.find(db, one_of(name, id))
            return _receipt(list(edits), datasets.revise(db, dataset, edits))


def _receipt(ids: list[str], version: datetime) -> dict[str, Any]:
    return {"count": len(ids), "example_ids": ids, "as_of": version.isoformat()}


def _home_of(db: Database, example_id: str, ever: bool = False) -> Dataset | None:
    """An id comes from the example's inputs or from the user, so several datasets may have it."""
    homes = datasets.holding(db, example_id, ever)
    if len(homes) > 1:
        names = ", ".join(repr(home.name) for home in homes[:5])
        what = f"The example {example_id!r} is in several datasets: {names}."
        raise Refused(Problem(what, "Say which with dataset_id= or dataset_name=."))
    return homes[0] if homes else None


def _read(
    db: Database, name: str | None, id: object, ids: list[str] | None, as_of: object, on_missing: Callable[..., object]
) -> Iterator[Example]:
    if ids is None:
        yield from _examples_in(db, datasets.find(db, one_of(name, id)), None, as_of)
        return
    homes: dict[str, tuple[Dataset, set[str]]] = {}
    if name is None and id is None:
        for each in ids:
            if home := _home_of(db, each, ever=as_of is not None):
                homes.setdefault(home.id, (home, set()))[1].add(each)
    else:
        homes[""] = datasets.find(db, one_of(name, id)), set(ids)
    found = [example for home, wanted in homes.values() for example in _examples_in(db, home, wanted, as_of)]
    if missing := sorted(set(ids) - {str(example.id) for example in found}):
        on_missing(missing)
    yield from found


def _examples_in(db: Database, dataset: Dataset, ids: set[str] | None, as_of: object) -> Iterator[Example]:
    version = None if as_of is None else version_at(db, dataset, as_of).as_of
    for each in datasets.examples_of(db, dataset, version, ids):
        yield Example(**each.values, dataset_id=dataset.id, created_at=each.created_at, modified_at=each.modified_at)


def _warn_of_missing(ids: list[str]) -> None:
    log.warning(f"list_examples found nothing for {len(ids):,} of its example_ids, such as {ids[0]!r}.")


def _refuse_missing(ids: list[str]) -> NoReturn:
    raise Refused(f"There is no example {ids[0]!r}.")
