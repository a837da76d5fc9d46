"""Decides which of several experiments can fairly be ranked on a metric, and on which examples."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from evalfleet_collector.analysis.comparison.config_diff import scoring_differences
from evalfleet_collector.analysis.comparison.edits import edits_of
from evalfleet_collector.analysis.comparison.pairing import Pairing, Side
from evalfleet_collector.analysis.summary.clusters import clustering_of, shared_clustering
from evalfleet_collector.analysis.summary.values import ERRORED, Metric, MetricValues, Positions, metrics_of, values_of
from evalfleet_collector.formatting import counted, percent
from evalfleet_collector.stats.units import Units
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.spec.experiment import exceeds_max_errors


@dataclass(eq=False)
class Contender:
    experiment: Experiment
    metric: Metric
    values: MetricValues  # labels have become passes
    is_label: bool
    positions: Positions = field(init=False)  # of each of the reference's examples in this experiment, or -1

    @property
    def scored(self) -> NDArray[np.bool_]:
        """Whether it has a score for each of the reference's examples."""
        return (self.positions >= 0) & self.values.scored_examples()[self.positions]

    @property
    def measure(self) -> tuple[object, ...]:
        """What must be equal for two experiments' scores to be on one scale."""
        info = self.metric.info
        return self.is_label, info.higher_is_better, info.low, info.high, info.corpus and info.corpus.model_dump_json()


