"""The methods of `Client` for stored datasets and their versions."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from evalfleet.datasets.rows import row_of
from evalfleet.langsmith.client import StoreClient, count_of, includes, one_of
from evalfleet.langsmith.versions import LATEST, version_at, versions_of
from evalfleet.runs.keywords import checked
from evalfleet_collector.store import datasets
from evalfleet_collector.store.datasets import Dataset, DatasetVersion
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import as_list

_SHAPING = dict.fromkeys(("inputs_schema", "outputs_schema", "transformations"), "Check and shape the rows yourself.")


class DatasetMethods(StoreClient):
    @checked()
    def has_dataset(self, *, dataset_name: str | None = None, dataset_id: object = None) -> bool:
        with self._connections.store() as db:
            return datasets.lookup(db, one_of(dataset_name, dataset_id)) is not None

    @checked(unsupported=_SHAPING | {"tag_value_ids": "Give metadata=."})
    def create_dataset(
        self,
        dataset_name: str,
        *,
        description: str | None = None,
        data_type: str = "kv",
        metadata: Mapping[str, Any] | None = None,
    ) -> Dataset:
        if data_type != "kv":
            raise Refused(
                Problem(f"data_type={data_type!r} is not supported.", "Leave it out: any dataset holds chats.")
            )
        if not isinstance(metadata, Mapping | None):
            raise Refused("metadata should be a dict.")
        with self._connections.store() as db:
            return datasets.create(db, dataset_name, description, row_of("metadata", dict(metadata or {})).values)

    @checked()
    def read_dataset(self, *, dataset_name: str | None = None, dataset_id: object = None) -> Dataset:
        with self._connections.store() as db:
            return datasets.find(db, one_of(dataset_name, dataset_id))

    @checked()
    def list_datasets(
        self,
        *,
        dataset_ids: Sequence[object] | None = None,
        data_type: str | None = None,
        dataset_name: str | None = None,
        dataset_name_contains: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        limit: int | None = None,
    ) -> Iterator[Dataset]:
        """Yields those that meet every condition, the newest first. `dataset_name_contains` ignores case."""
        with self._connections.store() as db:
            stored = datasets.newest_first(db)
        ids = set(map(str, as_list(dataset_ids)))
        found = [
            dataset
            for dataset in stored
            if (dataset_ids is None or dataset.id in ids)
            and data_type in (None, dataset.data_type)
            and dataset_name in (None, dataset.name)
            and (dataset_name_contains or "").casefold() in dataset.name.casefold()
            and includes(dataset.metadata, metadata)
        ]
        return iter(found[: count_of(limit, "limit")])

    @checked()
    def delete_dataset(self, *, dataset_name: str | None = None, dataset_id: object = None) -> None:
        """Erases every version. Experiments keep their own copies."""
        with self._connections.store() as db:
            datasets.remove(db, datasets.find(db, one_of(dataset_name, dataset_id)))

    @checked()
    def list_dataset_versions(
        self,
        *,
        dataset_id: object = None,
        dataset_name: str | None = None,
        search: str | None = None,
        limit: int | None = None,
    ) -> Iterator[DatasetVersion]:
        """Yields the newest first. `search` keeps those with a tag that contains it."""
        with self._connections.store() as db:
            versions = versions_of(db, datasets.find(db, one_of(dataset_name, dataset_id)))
        found = [version for version in versions if not search or any(search in tag for tag in version.tags)]
        return iter(found[: count_of(limit, "limit")])

    @checked()
    def read_dataset_version(
        self,
        *,
        dataset_id: object = None,
        dataset_name: str | None = None,
        as_of: datetime | str | None = None,
        tag: str | None = None,
    ) -> DatasetVersion:
        if (as_of is None) == (tag is None):
            raise Refused("Give exactly one of as_of and tag.")
        with self._connections.store() as db:
            return version_at(db, datasets.find(db, one_of(dataset_name, dataset_id)), tag or as_of)

    @checked()
    def update_dataset_tag(
        self, *, dataset_id: object = None, dataset_name: str | None = None, as_of: datetime | str, tag: str
    ) -> None:
        """Gives the tag to the version that was current at that time, and takes it from any other."""
        if not (isinstance(tag, str) and 0 < len(tag) <= 200 and tag.isprintable() and tag != LATEST):
            raise Refused(f"A tag is one line of 1 to 200 characters, other than {LATEST!r}.")
        with self._connections.store() as db:
            dataset = datasets.find(db, one_of(dataset_name, dataset_id))
            datasets.set_tag(db, dataset, tag, version_at(db, dataset, as_of).as_of)
