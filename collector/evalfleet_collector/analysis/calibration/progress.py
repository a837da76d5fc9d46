"""How far the labelling of a metric has come, and what it shows so far."""

from dataclasses import dataclass

from pydantic import BaseModel

from evalfleet_collector.analysis.labels.questions import Question
from evalfleet_collector.analysis.labels.samples import Labels, labels_of
from evalfleet_collector.analysis.summary.values import FAILED, PASSED, metrics_of, values_of
from evalfleet_collector.store.database import Database


class LabelReport(BaseModel):
    """What `label --json` prints, beside the corrected pass rate."""

    id: str
    metric: str
    labels: int
    random: int  # those of the labels that are the random sample
    skipped: int  # items of that sample that have no label
    waiting: int  # items that are drawn, and come after the last label
    agreed: int  # of the labelled items, those that the judge passed or failed as people did
    false_passes: int  # those that it passed, and people failed
    false_fails: int


@dataclass(frozen=True)
class Progress:
    report: LabelReport
    labels: Labels


def progress_of(db: Database, question: Question) -> Progress:
    experiment, key = question.experiment, question.key
    labels = labels_of(db, experiment, key)
    outcomes = values_of(db, experiment, metrics_of(db, experiment)[key]).outcomes.ravel()
    pairs = [(passed, int(outcomes[item])) for item, passed in labels.all.items()]
    report = LabelReport(
        id=experiment.id,
        metric=key,
        labels=len(pairs),
        random=len(labels.random),
        skipped=len(labels.skipped),
        waiting=labels.waiting,
        agreed=pairs.count((True, PASSED)) + pairs.count((False, FAILED)),
        false_passes=pairs.count((False, PASSED)),
        false_fails=pairs.count((True, FAILED)),
    )
    return Progress(report, labels)
