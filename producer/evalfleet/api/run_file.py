"""`run_file`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from evalfleet.api.job import Job, background_loop
from evalfleet.api.launching import (
    Launched,
    RunOptions,
    baseline_of,
    request_fields,
    resumed_id,
    selection_of,
)
from evalfleet.api.matrix_results import MatrixResults
from evalfleet.api.results import ExperimentResults
from evalfleet.api.resuming import resume
from evalfleet.plans import experiment_file
from evalfleet.runs import launch
from evalfleet.runs.connections import Connections
from evalfleet.runs.runner import Runner
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.spec.experiment import ExperimentSpec


class FileOptions(RunOptions, total=False):
    """The keywords of `run_file`: those that it shares with `evaluate`, and the flags of `run` that differ."""

    db: str | None
    redis: str | None
    no_reuse: bool
    detach: bool


def run_file(
    path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None, **options: Unpack[FileOptions]
) -> ExperimentResults | MatrixResults:
    """Runs an experiment file as `evalfleet run` does, and returns its results. Raises Refused before any paid call.

    `overrides` maps dotted keys to values, as `--set` does. A failed gate raises nothing: call `raise_for_status()`.
    """
    _check_keywords(options)
    db_url, redis_url = options.get("db_url") or options.get("db"), options.get("redis_url") or options.get("redis")
    connections = Connections.of(options.get("client"), db_url, redis_url)
    loaded = experiment_file.load(Path(path), _overrides(overrides, options))
    fields = request_fields({**options, "reuse": options.get("reuse", True) and not options.get("no_reuse")})
    request = loaded.request(selection=selection_of(options), **fields)
    with connections.store() as db, loaded.locating():
        runner, held = Runner(db, connections.redis_url, loop=background_loop()), None
        if resumed := resumed_id(options):
            stored = launch.find(db, resumed)
            held = resume(runner, stored, loaded.variants, loaded.folder, options)
        elif options.get("detach"):
            runner.check_redis()
            stored = launch.submit(runner, request, options.get("id"), detached=True)
        else:
            held = launch.start(runner, request, options.get("id"))
            stored = launch.stored_by(held)
    return Launched(db, stored, Job(runner, held) if held else None).results(options.get("blocking", True))


def _check_keywords(options: Mapping[str, Any]) -> None:
    for keyword in options.keys() - FileOptions.__annotations__.keys():
        is_key = keyword in (*ExperimentSpec.model_fields, "matrix")
        fix = f"Give it as overrides={{{keyword!r}: ...}}." if is_key else suggest(keyword, FileOptions.__annotations__)
        raise Refused(Problem(f"run_file() takes no {keyword!r}.", fix))
    if options.get("detach") and resumed_id(options):
        raise Refused("A run that is resumed cannot be detached.")


def _overrides(given: object, options: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(given := {} if given is None else given, Mapping):
        raise Refused('overrides= takes a mapping, such as {"target.model": "small"}.')
    overrides = {str(key): _as_in_a_file(value, key) for key, value in given.items()}
    if (baseline := options.get("baseline")) is not None:
        overrides["baseline"] = baseline_of(baseline)
    return overrides


def _as_in_a_file(value: Any, key: object) -> Any:
    """A Path is relative to the working directory, as everywhere in Python. A text is relative to the file."""
    if isinstance(value, Mapping):
        return {name: _as_in_a_file(inner, key) for name, inner in value.items()}
    if isinstance(value, list | tuple | range):
        return [_as_in_a_file(inner, key) for inner in value]
    if callable(value):
        raise Refused(
            Problem(f"The override {key!r} holds a function.", 'Name it as "module:name", or use evaluate().')
        )
    return str(Path(value).absolute()) if isinstance(value, os.PathLike) else to_json_value(value)
