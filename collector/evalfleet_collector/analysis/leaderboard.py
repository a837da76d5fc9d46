"""Ranks experiments on one metric. The models are what `leaderboard --json` prints."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from evalfleet_collector.analysis.comparison.costs import cost_per_answer
from evalfleet_collector.analysis.comparison.lineup import Lineup
from evalfleet_collector.analysis.summary.corpora import corpus_scores
from evalfleet_collector.analysis.summary.metrics import mean_and_interval
from evalfleet_collector.analysis.summary.models import ItemCounts, MetricSummary, Summary, Verdict
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.analysis.summary.values import metrics_of
from evalfleet_collector.formatting import counted
from evalfleet_collector.stats import Interval
from evalfleet_collector.stats.bootstrap import paired_bootstrap
from evalfleet_collector.stats.paired import Estimate, paired_mean
from evalfleet_collector.stats.ranking import pareto_front, places_of
from evalfleet_collector.store import matrices
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.listing import members_of
from evalfleet_collector.store.matrices import Matrix
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.records.stops import Status


class LeaderboardEntry(BaseModel):
    id: str
    variant: dict[str, str]
    rank: int | None = None  # None if it cannot fairly be ranked; `note` says why
    tied_with_best: bool = False  # it is ranked, and is the best or not significantly worse
    metrics: dict[str, MetricSummary]  # as in its summary, so over all its own items
    cost: float | None  # what the run spent, as in its summary
    latency_p50: float | None
    score: float | None = None  # what it is ranked by, over the examples that every ranked entry scored
    ci95: Interval | None = None  # of the score
    p_value: float | None = None  # of its difference from the best, corrected
    cost_per_answer: float | None  # the target's alone, with a reused answer at the cost of its call
    pareto: bool | None = None  # no entry beats it on both rank and cost per answer; None if that is not known
    status: Status
    items: ItemCounts
    too_many_errors: bool
    verdict: Verdict | None
    gate_skipped: bool  # its verdict is a pass only because every rule was skipped
    note: str | None = None  # why it has no rank, or why its rank is in doubt


class Leaderboard(BaseModel):
    id: str | None  # of the matrix
    metric: str | None  # None if no entry has one
    entries: list[LeaderboardEntry]  # the best first, and those with no rank last
    measure: Literal["mean", "corpus", "pass_rate"] = "mean"
    corpus_name: str = Field(default="corpus", exclude=True)
    higher_is_better: bool = True
    examples: int = 0  # that every ranked entry scored
    clusters: int | None = None  # that those fall in; None where no two share one
    warnings: list[str] = []

    @property
    def ranked(self) -> list[LeaderboardEntry]:
        return [entry for entry in self.entries if entry.rank]

    @property
    def scored_alike(self) -> bool:
        return not any(entry.note for entry in self.ranked)


def contenders_of(db: Database, ids_or_names: Sequence[str]) -> tuple[list[Experiment], Matrix | None]:
    """Returns the experiments that these stand for, and their matrix if they are just one's. Raises Refused."""
    found = [members_of(db, each) for each in ids_or_names]
    distinct = {matrix for _, matrix in found}
    return [experiment for group, _ in found for experiment in group], distinct.pop() if len(distinct) == 1 else None


def leaderboard_of(
    db: Database, experiments: Sequence[Experiment], metric: str | None = None, matrix: Matrix | None = None
) -> Leaderboard:
    """Raises Refused only for a `metric` that none of the experiments has."""
    experiments = list({experiment.pk: experiment for experiment in experiments}.values())
    summaries = [summary_of(db, experiment) for experiment in experiments]
    key = _default_metric(db, experiments, summaries) if metric is None else _checked(metric, summaries)
    lineup = Lineup(db, experiments, key)
    entries = {each.id: _entry(db, each, summary) for each, summary in zip(experiments, summaries, strict=True)}
    for experiment_id, note in (lineup.left_out | lineup.unlike).items():
        entries[experiment_id].note = note
    warnings = [*_deleted_variants(db, experiments), *lineup.warnings, *_own_warnings(experiments, summaries)]
    board = Leaderboard(id=matrix and matrix.id, metric=key, entries=[], warnings=list(dict.fromkeys(warnings)))
    if lineup.sides:
        _rank(db, board, lineup, entries)
    board.entries = sorted(entries.values(), key=_order)
    return board


def _order(entry: LeaderboardEntry) -> tuple[bool, int, int, bool, float]:
    """Of equals, the one with fewer errors comes first, and then the cheaper."""
    if entry.rank is None:
        return True, 0, 0, False, 0
    return False, entry.rank, entry.items.errored, entry.cost_per_answer is None, entry.cost_per_answer or 0


