"""`evaluate_comparative`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict, Unpack
from uuid import UUID

from evalfleet.api.job import Job
from evalfleet.api.live import LiveCode, name_of
from evalfleet.api.places import Places
from evalfleet.api.request import id_of
from evalfleet.plans.pairwise import judge_entry, start_pairwise
from evalfleet.runs.runner import check_redis, reopen
from evalfleet_collector.analysis.pairwise import Preference
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.store import experiments
from evalfleet_collector.store import experiments as stored
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.rows import ItemRow, all_rows
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.records.pairwise import PAIR_COLUMN, Contest, Pair
from evalfleet_worker.evaluators.functions.arguments import argument_plan
from evalfleet_worker.evaluators.functions.source import literal_keys
from evalfleet_worker.evaluators.functions.types import example_of, run_of
from evalfleet_worker.evaluators.pairwise.function import ARGUMENTS, BY_POSITION


@dataclass(frozen=True)
class Judgement:
    """Of one pair, over both orders."""

    key: str
    scores: dict[UUID, float]  # by run: 1 for the winner and 0 for the loser, or 0.5 each; empty if it errored
    comment: str | None
    error: str | None


@dataclass(frozen=True)
class ComparativeResults:
    """Sized and iterable: a dict for each pair, with its `example` and `evaluation_results`."""

    summary: Summary = field(repr=False)
    experiments: list[str]  # the ids of those compared, the base first
    _places: Places = field(repr=False)

    @property
    def experiment_name(self) -> str:
        """The id of the experiment that holds the judgements."""
        return self.summary.id

    @property
    def preferences(self) -> dict[str, Preference]:
        """The win rate and its counts, by key."""
        return self.summary.pairwise.preferences if self.summary.pairwise else {}

    def __len__(self) -> int:
        return self.summary.items.total

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with self._places.store() as db:
            yield from map(self._judged, all_rows(db, experiments.find(db, self.summary.id)))

    def _judged(self, row: ItemRow) -> dict[str, Any]:
        example = example_of(row.example)
        answers = Pair.model_validate(example.metadata.pop(PAIR_COLUMN)).answers
        runs = [
            run_of(row.example, row.repetition, given[row.repetition], experiment_id)
            for given, experiment_id in zip(answers, self.experiments, strict=True)
        ]
        results: dict[str, Any] = {"runs": runs}
        for key, preference in self.preferences.items():
            if found := row.metrics.get(key):
                base, candidate = runs[0], runs[self.experiments.index(preference.candidate, 1)]
                scores = {base.id: 1 - found.value, candidate.id: found.value} if isinstance(found.value, float) else {}
                results[f"feedback.{key}"] = Judgement(key, scores, found.reason, found.error)
        return {"example": example, "evaluation_results": results}


class Options(TypedDict, total=False):
    """The keywords of `evaluate_comparative`."""

    judge: str | None
    criteria: str | None
    models: Mapping[str, Any] | None
    budget: float | None
    max_errors: float | None
    experiment_prefix: str | None
    description: str | None
    metadata: Mapping[str, Any] | None
    max_concurrency: int | None
    resume: Any
    retry_errors: bool
    client: Any
    db_url: str | None
    redis_url: str | None
    # Taken so that LangSmith's calls run unchanged: both orders are always tried, and child runs always loaded.
    randomize_order: bool
    load_nested: bool


def evaluate_comparative(
    experiments: Sequence[Any], /, evaluators: Sequence[Callable[..., Any]] | None = None, **options: Unpack[Options]
) -> ComparativeResults:
    """Judges stored experiments' answers against those of the first, in both orders. Raises Refused.

    Each evaluator takes any of runs, example, inputs, outputs and reference_outputs, and returns a score for each
    run. `judge` names a model to ask as well, or instead.
    """
    _check(experiments, evaluators, options)
    places = Places.of(options.get("client"), options.get("db_url"), options.get("redis_url"))
    live = LiveCode(on_fleet=bool(places.redis_url))
    check_redis(places.redis_url)
    with places.store() as db:
        sides = [stored.find(db, id_of(experiment)) for experiment in experiments]
        keys = _keys(sides, evaluators or (), options, live)
        if options.get("resume"):
            begun = stored.find(db, id_of(options["resume"]))
            lease = _reopened(db, begun, sides, keys, bool(options.get("retry_errors")), places, live)
            if lease is None:
                return ComparativeResults(summary_of(db, begun), [side.id for side in sides], places)
        else:
            folder = live.code_dir or Path(sides[1].plan.code_dir)
            lease = start_pairwise(db, sides, keys, folder, embedded=not places.redis_url, live=live.functions)
    summary = Job(lease, places.redis_url, live.functions).start().wait()
    return ComparativeResults(summary, [side.id for side in sides], places)


def _check(experiments: object, evaluators: object, options: Mapping[str, Any]) -> None:
    for keyword in options:
        if keyword not in Options.__annotations__:
            raise Refused(Problem(f"A comparison takes no {keyword!r}.", suggest(keyword, Options.__annotations__)))
    if not isinstance(experiments, list | tuple) or len(experiments) < 2:
        raise Refused("Give two or more experiments, as a list with the base first.")
    if not isinstance(evaluators, list | tuple | None):
        raise Refused("evaluators should be a list of functions.")
    if not evaluators and not options.get("judge"):
        raise Refused(Problem("There is nothing to judge with.", "Give evaluators=, or a model as judge=."))
    if options.get("judge") and len(experiments) > 2:
        raise Refused(Problem("A model judges two experiments at a time.", "Make a call for each candidate."))
    for keyword, needed in (("criteria", "judge"), ("retry_errors", "resume")):
        if options.get(keyword) and not options.get(needed):
            raise Refused(f"{keyword}= needs {needed}=.")


def _keys(sides: list[Experiment], evaluators: Sequence[object], options: Options, live: LiveCode) -> dict[str, Any]:
    entries = [_function_entry(sides, evaluator, live) for evaluator in evaluators]
    if judge := options.get("judge"):
        entries.append(judge_entry(sides, judge, options.get("criteria")))
    concurrency = options.get("max_concurrency")
    return {
        **{key: options.get(key) for key in ("judge", "budget", "max_errors", "description")},
        "name": options.get("experiment_prefix"),
        "models": live.named(options.get("models")),
        "metadata": to_json_value(options.get("metadata")),
        "concurrency": 1 if concurrency == 0 else concurrency,
        "evaluators": entries,
    }


def _function_entry(sides: list[Experiment], evaluator: object, live: LiveCode) -> dict[str, Any]:
    path, name = live.path_of(evaluator), name_of(evaluator).strip("<>")
    try:
        argument_plan(live.functions[path], ARGUMENTS, BY_POSITION)
    except ValueError as error:
        raise Refused(f"{name} {error}") from None
    key = next(iter(literal_keys(live.functions[path])), name)
    return {"pairwise_function": {"key": key, "path": path, "experiments": [side.id for side in sides]}}


def _reopened(
    db: Database,
    begun: Experiment,
    sides: list[Experiment],
    keys: dict[str, Any],
    retry_errors: bool,
    places: Places,
    live: LiveCode,
) -> Lease | None:
    """None where nothing is left to do."""
    if Contest.of(begun.plan) is None or begun.plan.spec.evaluators != keys["evaluators"]:
        what = f"{begun.id} does not judge {' and '.join(side.id for side in sides)} with these evaluators."
        raise Refused(Problem(what, "Repeat the call that began it, or leave out resume= to begin afresh."))
    if begun.status == "completed" and not (retry_errors and begun.errored):
        return None
    return reopen(db, begun, places.redis_url, retry_errors, keys["budget"], live.functions)
