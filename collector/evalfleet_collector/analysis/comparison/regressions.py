"""The examples that got most worse, with both answers."""

import numpy as np

from evalfleet_collector.analysis.comparison.models import Regression
from evalfleet_collector.analysis.comparison.pairing import PairedMetric, Side
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.rows import ItemRow, rows_of
from evalfleet_shared.json_values import as_text, shorten

MAX_TEXT_LENGTH = 1000


def worst_regressions(db: Database, paired: PairedMetric, count: int) -> list[Regression]:
    gains, key = paired.gains(), paired.candidate.values.info.key
    worse = np.flatnonzero(gains < 0)
    found = []
    for place in worse[np.argsort(gains[worse], kind="stable")[:count]].tolist():
        before = _telling_item(db, paired.base, place, paired.sign)
        after = _telling_item(db, paired.candidate, place, -paired.sign)
        reason = after.metrics[key].reason if key in after.metrics else None
        found.append(
            Regression(
                example_id=after.example.id,
                query=shorten(after.example.query_text or as_text(after.example.inputs), MAX_TEXT_LENGTH),
                base=float(paired.base.means[place]),
                candidate=float(paired.candidate.means[place]),
                base_item=before.item,
                candidate_item=after.item,
                base_response=_response(before),
                candidate_response=_response(after),
                reason=reason and shorten(reason, MAX_TEXT_LENGTH),
            )
        )
    return found


def _telling_item(db: Database, side: Side, place: int, sign: int) -> ItemRow:
    """The example's repetition with the highest value times `sign`."""
    position = int(side.positions[place])
    repetition = int(np.nanargmax(sign * side.values.values[position]))
    return rows_of(db, side.experiment, [position * side.experiment.repetitions + repetition])[0]


def _response(row: ItemRow) -> str:
    if row.answer is None or row.answer.empty:
        return ""
    return shorten(row.answer.response or row.answer.refusal or as_text(row.answer.outputs or None), MAX_TEXT_LENGTH)
