"""How each metric's scores are spread, counted in SQL."""

from dataclasses import dataclass

from sqlalchemy import Connection, case, func, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import scores

_BINS = 10


@dataclass
class Bin:
    low: float
    high: float  # the same as `low` on a scale of whole numbers
    count: int = 0
    failed: int = 0


def distributions_of(db: Database, experiment: Experiment) -> dict[str, list[Bin]]:
    """For each metric that has numbers: a bin to a point on a short scale of whole numbers, else ten equal ones."""
    value = scores.c.value
    fractions = func.count().filter(value != func.round(value))
    query = select(scores.c.key, func.min(value), func.max(value), fractions).group_by(scores.c.key)
    found = {}
    with db.reading() as connection:
        for key, least, most, fractional in connection.execute(
            query.where(scores.c.experiment == experiment.pk, value.is_not(None))
        ).all():
            info = experiment.plan.metrics.get(key)
            ends = [least, most, *((info.low, info.high) if info else ())]
            if least >= 0 and most <= 1 and not (info and info.high):
                ends += [0, 1]
            low, high = (pick(end for end in ends if end is not None) for pick in (min, max))
            found[key] = _counted(connection, experiment, key, _bins(low, high, whole=not fractional))
    return found


def _bins(low: float, high: float, whole: bool) -> list[Bin]:
    if low == high or (whole and high - low <= _BINS):
        return [Bin(low + step, low + step) for step in range(int(high - low) + 1)]
    # Rounded, so that 0.3 is not just short of its own bin's edge.
    edges = [float(f"{low + (high / _BINS - low / _BINS) * step:.12g}") for step in range(_BINS + 1)]
    return [Bin(edges[step], edges[step + 1]) for step in range(_BINS)]


def _counted(connection: Connection, experiment: Experiment, key: str, bins: list[Bin]) -> list[Bin]:
    place = case(*((scores.c.value >= bin.low, n) for n, bin in reversed(list(enumerate(bins)))), else_=0).label(
        "place"
    )
    own = (scores.c.experiment == experiment.pk, scores.c.key == key, scores.c.value.is_not(None))
    query = select(place, func.count(), func.count().filter(scores.c.outcome == "failed")).where(*own).group_by("place")
    for n, count, failed in connection.execute(query):
        bins[n].count, bins[n].failed = count, failed
    return bins
