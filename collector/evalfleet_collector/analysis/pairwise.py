"""A pairwise experiment's win rates, in the shape that `--json` prints."""

from typing import Literal

from pydantic import BaseModel

from evalfleet_collector.stats import Interval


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
