"""One metric's worst regressions with both answers, for `compare --json` and for a gate's offenders."""

import numpy as np

from evalfleet_collector.analysis.comparison.models import Regression
from evalfleet_collector.analysis.comparison.pairing import PairedMetric
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.rows import ItemRow, rows_of
from evalfleet_shared.json_values import as_text, shorten

MAX_TEXT_LENGTH = 1000


def worst_regressions(db: Database, paired: PairedMetric, count: int) -> list[Regression]:
    gains, key = paired.gains(), paired.candidate.values.info.key
    worse = np.flatnonzero(gains < 0)
    worst = worse[np.argsort(gains[worse], kind="stable")[:count]]
    base_items, candidate_items = paired.telling_items(worst)
    base_rows = rows_of(db, paired.base.experiment, base_items.tolist())
    candidate_rows = rows_of(db, paired.candidate.experiment, candidate_items.tolist())
    return [
        Regression(
            example_id=after.example.id,
            query=shorten(query_of(after), MAX_TEXT_LENGTH),
            base=float(paired.base.means[index]),
            candidate=float(paired.candidate.means[index]),
            base_item=before.item,
            candidate_item=after.item,
            base_response=shorten(response_of(before), MAX_TEXT_LENGTH),
            candidate_response=shorten(response_of(after), MAX_TEXT_LENGTH),
            reason=_reason(after, key),
        )
        for index, before, after in zip(worst, base_rows, candidate_rows, strict=True)
    ]


def query_of(row: ItemRow) -> str:
    return row.example.query_text or as_text(row.example.inputs)


def response_of(row: ItemRow) -> str:
    if row.answer is None or row.answer.empty:
        return ""
    return row.answer.response or row.answer.refusal or as_text(row.answer.outputs or None)


def _reason(row: ItemRow, key: str) -> str | None:
    reason = row.metrics[key].reason if key in row.metrics else None
    return reason and shorten(reason, MAX_TEXT_LENGTH)
