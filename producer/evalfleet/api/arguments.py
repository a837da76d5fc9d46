"""Turns the arguments of `evaluate` into the keys of an experiment file."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

from evalfleet.api.evaluator_entries import entries_of
from evalfleet.api.live import LiveCode
from evalfleet.datasets.readers import is_dataset_file, rows_from
from evalfleet.datasets.rows import Row
from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.prepare import EvaluationRequest, Request
from evalfleet.plans.rescore import RescoreRequest
from evalfleet_collector.store import datasets, experiments
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.datasets import Dataset
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.spec.experiment import EvaluationSpec, ExperimentSpec
from evalfleet_shared.spec.plan import Plan, StoredAnswers
from evalfleet_worker.user_code import method_of, name_of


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
    code: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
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
    require_baseline: bool
    notify: Mapping[str, Any] | None
    keep: int | None


_ALIASES = {"experiment_prefix": "name", "max_concurrency": "concurrency", "num_repetitions": "repetitions"}
_UNSUPPORTED = {
    "experiment": "Experiments are not added to. To finish one, pass resume=; to rescore it, make it the target.",
    "schedule": "Put the experiment in a file, for `evalfleet serve`.",
}


@dataclass
class Arguments:
    spec: ExperimentSpec
    rows: Iterable[Row] | None = None
    parent: str | None = None  # the id or name of the experiment to rescore

    def request(self, db: Database, options: Mapping[str, Any], live: LiveCode) -> Request:
        common: dict[str, Any] = {
            "folder": Path.cwd(),
            "live_folder": live.code_dir,
            "reuse_judgements": bool(options.get("reuse", True)),
            "reuse_answers": bool(options.get("reuse_answers")),
        }
        if self.parent is None:
            return EvaluationRequest(spec=self.spec, rows=self.rows, limit=options.get("limit"), **common)
        parent = experiments.find(db, self.parent)
        name = options.get("experiment_prefix") or options.get("name") or parent.name
        return RescoreRequest(spec=self.spec.model_copy(update={"name": name}), parent=parent, **common)

    def check_matches(self, experiment: Experiment) -> None:
        """A resume runs the stored plan on the stored rows, so a call that asks for something else is a mistake."""
        builder = PlanBuilder(self.spec, Path.cwd(), StoredAnswers(parent=self.parent) if self.parent else None)
        if builder.problems:
            raise Refused(*builder.problems)
        asked, stored = builder.build(), experiment.plan
        same_target = experiment.kind == "rescore" if self.parent else asked.spec.target == stored.spec.target
        if not same_target or not _within(_steps(asked), _steps(stored)):
            what = f"{experiment.id} has {'other evaluators' if same_target else 'another target'} than this call."
            raise Refused(Problem(what, "Repeat the call that began it, or leave out resume= to start a new one."))


def _steps(plan: Plan) -> dict[str, object]:
    return {"names": [step.evaluator for step in plan.steps], "options": {s.key: s.options for s in plan.steps}}


def _within(asked: object, stored: object) -> bool:
    """The stored options also hold those that were settled by the dataset."""
    if isinstance(asked, dict) and isinstance(stored, dict):
        return all(key in stored and _within(value, stored[key]) for key, value in asked.items())
    return asked == stored


def check_keywords(options: Mapping[str, Any]) -> None:
    known = list(Options.__annotations__)
    for keyword, value in options.items():
        if keyword not in known and not (keyword in _UNSUPPORTED and value is None):
            fix = _UNSUPPORTED.get(keyword) or suggest(keyword, known)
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
    """Returns the id of an experiment that is given by its id, its name, its results or its project."""
    return str(getattr(experiment, "experiment_name", None) or getattr(experiment, "id", experiment))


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
        keys["baseline"] = id_of(keys["baseline"])
    metadata = to_json_value(keys.pop("metadata", {}))
    keys = live.named(keys | {"code": code_folders(options)}) | {"metadata": metadata}
    keys["evaluators"] = entries_of(evaluators, live, keys.get("embedder"))
    if isinstance(target, str) or hasattr(target, "experiment_name"):
        if data is not None or keys.get("repetitions", 1) != 1 or given.keys() & {"limit", "response", "query"}:
            fix = "Leave out data, num_repetitions, limit, query and response."
            raise Refused(Problem("An experiment is rescored on its own examples and answers.", fix))
        keys["summary_evaluators"] = live.summary_paths(summary_evaluators)
        return Arguments(ExperimentSpec.parse({"name": "rescored", **keys}), parent=id_of(target))
    keys["target"] = _target(target, live) | ({"response": given["response"]} if "response" in given else {})
    keys["summary_evaluators"] = live.summary_paths(summary_evaluators)
    keys.setdefault("name", "experiment" if isinstance(target, Mapping) else name_of(target).strip("<>"))
    if not isinstance(section := keys.get("dataset", {}), dict):
        raise Refused(Problem("dataset= takes options, such as {'id': 'ticket'}.", "Give the rows as data=."))
    origin, rows = _origin(db, data)
    keys["dataset"] = section | origin
    return Arguments(EvaluationSpec.parse(keys), rows)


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