class Lineup:
    """The experiments that can be ranked, each over the examples that all of them scored.

    Otherwise one that errored on the hard examples, or has not reached them, would win.
    """

    def __init__(self, db: Database, experiments: Sequence[Experiment], key: str | None) -> None:
        self.left_out: dict[str, str] = {}  # by id, why an experiment is not ranked
        self.unlike: dict[str, str] = {}  # by id, how a ranked one was not scored as the others were
        self.warnings: list[str] = []
        self.sides: list[Side] = []  # in the order given
        self._db, self._key = db, key
        self.contenders = [each for experiment in experiments if (each := self._contender(experiment))]
        self._exclude(_unfinished)
        if self.contenders:
            self._align()
        if self.contenders:
            self._choose_examples()

    def _choose_examples(self) -> None:
        answerable = np.asarray(self._scored().any(axis=0))
        self._exclude(lambda each: None if each.scored.any() else "It scored none of the others' examples.")
        self._exclude(lambda each: _too_many_errors(each, answerable))
        self._keep_half_in_common()
        common = np.flatnonzero(self._scored().all(axis=0))
        units = self._choose_units(common)
        for each in self.contenders:
            positions = each.positions[common]
            means = each.values.example_means()[positions]
            self.sides.append(Side(each.experiment, each.values, positions, means, units))
        if len(self.contenders) > 1:
            self._compare_setups()
            self.warnings += self._gaps()

    def _choose_units(self, common: Positions) -> Units:
        """Takes the fewest clusters that any entry has, so that the order of the entries decides nothing."""
        own = [
            (each.experiment.id, clustering_of(self._db, each.experiment).take(each.positions[common]))
            for each in self.contenders
        ]
        units, note = shared_clustering(dict(sorted(own, key=lambda side: (side[1].units.count, side[0]))))
        self.warnings += [note] if note else []
        return units

    def _contender(self, experiment: Experiment) -> Contender | None:
        metric = metrics_of(self._db, experiment).get(self._key or "")
        values = metric and values_of(self._db, experiment, metric)
        if experiment.kind == "pairwise":
            reason = "It holds pairwise judgements, not answers."
        elif not experiment.done and experiment.status != "completed":
            reason = _unfinished_message(experiment)
        elif not (metric and values and (values.outcomes > ERRORED).any()):
            reason = f"It has no score for {self._key}." if self._key else "It has no metric."
            if experiment.errored:
                reason += f" {experiment.errored:,}/{experiment.total:,} items errored."
        elif values.kind == "label" and not values.as_passes().measured.any():
            reason = "Its labels neither pass nor fail."
        elif values.kind != "label" and not values.measured.any():
            reason = f"It has no number for {self._key}."
        else:
            is_label = values.kind == "label"
            return Contender(experiment, metric, values.as_passes() if is_label else values, is_label)
        self.left_out[experiment.id] = reason
        return None

    def _scored(self) -> NDArray[np.bool_]:
        return np.array([each.scored for each in self.contenders])

    def _exclude(self, reason_for: Callable[[Contender], str | None]) -> None:
        """A fault that all of them have favours none, so it is only a warning."""
        reasons = {each.experiment.id: reason for each in self.contenders if (reason := reason_for(each))}
        if len(reasons) < len(self.contenders):
            self.left_out |= reasons
            self.contenders = [each for each in self.contenders if each.experiment.id not in reasons]

    def _align(self) -> None:
        """The reference is the largest that most others can be compared with, or else the one with the most pairs."""
        pairs = {}
        for reference in sorted(self.contenders, key=lambda each: -each.experiment.example_count):
            others = sum(self._place(each, reference) is None for each in self.contenders) - 1
            pairs[reference] = others * reference.experiment.example_count
            if 2 * (others + 1) > len(self.contenders):
                break
        self._reference = max(pairs, key=pairs.__getitem__)
        is_isolated = len(self.contenders) > 1 and not pairs[self._reference]
        self._exclude(lambda each: self._place(each, self._reference))
        if is_isolated:  # it would be first only for having been named first
            self.left_out[self.contenders.pop().experiment.id] = "No other entry can be compared with it."

    def _place(self, each: Contender, reference: Contender) -> str | None:
        """Lines its examples up with the reference's. Returns why the two cannot be compared, if they cannot."""
        other, examples = reference.experiment, reference.experiment.example_count
        if each is reference:
            each.positions = np.arange(examples)
            return None
        if each.measure != reference.measure:
            return f"Its {self._key} has another scale or direction than that of {other.id}, or is computed otherwise."
        pairing = Pairing(self._db, other, each.experiment)
        each.positions = np.full(examples, -1)
        each.positions[pairing.in_base] = pairing.in_candidate
        replaced = edits_of(pairing).replaced
        if 2 * (shared := len(pairing.in_base) - replaced) < examples:
            why = f" It has other queries under {counted(replaced, 'id')}." if replaced else ""
            return f"It has only {shared:,} of the {counted(examples, 'example')} of {other.id}.{why}"
        return None

    def _keep_half_in_common(self) -> None:
        """Leaves out those with the fewest scores, until the rest have half of their examples in common."""
        while 2 * (scored := self._scored()).all(axis=0).sum() < (total := scored.any(axis=0).sum()):
            counts = scored.sum(axis=1)
            index = len(counts) - 1 - int(counts[::-1].argmin())
            reason = f"It scored {counts[index]:,} of {counted(total, 'example')}: too few in common with the others."
            self.left_out[self.contenders.pop(index).experiment.id] = reason

    def _compare_setups(self) -> None:
        first = self._reference if self._reference in self.contenders else self.contenders[0]
        for each in self.contenders:
            if each is not first:
                pairing = Pairing(self._db, first.experiment, each.experiment)
                self.warnings += pairing.notes
                if edits_of(pairing).passages:
                    self.warnings.append("The entries had different chunks or grounding, which may explain a rank.")
                if differences := list(_scoring_differences(pairing, first, each)):
                    what = f"It was not scored as {first.experiment.id} was. What differs: {', '.join(differences)}."
                    self.unlike[each.experiment.id] = what
        if self.unlike:
            self.warnings.append(
                f"The entries were not all scored alike on {self._key}, so a rank may be due to the scoring."
                " To rank their answers, `evalfleet rescore` them with the same evaluators and references."
            )
        digests = {code.code_digest for each in self.contenders if (code := each.experiment.plan.provenance)}
        if first.metric.info.kind == "unknown" and len(digests - {None}) > 1:
            self.warnings.append(f"The entries ran different code, and the function that gives {self._key} may differ.")

    def _gaps(self) -> Iterator[str]:
        common = len(self.sides[0].positions)
        if any(each.experiment.status != "completed" for each in self.contenders):
            yield "No ranked entry is complete, so the order may yet change."
        if common < (most := max(each.experiment.example_count for each in self.contenders)):
            yield (
                f"The scores are over the {counted(common, 'example')} that every ranked entry scored, of {most:,}."
                " If the rest are harder, this flatters an entry that errored on them."
            )


def _unfinished_message(experiment: Experiment) -> str:
    return f"It is {experiment.shown_status[0]}, with {experiment.done:,}/{experiment.total:,} items done."


def _unfinished(each: Contender) -> str | None:
    return None if each.experiment.status == "completed" else _unfinished_message(each.experiment)


def _too_many_errors(each: Contender, answerable: NDArray[np.bool_]) -> str | None:
    """An example that no entry could score is the dataset's fault, and counts against none."""
    outcomes = each.values.outcomes[each.positions[answerable & (each.positions >= 0)]]
    errored, allowed = int((outcomes == ERRORED).sum()), each.experiment.plan.spec.max_errors
    if not exceeds_max_errors(errored, outcomes.size, allowed):
        return None
    return f"It errored on {errored:,}/{outcomes.size:,} items, which is above max_errors ({percent(allowed)})."


def _scoring_differences(pairing: Pairing, first: Contender, other: Contender) -> Iterator[str]:
    step = first.metric.step
    if step != other.metric.step:
        yield "the evaluator"
    # A threshold decides what passes, and changes no number.
    yield from (what for what in scoring_differences(pairing, step) if first.is_label or what != f"{step}.threshold")
    if (edits := edits_of(pairing)).count > edits.retrievals + edits.passages:
        yield str(edits)
