"""Turns the evaluators that are given in Python into the entries of an experiment file."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from evalfleet.api.live import LiveCode, name_of, numbered
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.registry import evaluator_types

_OF_THE_STEP = ("key", "threshold", "contexts")


@dataclass(frozen=True)
class Chosen:
    """An evaluator and its options, for `evaluate`."""

    name: str
    options: dict[str, Any]
    prepare_data: Callable[..., Any] | None = None
    fallback_embedder: str | None = None


def built_in_types() -> dict[str, type[Evaluator]]:
    internal = ("function", "prepare_data", "pairwise_")
    return {name: kind for name, kind in evaluator_types().items() if not name.startswith(internal)}


def listed(given: Any) -> list[Any]:
    """One may be given in place of a list of one."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]


def entries_of(evaluators: Any, live: LiveCode, embedder: str | None) -> list[Any]:
    entries: list[Any] = []
    keys: set[str] = set()
    for given in listed(evaluators):
        if isinstance(given, str | Mapping):
            entries.append(live.named(given))
        elif hasattr(given, "chooses"):  # `evaluators.bleu`, not called
            entries.append(given.chooses)
        else:
            chosen = given if isinstance(given, Chosen) else Chosen("function", {"path": given})
            entries.append(_own(chosen, live, keys) if chosen.name == "function" else _built_in(chosen, live, embedder))
    return entries


def _own(chosen: Chosen, live: LiveCode, keys: set[str]) -> dict[str, Any]:
    options = dict(chosen.options)
    if not isinstance(function := options["path"], str):
        options["path"] = live.path_of(function)
        # Lambdas, and the functions that one factory makes, share a name.
        options["key"] = options.get("key") or numbered(name_of(function), keys)
        keys.add(options["key"])
    return {"function": live.named(options)}


def _built_in(chosen: Chosen, live: LiveCode, embedder: str | None) -> dict[str, Any]:
    options = live.named(chosen.options)
    if chosen.fallback_embedder and not embedder:
        options.setdefault("embedder", chosen.fallback_embedder)
    if chosen.prepare_data is None:
        return {chosen.name: options}
    own = {name: options.pop(name) for name in _OF_THE_STEP if name in options}
    path = live.named(chosen.prepare_data)
    return {"prepare_data": {"path": path, "evaluator": chosen.name, "options": options, **own}}
