"""Notices a sample that has lost its failures, because the answers that people failed were mended or removed.

What is left passes more often than the rest of the dataset. A change that knew nothing of the labels is different:
for each answer that it takes out of a stretch of the random order, it is as likely to put a new one in.
"""

import math
from collections.abc import Sequence

from evalfleet_collector.analysis.labels.subjects import rank
from evalfleet_collector.store import labels
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.labels import Label

_DEVIATIONS = 1.5  # of a sign test. Three failures that nothing makes up for are enough.


def lost_failures(db: Database, experiment: Experiment, sample: Sequence[Label]) -> int:
    """Counts the failures that have left a sample which was drawn for other experiments. It is 0 if chance would do."""
    if not (origins := sorted({label.drawn_for for label in sample if label.drawn_for} - {experiment.key})):
        return 0
    end = _rank(sample[-1])
    earlier = [label for label in labels.drawn_for(db, sample[0].metric, origins) if _rank(label) <= end]
    return sum(_lost([label for label in earlier if label.drawn_for == origin], sample) for origin in origins)


def _lost(draw: list[Label], sample: Sequence[Label]) -> int:
    """`draw` is the labels that were drawn for one experiment."""
    kept = {label.subject for label in sample}
    if not (gone := [label for label in draw if label.subject not in kept]):
        return 0
    first, last = min(map(_rank, draw)), max(map(_rank, draw))
    arrived = sum(label.drawn_for != draw[0].drawn_for and first <= _rank(label) <= last for label in sample)
    failures = sum(label.choice == "fail" for label in gone)
    others = len(gone) - failures + arrived
    return failures if failures - others > _DEVIATIONS * math.sqrt(failures + others) else 0


def _rank(label: Label) -> bytes:
    return rank(label.example_id, label.repetition, label.answer_id)
