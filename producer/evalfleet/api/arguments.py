"""Turns the arguments of `evaluate` into the keys of an experiment file."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from evalfleet.api.evaluator_entries import entries_of
from evalfleet.api.launching import RunOptions, baseline_of, id_of, request_fields, selection_of
from evalfleet.api.live import LiveCode
from evalfleet.config.matrix import label_of
from evalfleet.config.text_files import read_texts
from evalfleet.datasets.readers import is_dataset_file, rows_from
from evalfleet.datasets.rows import Row
from evalfleet.plans.matrix import request_for, rescore_request
from evalfleet.plans.variants import Variant, variants_of
from evalfleet.runs.launch import AnyRequest
from evalfleet_collector.store import datasets, experiments
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.datasets import Dataset
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.spec.experiment import EvaluationSpec, ExperimentSpec
from evalfleet_worker.user_code import method_of, name_of


class Options(RunOptions, total=False):
    """The keywords of `evaluate`, but for `matrix`, which decides the type of what it returns."""

    experiment_prefix: str | None
    max_concurrency: int | None
    num_repetitions: int
    upload_results: bool
    upload_runs: bool | None  # LangSmith's newer name for it
    disable_evaluator_tracing: bool  # evaluators' traces are never kept
    error_handling: Literal["log", "ignore"]
    load_nested: bool  # child runs are always loaded
    response: str | None
    # The rest are keys of an experiment file.
    name: str
    description: str | None
    metadata: Mapping[str, Any] | None
    code: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
    dataset: Mapping[str, Any]
    query: Any
    user: Mapping[str, Any] | Callable[..., Any] | None
    models: Mapping[str, Any]
    contexts: Mapping[str, Any] | Callable[..., Any]
    split: str | Callable[..., Any]
    judge: str | None
    embedder: str | None
    repetitions: int
    cluster: str | None
    concurrency: int | None
    priority: int
    retries: int
    patience: float
    budget: float | None
    max_errors: float
    gate: Sequence[Mapping[str, Any]]
    require_baseline: bool
    explain: Mapping[str, Any] | None
    notify: Mapping[str, Any] | None
    keep: int | None


_ALIASES = {"experiment_prefix": "name", "max_concurrency": "concurrency", "num_repetitions": "repetitions"}
_NOT_IN_A_RESCORE = ("matrix", "limit", "sample", "where", "only_failed", "user", "query", "response")
_UNSUPPORTED = {
    "experiment": "Experiments are not added to. To finish one, pass resume=; to rescore it, make it the target.",
    "schedule": "Put the experiment in a file, for `evalfleet serve`.",
}


@dataclass
class Arguments:
    variants: list[Variant]
    rows: Iterable[Row] | None = None
    parent: str | None = None  # the id or name of the experiment to rescore

    @property
    def spec(self) -> ExperimentSpec:
        return self.variants[0].spec

    def request(self, db: Database, options: Mapping[str, Any], live: LiveCode) -> AnyRequest:
        common: dict[str, Any] = request_fields(options) | {"folder": Path.cwd(), "live_folder": live.code_dir}
        if self.parent is None:
            return request_for(self.variants, rows=self.rows, selection=selection_of(options), **common)
        parent = experiments.find(db, self.parent)
        name = options.get("experiment_prefix") or options.get("name") or parent.name
        return rescore_request(db, self.spec.model_copy(update={"name": name}), parent, **common)


def check_keywords(options: Mapping[str, Any]) -> None:
    known = [*Options.__annotations__, "matrix"]
    for keyword, value in options.items():
        if keyword not in known and not (keyword in _UNSUPPORTED and value is None):
            fix = _UNSUPPORTED.get(keyword) or suggest(keyword, known)
            raise Refused(Problem(f"evaluate() takes no {keyword!r}.", fix))
    for alias, key in _ALIASES.items():
        if options.get(alias) is not None and options.get(key) is not None:
            raise Refused(Problem(f"{alias} and {key} are the same thing.", "Give one of them."))
    selection_of(options)
    if callable(options.get("upload_runs")) or callable(options.get("upload_results")):
        fix = "Every run is stored, since the summary and the gate rest on all of them. Give True or False."
        raise Refused(Problem("A function as upload_runs or upload_results is not supported.", fix))
    if options.get("upload_runs") is not None and "upload_results" in options:
        raise Refused(Problem("upload_runs and upload_results are the same thing.", "Give one of them."))
    if options.get("error_handling", "log") not in ("log", "ignore"):
        raise Refused('error_handling should be "log" or "ignore".')
    request_fields(options)


def code_folders(options: Mapping[str, Any]) -> list[Path]:
    """They are made absolute, since the experiment's own folder may be that of its functions, and not this one."""
    given = options.get("code") or []
    folders = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(folder, str | os.PathLike) for folder in folders):
        raise Refused('code= takes a folder or a list of folders, such as "src".')
    return [Path(os.path.realpath(os.path.expanduser(folder))) for folder in folders]  # noqa: PTH111 (Path raises for an unknown user)


