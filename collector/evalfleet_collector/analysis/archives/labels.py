"""Carries people's labels. An archive names each by its item, and the store by its answer."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import groupby, islice
from typing import Any, Self

from evalfleet_collector.analysis.archives.format import LabelRecord
from evalfleet_collector.analysis.labels.samples import is_labelled, labelled_metrics
from evalfleet_collector.analysis.labels.subjects import stored_labels, subjects_of
from evalfleet_collector.store import labels
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import CHUNK_ROWS, Experiment
from evalfleet_collector.store.labels import Label

_FIELDS = [name for name in LabelRecord.model_fields if name != "item"]


@dataclass
class LabelChanges:
    added: int = 0
    replaced: int = 0

    def __iadd__(self, other: Self) -> Self:
        self.added, self.replaced = self.added + other.added, self.replaced + other.replaced
        return self


def records_of(db: Database, experiment: Experiment) -> Iterator[dict[str, Any]]:
    """Items that were only drawn are among them, so that a sheet can come back to another store."""
    for metric in labelled_metrics(db, experiment):
        for item, label in stored_labels(db, experiment, metric).items():
            yield {"item": item} | {name: getattr(label, name) for name in _FIELDS}


def merge_labels(db: Database, experiment: Experiment, records: Iterator[dict[str, Any]]) -> LabelChanges:
    """Adds them to the store's. Of two choices on one answer the later stands, but a skip never displaces a label."""
    changes = LabelChanges()
    for metric, remaining in groupby(records, lambda record: record["metric"]):
        while page := list(islice(remaining, CHUNK_ROWS)):
            subjects = subjects_of(db, experiment, (record["item"] for record in page))
            given = [Label(**asdict(subjects[each["item"]]), **{name: each[name] for name in _FIELDS}) for each in page]
            digests = [label.subject for label in given]
            stored = labels.of_subjects(db, metric, digests)
            labels.save(db, given)
            for subject, label in labels.of_subjects(db, metric, digests).items():
                if not is_labelled(old := stored.get(subject)):
                    changes.added += is_labelled(label)
                elif old and old.choice != label.choice:
                    changes.replaced += 1
    return changes
