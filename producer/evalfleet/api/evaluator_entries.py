"""Turns the evaluators that are given in Python into the entries of an experiment file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from evalfleet.api.live import LiveCode
from evalfleet.plans.builder import public_evaluators
from evalfleet_shared.json_values import as_list
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.user_code import name_of, numbered

_STEP_OPTIONS = ("key", "threshold", "contexts")


@dataclass(frozen=True)
class EvaluatorConfig:
    """An evaluator and its options, for `evaluate`."""

    name: str
    options: dict[str, Any]
    prepare_data: Callable[..., Any] | None = None
    fallback_embedder: str | None = None


def built_in_types() -> dict[str, type[Evaluator]]:
    return {name: kind for name, kind in public_evaluators().items() if name not in ("function", "prepare_data")}


def entries_of(evaluators: Any, live: LiveCode, embedder: str | None) -> list[Any]:
    entries: list[Any] = []
    keys: set[str] = set()
    for given in as_list(evaluators):
        if isinstance(given, str | Mapping):
            entries.append(live.named(given))
        elif hasattr(given, "evalfleet_built_in"):  # `evaluators.bleu`, not called
            entries.append(given.evalfleet_built_in)
        else:
            config = given if isinstance(given, EvaluatorConfig) else EvaluatorConfig("function", {"path": given})
            entries.append(_own(config, live, keys) if config.name == "function" else _built_in(config, live, embedder))
    return entries


def _own(config: EvaluatorConfig, live: LiveCode, keys: set[str]) -> dict[str, Any]:
    options = dict(config.options)
    if not isinstance(function := options["path"], str):
        options["path"] = live.path_of(function)
        # Lambdas, and the functions that one factory makes, share a name.
        options["key"] = options.get("key") or numbered(name_of(function), keys)
        keys.add(options["key"])
    return {"function": live.named(options)}


def _built_in(config: EvaluatorConfig, live: LiveCode, embedder: str | None) -> dict[str, Any]:
    options = live.named(config.options)
    if config.fallback_embedder and not embedder:
        options.setdefault("embedder", config.fallback_embedder)
    if config.prepare_data is None:
        return {config.name: options}
    own = {name: options.pop(name) for name in _STEP_OPTIONS if name in options}
    path = live.named(config.prepare_data)
    return {"prepare_data": {"path": path, "evaluator": config.name, "options": options, **own}}
