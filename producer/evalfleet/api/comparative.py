"""`evaluate_comparative`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict, Unpack
from uuid import UUID

from evalfleet.api.job import Job, background_loop
from evalfleet.api.launching import id_of, resumed_id
from evalfleet.api.live import LiveCode
from evalfleet.api.resuming import REPEAT_THE_CALL
from evalfleet.plans.pairwise import PairwiseRequest, judge_entry
from evalfleet.runs.connections import Connections
from evalfleet.runs.keywords import checked
from evalfleet.runs.runner import Runner
from evalfleet_collector.analysis.summary.models import Preference, Summary
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.store import experiments as stored
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow, all_rows
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import to_json_value
from evalfleet_worker.evaluators.functions.signatures import argument_plan, literal_keys
from evalfleet_worker.evaluators.functions.types import example_of, run_of
from evalfleet_worker.evaluators.pairwise.function import ARGUMENTS, BY_POSITION
from evalfleet_worker.user_code import name_of


@dataclass(frozen=True)
class Judgement:
    """One judge's verdict on one pair, over both orders."""

    key: str
    scores: dict[UUID, float]  # by run: 1 for the winner and 0 for the loser, or 0.5 each; empty if it errored
    comment: str | None
    error: str | None


@dataclass(frozen=True)
class ComparativeResults:
    """Sized and iterable: a dict for each pair, with its `example` and `evaluation_results`."""

    summary: Summary = field(repr=False)
    experiments: list[str]  # the ids of those compared, the base first
    _connections: Connections = field(repr=False)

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
        with self._connections.store() as db:
            yield from map(self._judged, all_rows(db, stored.find(db, self.summary.id)))

    def _judged(self, row: ItemRow) -> dict[str, Any]:
        example = example_of(row.example)
        answers = row.example.pair.answers if row.example.pair else []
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


@checked("disable_evaluator_tracing")
def evaluate_comparative(
    experiments: Sequence[Any], /, evaluators: Sequence[Callable[..., Any]] | None = None, **options: Unpack[Options]
) -> ComparativeResults:
    """Judges stored experiments' answers against those of the first, in both orders. Raises Refused.

    Each evaluator takes any of runs, example, inputs, outputs and reference_outputs, and returns a score for each
    run. `judge` names a model to ask as well, or instead.
    """
    _check(experiments, evaluators, options)
    connections = Connections.of(options.get("client"), options.get("db_url"), options.get("redis_url"))
    live = LiveCode(on_fleet=bool(connections.redis_url))
    with connections.store() as db:
        sides = [stored.find(db, id_of(experiment)) for experiment in experiments]
        keys = _keys(sides, evaluators or (), options, live)
        runner = Runner(db, connections.redis_url, live.functions, background_loop())
        if resumed := resumed_id(options):
            begun = stored.find(db, resumed)
            _check_matches(begun, sides, keys)
            lease = runner.resume(begun, bool(options.get("retry_errors")), keys["budget"])
        else:
            lease = runner.start(PairwiseRequest.of(sides, keys, live.code_dir))
        if lease:
            Job(runner, lease).start().wait()
        summary = summary_of(db, stored.refreshed(db, lease.experiment if lease else begun))
    return ComparativeResults(summary, [side.id for side in sides], connections)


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
    if options.get("criteria") and not options.get("judge"):
        raise Refused("criteria= needs judge=.")
    if options.get("retry_errors") and not resumed_id(options):
        raise Refused("retry_errors= needs resume=.")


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


def _check_matches(experiment: Experiment, sides: list[Experiment], keys: dict[str, Any]) -> None:
    if experiment.kind != "pairwise" or experiment.plan.spec.evaluators != keys["evaluators"]:
        what = f"{experiment.id} does not judge {' and '.join(side.id for side in sides)} with these evaluators."
        raise Refused(Problem(what, REPEAT_THE_CALL))
