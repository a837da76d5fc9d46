"""Reduces a pairwise experiment's judgements to win rates."""

from typing import Literal

from pydantic import BaseModel
from sqlalchemy import Connection, func, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import scores
from evalfleet_shared.records.pairwise import LOSS, TIE, WIN, orders_key, preference_keys
from evalfleet_shared.spec.plan import PairedAnswers


class Preference(BaseModel):
    """One judge's view of a candidate against the base. A pair is the two answers to one item."""

    candidate: str
    wins: int = 0
    losses: int = 0
    ties: int = 0  # with those on which the two orders disagree
    errored: int = 0
    win_rate: float | None = None  # a tie counts as half; errored pairs are left out
    ci95: tuple[float, float] | None = None
    preferred: Literal["base", "candidate"] | None = None  # only if no outcome of the unjudged pairs could turn it
    consistency: float | None = None  # the share of the pairs shown to the judge on which both orders agree
    favoured_first: int = 0  # pairs on which the orders disagree, by the position that the judge leaned to
    favoured_second: int = 0
    unasked: int = 0  # settled without the judge: the answers are the same, or one is blank

    @property
    def judged(self) -> int:
        return self.wins + self.losses + self.ties


class PairwiseSummary(BaseModel):
    id: str  # of the experiment that holds the judgements
    base: str
    pairs: int
    left_out: int  # examples that some experiment lacks, or has not answered
    preferences: dict[str, Preference]  # by metric key


def pairwise_of(db: Database, experiment: Experiment) -> PairwiseSummary | None:
    """None for an ordinary experiment."""
    if not isinstance(paired := experiment.plan.answers, PairedAnswers):
        return None
    with db.reading() as connection:
        preferences = {
            key: _preference(connection, experiment, key, candidate)
            for step in experiment.plan.steps
            for key, candidate in preference_keys(step.key, paired.candidates).items()
        }
    return PairwiseSummary(
        id=experiment.id, base=paired.base, pairs=experiment.total, left_out=paired.left_out, preferences=preferences
    )


def _preference(connection: Connection, experiment: Experiment, key: str, candidate: str) -> Preference:
    own = scores.c.experiment == experiment.pk
    by_value = select(scores.c.value, func.count()).where(own, scores.c.key == key).group_by(scores.c.value)
    by_label = select(scores.c.label, func.count()).where(own, scores.c.key == orders_key(key)).group_by(scores.c.label)
    values, orders = (dict(connection.execute(query).all()) for query in (by_value, by_label))
    found = Preference(
        candidate=candidate,
        wins=values.get(WIN, 0),
        losses=values.get(LOSS, 0),
        ties=values.get(TIE, 0),
        errored=values.get(None, 0),
        favoured_first=orders.get("first", 0),
        favoured_second=orders.get("second", 0),
        unasked=orders.get("unasked", 0),
    )
    if asked := found.judged - found.unasked:
        found.consistency = orders.get("agree", 0) / asked
    if found.judged:
        found.win_rate = (found.wins + TIE * found.ties) / found.judged
        _add_interval(found, connection, experiment, key)
    return found


def _add_interval(found: Preference, connection: Connection, experiment: Experiment, key: str) -> None:
    """The example is the unit. A side is preferred only if it still is with every unjudged pair against it."""
    import numpy as np

    from evalfleet_collector.stats.intervals import mean_interval

    repetitions = experiment.repetitions
    points, unjudged = np.zeros(experiment.total // repetitions), np.full(experiment.total // repetitions, repetitions)
    judged = select(*scores.c["item", "value"]).where(
        scores.c.experiment == experiment.pk, scores.c.key == key, scores.c.value.is_not(None)
    )
    for item, value in connection.execute(judged.execution_options(yield_per=5000)):
        points[item // repetitions] += value
        unjudged[item // repetitions] -= 1
    seen = unjudged < repetitions
    found.ci95 = mean_interval(points[seen] / (repetitions - unjudged[seen]), LOSS, WIN)
    at_worst, at_best = (mean_interval((points + end * unjudged) / repetitions, LOSS, WIN) for end in (LOSS, WIN))
    if at_worst and at_worst[0] > TIE:
        found.preferred = "candidate"
    elif at_best and at_best[1] < TIE:
        found.preferred = "base"
