"""Lays out a leaderboard's chart. Positions are percentages, so that it fits any width."""

import math
from dataclasses import dataclass
from itertools import pairwise, product
from string import ascii_uppercase

from evalfleet_collector.analysis.leaderboard import Leaderboard, LeaderboardEntry

_LETTERS = ["".join(letters) for length in (1, 2, 3) for letters in product(ascii_uppercase, repeat=length)]
_LOGARITHMIC_RATIO = 20
_MARGIN = 0.06
_NEAR_X, _NEAR_Y = 4, 4  # labels that are closer than this would overlap


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    logarithmic: bool = False

    @classmethod
    def around(cls, values: list[float], logarithmic: bool = False) -> "Axis":
        low, high = (math.log10(end) if logarithmic else end for end in (min(values), max(values)))
        margin = _MARGIN * (high - low or abs(high) or 1)
        return cls(low - margin, high + margin, logarithmic)

    def at(self, value: float) -> float:
        return round(100 * ((math.log10(value) if self.logarithmic else value) - self.low) / (self.high - self.low), 2)

    def ticks(self) -> list[float]:
        """Returns a few round values."""
        if self.logarithmic:
            powers = range(math.floor(self.low), math.ceil(self.high))
            rounds = [factor * 10.0**power for power in powers for factor in ((1, 3) if len(powers) < 4 else (1,))]
            return [value for value in rounds if 0 <= self.at(value) <= 100]
        least = (self.high - self.low) / 5
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= least)
        return [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


@dataclass
class Point:
    entry: LeaderboardEntry
    letter: str
    x: float
    y: float
    label: str = ""  # its letter, with those of the points that it hides


@dataclass(frozen=True)
class Scatter:
    scores: Axis
    costs: Axis | None  # of a thousand answers; None if cost cannot tell the entries apart
    points: list[Point]
    front: list[tuple[Point, Point]]
    note: str


def scatter_of(board: Leaderboard) -> Scatter | None:
    if not ((ranked := board.ranked) and board.scored_alike):
        return None
    scores = Axis.around([end for entry in ranked for end in (entry.score or 0, *(entry.ci95 or ()))])
    known = [(entry, 1000 * entry.cost_per_answer) for entry in ranked if entry.cost_per_answer is not None]
    amounts = [amount for _, amount in known]
    if len(set(amounts)) < 2:
        note = "Every entry's answers cost the same, so cost is not drawn."
        if len(known) < len(ranked):
            note = "The cost of the answers is not known, so it is not drawn."
        return Scatter(scores, None, [], [], note if len(ranked) > 1 else "")
    costs = Axis.around(amounts, logarithmic=0 < _LOGARITHMIC_RATIO * min(amounts) < max(amounts))
    points = [
        Point(entry, letter, costs.at(amount), round(100 - scores.at(entry.score or 0), 2))
        for (entry, amount), letter in zip(known, _LETTERS, strict=False)
    ]
    for point in points:
        near = (each for each in points if abs(each.x - point.x) < _NEAR_X and abs(each.y - point.y) < _NEAR_Y)
        labelled = next((each for each in near if each.label), point)
        labelled.label = f"{labelled.label} {point.letter}".strip()
    front = sorted((point for point in points if point.entry.pareto), key=lambda point: point.x)
    unknown = len(ranked) - len(known)
    note = f"Not drawn, since their cost is unknown: {unknown:,} of the ranked entries." if unknown else ""
    return Scatter(scores, costs, points, list(pairwise(front)), note)
