"""What is known of one figure in two experiments, as arrays. Each has an entry for every example of either."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from evalfleet_collector.analysis.summary.explanation import Measure
from evalfleet_collector.stats.effects import Mask
from evalfleet_collector.stats.intervals import Floats, Integers
from evalfleet_collector.stats.paired import differences
from evalfleet_collector.stats.units import Units

# fixed: the same check on both sides; altered: a check whose settings differ; variable: it may vary by itself
Scorer = Literal["fixed", "altered", "variable"]


@dataclass(frozen=True)
class Scores:
    present: Mask  # the experiment has the example
    scored: Floats  # the share of its items that have a score
    means: Floats  # over those, or 0

    def figure_terms(self, measure: Measure) -> tuple[Floats, Floats]:
        """Returns the values and the weights whose mean is the figure. An item with no score does not pass."""
        if measure == "mean":
            return self.means, self.scored
        return self.means * self.scored, self.present.astype(float)

    def figure(self, measure: Measure) -> float | None:
        values, weights = self.figure_terms(measure)
        return float(values @ weights / weights.sum()) if weights.any() else None

    def take(self, chosen: Integers) -> "Scores":
        return Scores(self.present[chosen], self.scored[chosen], self.means[chosen])


@dataclass(frozen=True)
class Observations:
    measure: Measure
    span: float  # the length of the scale
    units: Units
    scorer: Scorer
    base: Scores
    candidate: Scores
    regraded: Floats  # the baseline's means under the candidate's threshold
    edited: Mask
    broken: Mask  # the target failed on either side, and a user's function scored that failure
    identical: Mask  # the evaluator was given the same answers on both sides
    judged: Mask  # it was asked on both sides, which it is not for a blank answer
    fresh: Floats  # the share of the candidate's verdicts that were not reused
    rejudged: Floats  # the mean of the baseline's answers when judged again, or NaN

    @cached_property
    def shared(self) -> Mask:
        return self.base.present & self.candidate.present

    @cached_property
    def paired(self) -> Mask:
        return (self.base.scored > 0) & (self.candidate.scored > 0)

    @cached_property
    def kept(self) -> Mask:
        """The examples on which only the target or the judge can have moved the score."""
        return self.paired & ~self.edited & ~self.broken

    def example_changes(self) -> Floats:
        """Returns each example's change in the figure, or NaN where it does not count on both sides."""
        before, after = (side.figure_terms(self.measure)[0] for side in (self.base, self.candidate))
        return np.where(self.paired if self.measure == "mean" else self.shared, differences(before, after), np.nan)

    def take(self, chosen: Integers) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        parts = {
            name: each.take(chosen) for name, each in values.items() if isinstance(each, Units | Scores | np.ndarray)
        }
        return replace(self, **parts)  # type: ignore[arg-type]
