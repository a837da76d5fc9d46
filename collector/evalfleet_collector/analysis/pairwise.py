"""Reduces a pairwise experiment's judgements to win rates."""

from typing import Literal

from pydantic import BaseModel

from evalfleet_collector.stats import Interval
from evalfleet_collector.store import scans, scores
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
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
    ci95: Interval | None = None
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
    preferences = {
        key: _preference(db, experiment, key, candidate)
        for step in experiment.plan.steps
        for key, candidate in preference_keys(step.key, paired.candidates).items()
    }
    return PairwiseSummary(
        id=experiment.id, base=paired.base, pairs=experiment.total, left_out=paired.left_out, preferences=preferences
    )


def _preference(db: Database, experiment: Experiment, key: str, candidate: str) -> Preference:
    values, orders = scores.count_values(db, experiment, key), scores.count_labels(db, experiment, orders_key(key))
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
        _add_interval(found, db, experiment, key)
    return found


def _add_interval(found: Preference, db: Database, experiment: Experiment, key: str) -> None:
    """The example is the unit. A side is preferred only if it still is with every unjudged pair against it."""
    import numpy as np

    from evalfleet_collector.stats.intervals import mean_interval

    repetitions = experiment.repetitions
    points, unjudged = np.zeros(experiment.total // repetitions), np.full(experiment.total // repetitions, repetitions)
    for item, value in scans.numbers(db, experiment, key):
        points[item // repetitions] += value
        unjudged[item // repetitions] -= 1
    seen = unjudged < repetitions
    found.ci95 = mean_interval(points[seen] / (repetitions - unjudged[seen]), LOSS, WIN)
    at_worst, at_best = (mean_interval((points + end * unjudged) / repetitions, LOSS, WIN) for end in (LOSS, WIN))
    if at_worst and at_worst[0] > TIE:
        found.preferred = "candidate"
    elif at_best and at_best[1] < TIE:
        found.preferred = "base"