def parse_arguments(
    db: Database,
    target: Any,
    data: Any,
    evaluators: Any,
    summary_evaluators: Any,
    options: Mapping[str, Any],
    live: LiveCode,
) -> Arguments:
    given = {_ALIASES.get(keyword, keyword): value for keyword, value in options.items() if value is not None}
    keys = {key: value for key, value in given.items() if key in ExperimentSpec.model_fields}
    if keys.get("concurrency") == 0:  # LangSmith's way to say one at a time
        keys["concurrency"] = 1
    if "baseline" in keys:
        keys["baseline"] = baseline_of(keys["baseline"])
    metadata = to_json_value(keys.pop("metadata", {}))
    keys = live.named(keys | {"code": code_folders(options)}) | {"metadata": metadata}
    keys["evaluators"] = entries_of(evaluators, live, keys.get("embedder"))
    if isinstance(target, str) or hasattr(target, "experiment_name"):
        if data is not None or keys.get("repetitions", 1) != 1 or given.keys() & set(_NOT_IN_A_RESCORE):
            fix = f"Leave out data, num_repetitions, {', '.join(_NOT_IN_A_RESCORE[:-1])} and {_NOT_IN_A_RESCORE[-1]}."
            raise Refused(Problem("An experiment is rescored on its own examples and answers.", fix))
        keys["summary_evaluators"] = live.summary_paths(summary_evaluators)
        return Arguments([Variant(_parse(ExperimentSpec, {"name": "rescored", **keys}))], parent=id_of(target))
    matrix, response = given.get("matrix"), {"response": given["response"]} if "response" in given else {}
    is_left_to_matrix = target is None and matrix is not None
    keys["target"] = ({} if is_left_to_matrix else _target(target, live)) | response
    if isinstance(matrix, Mapping):
        converters = {
            "target": lambda value: _target(value, live) | response,
            "evaluators": lambda value: entries_of(value, live, keys.get("embedder")),
        }
        matrix = {
            str(key): _choices(key, each, converters.get(key) or partial(_named, key, live))
            for key, each in matrix.items()
        }
    keys["summary_evaluators"] = live.summary_paths(summary_evaluators)
    keys.setdefault(
        "name", "experiment" if is_left_to_matrix or isinstance(target, Mapping) else name_of(target).strip("<>")
    )
    if not isinstance(section := keys.get("dataset", {}), dict):
        raise Refused(Problem("dataset= takes options, such as {'id': 'ticket'}.", "Give the rows as data=."))
    varies_data = isinstance(matrix, Mapping) and matrix.keys() & {"dataset", "dataset.path", "dataset.name"}
    origin, rows = ({}, None) if data is None and varies_data else _origin(db, data)
    keys["dataset"] = section | origin
    varied = {} if matrix is None else {"matrix": matrix}
    return Arguments(variants_of(keys | varied, partial(_parse, EvaluationSpec)), rows)


def _parse(spec_type: type[ExperimentSpec], keys: dict[str, Any]) -> ExperimentSpec:
    if problems := read_texts(keys, Path.cwd()):
        raise Refused(*problems)
    return spec_type.parse({key: value for key, value in keys.items() if value is not None})


def _named(key: str, live: LiveCode, value: Any) -> Any:
    """A function that gives one context is written as one that gives the query is."""
    place = "query" if str(key).rpartition(".")[0] == "contexts" else key
    return live.named({place: value})[place]


def _choices(key: object, given: object, convert: Callable[[Any], Any]) -> object:
    """Returns the values of one key of a matrix as a file would hold them. A function's name is its label."""
    if isinstance(given, Mapping):
        return {str(label): convert(value) for label, value in given.items()}
    if isinstance(given, str | Set) or not isinstance(given, Iterable):
        return given  # it is refused as in a file
    if not any(map(callable, values := list(given))):
        return to_json_value([convert(value) for value in values])
    try:
        labels = [name_of(value).strip("<>") if callable(value) else label_of(str(key), value) for value in values]
    except ValueError as error:
        raise Refused(Problem(str(error), key=("matrix", str(key)))) from None
    if len(labelled := dict(zip(labels, map(convert, values), strict=True))) < len(values):
        fix = 'Give each a label, as in {"short": ..., "long": ...}.'
        raise Refused(Problem("has functions of the same name.", fix, key=("matrix", str(key))))
    return labelled


def _target(target: object, live: LiveCode) -> dict[str, Any]:
    if isinstance(target, Mapping):
        return dict(live.named(target))
    if method_of(target) is None:
        fix = "Give a function, a mapping such as {'model': NAME}, or an experiment to rescore."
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