def _default_metric(db: Database, experiments: Sequence[Experiment], summaries: Sequence[Summary]) -> str | None:
    """Returns the first of the metrics that most of them have, passing over any that cannot rank."""
    usable = Counter(
        key
        for experiment, summary in zip(experiments, summaries, strict=True)
        for key, metric in metrics_of(db, experiment).items()
        # A function that has given nothing has only a stand-in for its keys.
        if (metric.sample or metric.info.kind != "unknown") and key in summary.metrics
        if summary.metrics[key].kind != "label" or summary.metrics[key].pass_rate is not None
    )
    return usable.most_common(1)[0][0] if usable else next((key for each in summaries for key in each.metrics), None)


def _checked(key: str, summaries: Sequence[Summary]) -> str:
    if key in (known := dict.fromkeys(each for summary in summaries for each in summary.metrics)):
        return key
    what = f"No entry has the metric {key!r}."
    if any(key in summary.summary_metrics for summary in summaries):
        what = f"{key} is a summary evaluator's, so it has no score for each example to rank by."
    raise Refused(Problem(what, suggest(key, known), "--metric"))


def _entry(db: Database, experiment: Experiment, summary: Summary) -> LeaderboardEntry:
    return LeaderboardEntry(
        id=experiment.id,
        variant=experiment.plan.variant,
        metrics=summary.metrics,
        cost=summary.usage.cost,
        latency_p50=summary.latency.p50 if summary.latency else None,
        cost_per_answer=cost_per_answer(db, experiment),
        status=summary.status,
        items=summary.items,
        too_many_errors=summary.too_many_errors,
        verdict=summary.gate.verdict if summary.gate else None,
        gate_skipped=bool(summary.gate and summary.gate.skipped),
    )


def _rank(db: Database, board: Leaderboard, lineup: Lineup, entries: dict[str, LeaderboardEntry]) -> None:
    sides, first = lineup.sides, lineup.contenders[0]
    ranked = [entries[side.experiment.id] for side in sides]
    corpora = [corpus for side in sides if (corpus := side.corpus(db))]
    board.examples, board.higher_is_better = len(sides[0].positions), first.values.info.higher_is_better
    board.clusters = (units := sides[0].units).clusters
    board.measure = "corpus" if len(corpora) == len(sides) else "pass_rate" if first.is_label else "mean"
    for index, (entry, side) in enumerate(zip(ranked, sides, strict=True)):
        [own] = corpus_scores(db, side.experiment, side.values.info, [np.sort(side.positions)])
        if board.measure == "corpus" and own:
            board.corpus_name = own.name
            entry.score, entry.ci95 = own.score, corpora[index].interval(own.score)
        else:
            entry.score, entry.ci95 = mean_and_interval(side.values.of_examples(side.positions), units)
    scales = {(side.values.info.low, side.values.info.high) for side in sides}

    def difference(base: int, candidate: int) -> Estimate:
        if board.measure == "corpus":
            return paired_bootstrap(corpora[base], corpora[candidate])
        span = first.values.span if len(scales) == 1 else None
        return paired_mean(sides[base].means, sides[candidate].means, span, units)

    places = places_of([entry.score or 0 for entry in ranked], 1 if board.higher_is_better else -1, difference)
    front = pareto_front([place.rank for place in places], [entry.cost_per_answer for entry in ranked])
    for entry, place, is_on_front in zip(ranked, places, front, strict=True):
        entry.rank, entry.tied_with_best, entry.p_value = place.rank, place.tied_with_best, place.p_value
        entry.pareto = None if lineup.unlike else is_on_front


def _deleted_variants(db: Database, experiments: Sequence[Experiment]) -> Iterator[str]:
    for variant in {experiment.matrix_pk: experiment for experiment in experiments}.values():
        if (matrix := matrices.of(db, variant)) and (gone := matrix.size - len(matrices.variants_of(db, matrix))):
            yield f"Deleted, and so not ranked: {gone:,} of the {counted(matrix.size, 'variant')} of {matrix.id}."


def _cautions(experiment: Experiment, summary: Summary) -> Iterator[str]:
    if experiment.partial:
        yield f"Only some of the dataset was run ({experiment.plan.selection or '--limit'})."
    if summary.reused_answers:
        yield "Answers were reused, so their latency and their cost are those of the earlier calls."
    yield from summary.warnings
    yield from summary.gate.warnings if summary.gate else ()


def _own_warnings(experiments: Sequence[Experiment], summaries: Sequence[Summary]) -> Iterator[str]:
    """Yields each of the entries' warnings once, with whose it is unless it is everyone's."""
    owners: dict[str, list[str]] = {}
    for experiment, summary in zip(experiments, summaries, strict=True):
        for warning in dict.fromkeys(_cautions(experiment, summary)):
            owners.setdefault(warning, []).append(summary.id)
    for warning, ids in owners.items():
        others = f" and {counted(len(ids) - 1, 'other')}" if len(ids) > 1 else ""
        yield warning if len(ids) == len(summaries) else f"{ids[0]}{others}: {warning}"
