"""Corrects a judge's pass rate with people's labels on a random sample of the items, by prediction-powered inference.

For a judge that passes or fails, the PPI++ estimate weighs the labels' pass rate under each of its verdicts by how
often it gave that verdict. The textbook interval is too narrow where few labels disagree with the judge, so each part
of the error gets Wilson's interval, and the parts are added in quadrature.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from evalfleet_collector.stats import Interval
from evalfleet_collector.stats.intervals import Floats, Integers, wilson
from evalfleet_collector.stats.units import Units

Mask = NDArray[np.bool_]

_CONTINUITY = 0.5  # of a label. Without it, one or two labels of a rare kind count for too much.


@dataclass(frozen=True)
class Stratum:
    """The items that got one verdict from the judge, and what people said of those that were drawn."""

    items: int
    passed: float
    failed: float
    skipped: float = 0

    @property
    def drawn(self) -> float:
        return self.passed + self.failed + self.skipped

    def rate(self, unlabelled: float) -> float:
        """Returns the share that people pass, or `unlabelled` if they have labelled none."""
        return self.passed / (self.passed + self.failed) if self.passed + self.failed else unlabelled


@dataclass(frozen=True, eq=False)
class Dependence:
    """How alike the items of one unit are."""

    sizes: Floats  # each number of items that a unit has
    units: Integers  # of each size
    correlation: float  # as far as it has been seen
    rarer: float  # the share of the labels that are of the rarer kind
    witnesses: float  # units with two labels or more

    @property
    def design_effect(self) -> float:
        """Few labels share a unit, so its items are taken to be alike until the rarer label has been seen enough."""
        doubt = math.exp(-self.rarer * self.witnesses / 2)
        items = self.sizes * self.units
        return 1 + (self.correlation + doubt * (1 - self.correlation)) * float(self.sizes @ items / items.sum() - 1)

    def with_labelled(self, share: float) -> "Dependence":
        """Returns what is expected once this share of all items has labels."""
        under_two = (1 - share) ** (self.sizes - 1) * (1 + (self.sizes - 1) * share)
        return replace(self, witnesses=max(self.witnesses, float(self.units @ (1 - under_two))))


@dataclass(frozen=True)
class Tally:
    """All that the corrected pass rate depends on."""

    judge_passed: Stratum
    others: Stratum  # that the judge failed, or could not score
    items: int  # with those that could not be drawn, which do not pass
    dependence: Dependence | None = None  # None where each item is a unit of its own

    @property
    def labels(self) -> int:
        return round(sum(stratum.passed + stratum.failed for stratum in self._strata))

    @property
    def drawn(self) -> int:
        return round(sum(stratum.drawn for stratum in self._strata))

    @property
    def skipped(self) -> int:
        return self.drawn - self.labels

    @property
    def drawable(self) -> int:
        return sum(stratum.items for stratum in self._strata)

    @property
    def undrawn(self) -> int:
        return self.drawable - self.drawn

    @property
    def pass_rate(self) -> float:
        """Where a stratum has no label, the judge's verdict stands."""
        passed, others = self._strata
        return (passed.items * passed.rate(1) + others.items * others.rate(0)) / self.items

    def interval(self, errored: int = 0) -> Interval:
        """Skipped items fail at the lower end and pass at the upper.

        So do `errored` of the items that could not be drawn.
        """
        passed, others = self._strata
        low = self._lower_end([(passed, passed.passed, 1), (others, others.passed, 0)], 0)
        unanswered = self.items - self.drawable
        high = 1 - self._lower_end([(passed, passed.failed, 0), (others, others.failed, 1)], unanswered - errored)
        return min(low, self.pass_rate), max(high, self.pass_rate)  # against rounding

    @property
    def is_nearly_narrowest(self) -> bool:
        """Whether labelling every item would take under a tenth off the interval's width."""
        (low, high), (last_low, last_high) = self.interval(), self._with_more(self.undrawn).interval()
        return last_high - last_low > 0.9 * (high - low)

    def more_labels_until(self, is_enough: Callable[["Tally"], bool]) -> int | None:
        """Returns how many more it takes if they are like those so far, or None if the items run out first.

        The skipped items are labelled first, all of them.
        """
        more = bisect_left(range(self.undrawn + 1), True, key=lambda more: is_enough(self._with_more(more)))
        return self.skipped + more if more <= self.undrawn else None

    @property
    def _strata(self) -> tuple[Stratum, Stratum]:
        return self.judge_passed, self.others

    def _with_more(self, more: int) -> "Tally":
        """Returns what is expected once the skipped items have labels, and so many new ones."""
        share = more / self.undrawn if more else 0

        def grown(stratum: Stratum, by_judge: float) -> Stratum:
            labels, rate = stratum.drawn + share * (stratum.items - stratum.drawn), stratum.rate(by_judge)
            return Stratum(stratum.items, labels * rate, labels * (1 - rate))

        dependence = self.dependence and self.dependence.with_labelled((self.drawn + more) / self.items)
        return Tally(grown(self.judge_passed, 1), grown(self.others, 0), self.items, dependence)

    def _lower_end(self, strata: list[tuple[Stratum, float, int]], certain: int) -> float:
        """Each stratum comes with its labels of the kind that is counted, and its share of them by the judge.

        The labels stand for the dataset, which stands for other examples like it. Each step has its own error.
        """
        count, squares = float(certain), 0.0
        for stratum, counted, by_judge in strata:
            if stratum.items:
                share = counted / stratum.drawn if stratum.drawn else by_judge
                count += stratum.items * share
                unseen = max(0, 1 - stratum.drawn / stratum.items)
                squares += unseen * (stratum.items / self.items * _reach(share, stratum.drawn, _CONTINUITY)) ** 2
        share = min(1, count / self.items)
        effective_items = self.items / (self.dependence.design_effect if self.dependence else 1)
        return max(0.0, share - math.sqrt(squares + _reach(share, effective_items) ** 2))


def _reach(share: float, n: float, continuity: float = 0) -> float:
    """Returns how far below an observed share the true one may lie."""
    return share - wilson(max(0, share * n - continuity), n)[0] if n else share


def tally_of(judge_passed: Mask, drawable: Mask, passed: Mask, failed: Mask, skipped: Mask, units: Units) -> Tally:
    """Each mask is examples by repetitions. The last three say what people made of the items that were drawn."""

    def stratum(members: Mask) -> Stratum:
        return Stratum(*(int((members & each).sum()) for each in (drawable, passed, failed, skipped)))

    def totals(mask: Mask) -> Floats:
        return units.totals(mask.sum(axis=1, dtype=float))

    dependence = None
    if units.count < drawable.size:
        sizes, passes, labels = units.sizes * drawable.shape[1], totals(passed), totals(passed | failed)
        dependence = Dependence(
            *np.unique(sizes, return_counts=True),
            correlation=max(_correlation(totals(judge_passed), sizes), _correlation(passes, labels)),
            rarer=float(min(passes.sum(), (labels - passes).sum()) / max(1, labels.sum())),
            witnesses=int((labels > 1).sum()),
        )
    return Tally(stratum(judge_passed), stratum(~judge_passed), drawable.size, dependence)


def _correlation(passes: Floats, sizes: Floats) -> float:
    """Estimates the correlation of two items of one unit, from each unit's passes and size. It is 0 if none shows."""
    if not 0 < passes.sum() < sizes.sum() or not (pairs := float(sizes @ (sizes - 1))):
        return 0
    rate = float(passes.sum() / sizes.sum())
    return max(0, 1 - float(passes @ (sizes - passes)) / (pairs * rate * (1 - rate)))
