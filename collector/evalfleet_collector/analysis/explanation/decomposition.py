"""Splits the change in a figure into parts that add up to it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evalfleet_collector.analysis.explanation.observations import Observations, Scores
from evalfleet_collector.analysis.summary.explanation import Part
from evalfleet_collector.stats.effects import Effect, Mask, sample_mean, widening
from evalfleet_collector.stats.intervals import Floats
from evalfleet_collector.stats.paired import Estimate, differences, paired_mean

DRIFT_ALPHA = 0.01
_ENOUGH_REJUDGED = 20  # a smaller sample gives way to identical answers, where they can stand in
_NEGLIGIBLE_SHARE = 0.1


@dataclass(frozen=True)
class Decomposition:
    total: Effect
    parts: dict[Part, Effect]
    added: float
    removed: float
    data_alone: Effect  # that part, without the change that edited examples have in common with the others
    drift: Estimate | None = None  # the judge's, on all the answers that it scored twice
    rejudged: int = 0  # of those
    identical: int = 0
    is_confounded: bool = False  # no example counts on both sides, so no part can be told from another


def decompose(seen: Observations) -> Decomposition:
    """Both sides must have the figure."""
    if (seen.paired if seen.measure == "mean" else seen.shared).any():
        return _Splitter(seen).split()
    return _without_overlap(seen)


def _without_overlap(seen: Observations) -> Decomposition:
    (before, old), (after, new) = (side.figure_terms(seen.measure) for side in (seen.base, seen.candidate))
    pooled = float(before @ old + after @ new) / float(old.sum() + new.sum())
    total = Effect((after - pooled) * new / new.sum() - (before - pooled) * old / old.sum())
    if seen.shared.any():
        return Decomposition(total, {"errors": total}, 0, 0, total, is_confounded=True)
    return Decomposition(total, {"data": total}, total.value, 0, total, is_confounded=True)


class _Splitter:
    """Goes from the baseline's figure to that of its shared examples, across to the candidate's, and out again."""

    def __init__(self, seen: Observations) -> None:
        self._seen, self._nothing = seen, Effect(np.zeros(len(seen.edited)))
        paired = seen.paired
        # How much a change in an example's mean moves the figure of the shared examples.
        self._weights: Floats = (
            paired / paired.sum() if seen.measure == "mean" else paired * seen.candidate.scored / seen.shared.sum()
        )
        self._changes = np.where(paired, differences(seen.regraded, seen.candidate.means), 0)
        self._kept = seen.kept
        can_drift = seen.scorer != "fixed"
        self._changed = self._kept & ~seen.identical & seen.judged & can_drift
        self._identical = self._kept & seen.identical & seen.judged & (seen.fresh == 1) & can_drift
        self._rejudged = self._kept & ~np.isnan(seen.rejudged) & seen.judged & can_drift
        self._rejudged_changes = np.where(self._rejudged, differences(seen.regraded, seen.rejudged), 0)

    def split(self) -> Decomposition:
        seen = self._seen
        added, removed = self._widening(seen.candidate), self._widening(seen.base) * -1
        errors, (edited, edited_alone) = self._errors() + self._on(seen.broken), self._edited()
        judge = Effect(self._nothing.terms, float(self._weights @ (seen.regraded - seen.base.means)))
        on_identical = self._kept & seen.identical & (seen.scorer != "fixed")
        judge += self._on(on_identical, is_exact=seen.scorer == "altered")
        target, unsplit = self._on(self._kept & ~on_identical & ~self._changed), self._on(self._changed)
        total = added + removed + edited + errors + judge + target + unsplit

        if drift := self._drift_on_changed():
            moved = drift * float((self._weights * seen.fresh)[self._changed].sum())
            judge, target, unsplit = judge + moved, target + unsplit - moved, self._nothing
        on_added, on_edited = self._drift_on_data()
        data = added + removed - on_added - on_edited
        parts: dict[Part, Effect] = {
            "data": data + edited,
            "errors": errors,
            "judge": judge + on_added + on_edited,
            "target": target,
            "target_or_judge": unsplit,
        }
        return Decomposition(
            total,
            parts,
            added=added.value - on_added.value,
            removed=removed.value,
            data_alone=data + on_edited + edited_alone,
            drift=self._drift,
            rejudged=int(self._rejudged.sum()),
            identical=int((self._identical & ~self._rejudged).sum()),
        )

    def _on(self, examples: Mask, is_exact: bool = False) -> Effect:
        terms = self._weights * self._changes * examples
        return Effect(self._nothing.terms, float(terms.sum())) if is_exact else Effect(terms)

    def _widening(self, side: Scores) -> Effect:
        """Returns what the examples that only this side has do to its figure."""
        values, weights = side.figure_terms(self._seen.measure)
        return widening(values, weights * self._seen.shared, weights, self._seen.units)

    def _errors(self) -> Effect:
        """An item with no score lowers a pass rate. It moves a mean only by being left out of it."""
        seen, base, candidate = self._seen, self._seen.base, self._seen.candidate
        if seen.measure == "mean":
            before, after = (
                widening(side.means, seen.paired.astype(float), side.scored * seen.shared, seen.units)
                for side in (base, candidate)
            )
            return after - before
        # An example is taken to pass as often as it did on the side that scored it.
        rates = np.where(base.scored > 0, base.means, candidate.means)
        return Effect(rates * (candidate.scored - base.scored) * seen.shared / seen.shared.sum())

    def _edited(self) -> tuple[Effect, Effect]:
        """Returns the change on edited examples, and that change less what the unedited ones suggest for them."""
        seen = self._seen
        edited = seen.paired & seen.edited & ~seen.broken
        certain = edited & seen.identical & (seen.scorer == "fixed")
        of_certain, of_others = self._on(certain, is_exact=True), self._on(edited & ~certain)
        if not self._kept.any():
            return of_certain + of_others, of_certain
        expected = sample_mean(self._changes, self._kept, seen.span) * float(self._weights[edited & ~certain].sum())
        return of_certain + of_others, of_certain + of_others - expected

    def _drift_on_changed(self) -> Effect | None:
        """Returns the judge's mean drift on the answers that changed, for which identical ones may stand in."""
        sampled, span = self._changed & self._rejudged, self._seen.span
        count, population = int(sampled.sum()), int(self._changed.sum())
        if count < min(population, _ENOUGH_REJUDGED) and self._identical_can_stand_in():
            return sample_mean(self._changes, self._identical, span)
        return sample_mean(self._rejudged_changes, sampled, span, count / population) if count else None

    def _identical_can_stand_in(self) -> bool:
        """They are no random sample, so they must be the majority, and not lack the high scores or the low ones.

        A stricter judge does not show on answers that already failed.
        """
        changed, identical, before = self._changed, self._identical, self._seen.regraded
        is_high = before >= before[changed | identical].mean()
        return bool(identical.sum() >= changed.sum()) and all(
            2 * (identical & level).sum() >= (changed & level).sum()
            for level in (is_high, ~is_high)
            if (changed & level).sum() > _NEGLIGIBLE_SHARE * changed.sum()
        )

    @cached_property
    def _scored_twice(self) -> tuple[Floats, Mask]:
        return np.where(self._rejudged, self._rejudged_changes, self._changes), self._rejudged | self._identical

    @cached_property
    def _drift(self) -> Estimate | None:
        changes, known = self._scored_twice
        if not known.any():
            return None
        return paired_mean(np.zeros(known.sum()), changes[known], self._seen.span, self._seen.units.take(known))

    def _drift_on_data(self) -> tuple[Effect, Effect]:
        """Returns what an established drift does to the added examples, and to the edited ones.

        They are judged afresh even where the others' verdicts are reused, so it would pass for a change of data.
        """
        seen = self._seen
        if not self._drift or self._drift.p_value >= DRIFT_ALPHA:
            return self._nothing, self._nothing
        drift, exposed = sample_mean(*self._scored_twice, seen.span), seen.fresh * seen.candidate.scored
        weights = seen.candidate.figure_terms(seen.measure)[1]
        added = exposed.sum() / weights.sum() - exposed[seen.shared].sum() / weights[seen.shared].sum()
        return drift * float(added), drift * float((self._weights * seen.fresh)[seen.edited].sum())
