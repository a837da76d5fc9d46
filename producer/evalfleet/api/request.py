"""Turns the arguments of `evaluate` into the keys of an experiment file."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

from evalfleet.api.choosing import entries_of
from evalfleet.api.live import LiveCode, name_of
from evalfleet.api.stored import Dataset
from evalfleet.datasets.objects import rows_from
from evalfleet.datasets.readers import is_dataset_file
from evalfleet.datasets.rows import Row
from evalfleet.plans.experiment_file import parse_spec
from evalfleet_collector.store import datasets
from evalfleet_collector.store.database import Database
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_worker.user_code import method_of


class Options(TypedDict, total=False):
    """The keywords of `evaluate`."""

    experiment_prefix: str | None
    max_concurrency: int | None
    num_repetitions: int
    client: Any
    blocking: bool
    upload_results: bool
    error_handling: Literal["log", "ignore"]
    load_nested: bool  # child runs are always loaded
    db_url: str | None
    redis_url: str | None
    id: str | None
    limit: int | None
    resume: Any
    retry_errors: bool
    reuse: bool
    reuse_answers: bool
    response: str | None
    # The rest are keys of an experiment file.
    name: str
    description: str | None
    metadata: Mapping[str, Any] | None
    dataset: Mapping[str, Any]
    query: Any
    models: Mapping[str, Any]
    contexts: Mapping[str, Any] | Callable[..., Any]
    split: str | Callable[..., Any]
    judge: str | None
    embedder: str | None
    repetitions: int
    concurrency: int | None
    priority: int
    retries: int
    patience: float
    budget: float | None
    max_errors: float
    gate: Sequence[Mapping[str, Any]]
    baseline: Any
    notify: Mapping[str, Any] | None
    keep: int | None


_ALIASES = {"experiment_prefix": "name", "max_concurrency": "concurrency", "num_repetitions": "repetitions"}
_NOT_HERE = {
    "experiment": "Experiments are not added to. To finish one, pass resume=; to re-score it, make it the target.",
    "schedule": "Put the experiment in a file, for `evalfleet serve`.",
}


@dataclass
class Request:
    spec: ExperimentSpec
    rows: Iterable[Row] | None
    parent: str | None  # the experiment to re-score


def check_keywords(options: Mapping[str, Any]) -> None:
    known = list(Options.__annotations__)
    for keyword, value in options.items():
        if keyword not in known and not (keyword in _NOT_HERE and value is None):
            fix = _NOT_HERE.get(keyword) or suggest(keyword, known)
            raise Refused(Problem(f"evaluate() takes no {keyword!r}.", fix))
    for alias, key in _ALIASES.items():
        if options.get(alias) is not None and options.get(key) is not None:
            raise Refused(Problem(f"{alias} and {key} are the same thing.", "Give one of them."))
    if (limit := options.get("limit")) is not None and not (isinstance(limit, int) and limit > 0):
        raise Refused("limit should be a whole number above 0.")
    if options.get("error_handling", "log") not in ("log", "ignore"):
        raise Refused('error_handling should be "log" or "ignore".')
    if options.get("retry_errors") and not options.get("resume"):
        raise Refused(Problem("retry_errors is for an experiment that has been run.", "Name it with resume=."))


def id_of(experiment: object) -> str:
    """Of an experiment that is given by its id, its name, its results or its project."""
    return str(getattr(experiment, "experiment_name", None) or getattr(experiment, "id", experiment))


def request_of(
    db: Database, target: Any, data: Any, evaluators: Any, options: Mapping[str, Any], live: LiveCode
) -> Request:
    given = {_ALIASES.get(keyword, keyword): value for keyword, value in options.items() if value is not None}
    keys = {key: value for key, value in given.items() if key in ExperimentSpec.model_fields}
    if keys.get("concurrency") == 0:  # LangSmith's way to say one at a time
        keys["concurrency"] = 1
    if "baseline" in keys:
        keys["baseline"] = id_of(keys["baseline"])
    metadata = to_json_value(keys.pop("metadata", {}))
    keys = live.named(keys) | {"metadata": metadata}
    keys["evaluators"] = entries_of(evaluators, live, keys.get("embedder"))
    if isinstance(target, str) or hasattr(target, "experiment_name"):
        if data is not None or keys.get("repetitions", 1) != 1 or given.keys() & {"limit", "response", "query"}:
            fix = "Leave out data, num_repetitions, limit, query and response."
            raise Refused(Problem("An experiment is re-scored on its own examples and answers.", fix))
        keys = {"name": "rescored", "dataset": {}, **keys, "target": {"column": "stored"}}
        return Request(parse_spec(keys), None, id_of(target))
    keys["target"] = _target(target, live) | ({"response": given["response"]} if "response" in given else {})
    keys.setdefault("name", "experiment" if isinstance(target, Mapping) else name_of(target).strip("<>"))
    if not isinstance(section := keys.get("dataset", {}), dict):
        raise Refused(Problem("dataset= takes options, such as {'id': 'ticket'}.", "Give the rows as data=."))
    origin, rows = _origin(db, data)
    keys["dataset"] = section | origin
    return Request(parse_spec(keys), rows, None)


def _target(target: object, live: LiveCode) -> dict[str, Any]:
    if isinstance(target, Mapping):
        return dict(live.named(target))
    if method_of(target) is None:
        fix = "Give a function, a mapping such as {'model': NAME}, or an experiment to re-score."
        raise Refused(Problem(f"The target cannot be of type {type(target).__name__}.", fix))
    return {"function": live.path_of(target)}


def _origin(db: Database, data: object) -> tuple[dict[str, str], Iterable[Row] | None]:
    if data is None:
        raise Refused(Problem("evaluate() needs data=.", "Give a path, a stored dataset's name, dicts or a DataFrame."))
    if isinstance(data, Dataset):
        return {"name": datasets.find(db, data.id).name}, None
    if isinstance(data, os.PathLike):
        return {"path": os.fspath(data)}, None
    if not isinstance(data, str):
        return {}, rows_from(data)
    stored = datasets.lookup(db, data)
    if is_dataset_file(Path(data)) and stored and os.path.isfile(data):  # noqa: PTH113 (a long name makes Path raise)
        fix = "Pass a pathlib.Path for the file, or client.read_dataset(...) for the stored one."
        raise Refused(Problem(f"{data!r} is both a file and a stored dataset.", fix))
    if stored is None and (is_dataset_file(Path(data)) or os.path.exists(data)):  # noqa: PTH110
        return {"path": data}, None
    return {"name": stored.name if stored else data}, None
