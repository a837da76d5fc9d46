"""The built-in evaluators, as functions of their options: `evaluators.bleu(tokenize="zh")`.

Each also takes `prepare_data`, a function of (run, example) that returns `prediction`, `reference` and `input`.
"""

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any

from evalfleet.api.evaluator_entries import EvaluatorConfig, built_in_types
from evalfleet_shared.errors import Problem, Refused, suggest

_LANGCHAIN_EMBEDDER = "text-embedding-ada-002"


def function(function: object, /, **options: Any) -> EvaluatorConfig:
    """Your own evaluator, with options: `key`, `threshold`, `higher_is_better`, `metrics`, `contexts`, `timeout`."""
    return EvaluatorConfig("function", {"path": function, **options})


def LangChainStringEvaluator(
    evaluator: str, *, config: Mapping[str, Any] | None = None, prepare_data: Callable[..., Any] | None = None
) -> EvaluatorConfig:
    """`exact_match`, `string_distance` or `embedding_distance`, with LangChain's options and metric keys."""
    name, options = getattr(evaluator, "value", evaluator), dict(config or {})
    if name not in ("exact_match", "string_distance", "embedding_distance"):
        fix = "For a judge, use evaluators.rubric(criteria=...) or evaluators.equivalence()."
        what = f"LangChainStringEvaluator has exact_match, string_distance and embedding_distance, not {name!r}."
        raise Refused(Problem(what, fix))
    if name == "exact_match":
        return EvaluatorConfig(name, options, prepare_data)
    usual = "jaro_winkler" if name == "string_distance" else "cosine"
    distance = options.pop("distance_metric", None) or options.get("distance") or usual
    options["distance"] = distance = getattr(distance, "value", distance)
    if name == "string_distance":
        return EvaluatorConfig(name, {"key": f"{distance}_distance", **options}, prepare_data)
    if (embeddings := options.pop("embeddings", None)) is not None:
        options["embedder"] = getattr(embeddings, "model", embeddings)
        if not isinstance(options["embedder"], str):
            raise Refused(Problem("`embeddings` names no model.", "Give the model's name, as text."))
    return EvaluatorConfig(
        name, {"key": f"embedding_{distance}_distance", **options}, prepare_data, _LANGCHAIN_EMBEDDER
    )


def __getattr__(name: str) -> Callable[..., EvaluatorConfig]:
    if name.startswith("_") or name not in built_in_types():
        fix = "" if name.startswith("_") else suggest(name, sorted(built_in_types()))
        raise AttributeError(f"There is no evaluator {name!r}. {fix}")
    kind = built_in_types()[name]
    defaults = {field.alias or option: field for option, field in kind.model_fields.items()}

    def configure(*, prepare_data: Callable[..., Any] | None = None, **options: Any) -> EvaluatorConfig:
        if unknown := [option for option in options if option not in defaults]:
            raise Refused(Problem(f"{name} has no option {unknown[0]!r}.", suggest(unknown[0], defaults)))
        return EvaluatorConfig(name, options, prepare_data)

    parameters = [
        Parameter(option, Parameter.KEYWORD_ONLY, default=Parameter.empty if field.is_required() else field.default)
        for option, field in defaults.items()
    ]
    signature = Signature([*parameters, Parameter("prepare_data", Parameter.KEYWORD_ONLY, default=None)])
    configure.__name__, configure.__qualname__, configure.__doc__ = name, name, kind.__doc__
    vars(configure).update(__signature__=signature, evalfleet_built_in=name)
    return configure


def __dir__() -> list[str]:
    return sorted(["LangChainStringEvaluator", "function", *built_in_types()])
