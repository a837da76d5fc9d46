"""Chooses the baseline's answers to judge again."""

import numpy as np

from evalfleet_collector.analysis.explanation.alignment import Alignment
from evalfleet_collector.analysis.explanation.reading import MetricReader
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.analysis.summary.values import FAILED, PASSED, SCORED, Metric, metrics_of, values_of
from evalfleet_collector.stats.effects import Mask
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment


def examples_to_rejudge(db: Database, base: Experiment, candidate: Experiment, count: int) -> list[tuple[int, int]]:
    """Returns positions in the baseline and in the candidate, for at most `count` answers but at least one example.

    They are in a seeded random order, so a larger count extends a smaller one. Those whose answers changed come
    first, since only there can the judge be mistaken for the target. It is empty if no example would be of use.
    """
    aligned = Alignment(db, base, candidate)
    pairing = aligned.pairing
    metrics = [metric for metric in metrics_of(db, candidate).values() if metric.key in pairing.base_metrics]
    judges = {step.key for step in candidate.plan.steps if step.models}
    scored = np.zeros(len(pairing.in_base), bool)
    for metric in [metric for metric in metrics if metric.step in judges] or metrics:
        before, after = values_of(db, base, pairing.base_metrics[metric.key]), values_of(db, candidate, metric)
        in_base, in_candidate = (values.examples_with(SCORED, FAILED, PASSED) for values in (before, after))
        scored |= in_base[pairing.in_base] & in_candidate[pairing.in_candidate]
    is_of_use = ~aligned.edited & _lack_a_second_verdict(aligned, metrics)
    useful = np.random.default_rng(0).permutation(np.flatnonzero(scored & is_of_use[pairing.in_candidate]))
    changed_first = useful[np.argsort(aligned.identical[pairing.in_candidate[useful]], kind="stable")]
    chosen = changed_first[: max(1, count // base.repetitions)]
    return list(zip(pairing.in_base[chosen].tolist(), pairing.in_candidate[chosen].tolist(), strict=True))


def _lack_a_second_verdict(aligned: Alignment, metrics: list[Metric]) -> Mask:
    """An answer that the candidate also gave, and had judged afresh, has been judged again already."""
    usages = [summary_of(aligned.db, side).usage for side in (aligned.base, aligned.candidate)]
    functions = {step.key for step in aligned.candidate.plan.steps if step.evaluator == "function"}
    lacking = np.zeros(aligned.size, bool)
    for metric in metrics:
        reader = MetricReader(aligned, metric, None, usages)
        if not reader.obstacle():
            kinds = {reader.before.kind, reader.after.kind}
            seen = reader.observations("pass_rate" if "label" in kinds else "mean")
            if seen.scorer != "fixed" or metric.step in functions:
                lacking |= ~seen.identical | (seen.fresh < 1)
    return lacking
