"""Carries people's labels. An archive names each by its item, and the store by its answer."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import groupby, islice
from typing import Any, Self

from evalfleet_collector.analysis.archives.format import LabelRecord
from evalfleet_collector.analysis.labels.drawing import just_after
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
            stored = labels.of_subjects(db, metric, [label.subject for label in given])
            given = [_merged(label, stored.get(label.subject)) for label in given]
            labels.save(db, given)
            for label in given:
                old = stored.get(label.subject)
                if old is None or (old.choice != label.choice and (old.chosen_at or 0) < (label.chosen_at or 0)):
                    changes += LabelChanges(replaced=1) if is_labelled(old) else LabelChanges(int(is_labelled(label)))
    return changes


def _merged(new: Label, old: Label | None) -> Label:
    """Returns the archive's label with the time that decides whether it replaces the store's."""
    if new.choice == "skip" and is_labelled(old):
        return replace(new, choice=None, chosen_at=None)
    if old and old.choice == "skip" and is_labelled(new):
        return replace(new, chosen_at=max(new.chosen_at or 0, just_after(old)))
    return new
