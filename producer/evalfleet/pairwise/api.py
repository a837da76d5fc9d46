"""`evaluate_comparative`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from evalfleet.api.job import Job
from evalfleet.api.live import LiveCode, name_of
from evalfleet.api.places import Places
from evalfleet.api.request import id_of
from evalfleet.driving.running import check_redis, reopen
from evalfleet.pairwise.preparing import judge_entry, start_pairwise
from evalfleet.pairwise.results import ComparativeResults
from evalfleet_collector.store import experiments as stored
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.summary.summarizing import summary_of
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.pairwise import Contest
from evalfleet_shared.plain import plain
from evalfleet_worker.evaluators.function_arguments import argument_plan
from evalfleet_worker.evaluators.function_source import literal_keys
from evalfleet_worker.evaluators.pairwise_function import ARGUMENTS, BY_POSITION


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
        "metadata": plain(options.get("metadata")),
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
