"""Ranks several systems that were scored on the same examples, and tests each against the best."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from evalfleet_collector.stats.intervals import ALPHA
from evalfleet_collector.stats.paired import Estimate


@dataclass(frozen=True)
class Place:
    rank: int  # equal scores share one, and the next rank is skipped
    tied_with_best: bool
    p_value: float | None = None  # corrected; None for the best


def exceeds(one: float, other: float) -> bool:
    """Ignores the rounding that comes from summing in another order."""
    return one > other and not math.isclose(one, other, rel_tol=1e-12)


def places_of(scores: Sequence[float], sign: int, difference: Callable[[int, int], Estimate]) -> list[Place]:
    """`sign` turns a score into a merit. `difference` is given the indexes of a base and of a candidate.

    The best is picked from the data, so any two systems could have been the pair that is tested. The correction is
    therefore Bonferroni's over all pairs: one for the comparisons with the best alone is too weak. It also
    covers testing against each of several that share the best score, without which their order would decide.
    """
    merits, pairs = [sign * score for score in scores], math.comb(len(scores), 2)
    ranks = [1 + sum(exceeds(other, merit) for other in merits) for merit in merits]
    leaders, places = [index for index, rank in enumerate(ranks) if rank == 1], []
    for index, rank in enumerate(ranks):
        if rank == 1:
            places.append(Place(rank, True))
            continue
        estimate = min((difference(best, index) for best in leaders), key=lambda each: each.p_value)
        p_value = min(1.0, estimate.p_value * pairs)
        is_worse = sign * estimate.delta < 0 and p_value < ALPHA
        places.append(Place(rank, not is_worse, p_value))
    return places


def pareto_front(ranks: Sequence[int], costs: Sequence[float | None]) -> list[bool | None]:
    """Returns whether no other system is as good in rank and cost, and better in one. None where that is not known."""
    known = [(rank, cost) for rank, cost in zip(ranks, costs, strict=True) if cost is not None]

    def is_beaten(rank: int, cost: float) -> bool:
        return any(
            (other_rank < rank and not exceeds(other_cost, cost)) or (other_rank == rank and exceeds(cost, other_cost))
            for other_rank, other_cost in known
        )

    return [
        None if cost is None or len(known) < 2 else not is_beaten(rank, cost)
        for rank, cost in zip(ranks, costs, strict=True)
    ]
