"""The entries under `evaluators`."""

from typing import Any

from pydantic import ValidationError

from evalfleet_shared.errors import KeyPath, Problem, Refused, problems_in, suggest
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.registry import evaluator_types


def public_evaluators() -> dict[str, type[Evaluator]]:
    """Without those that only a comparison makes."""
    return {name: kind for name, kind in sorted(evaluator_types().items()) if not name.startswith("pairwise_")}


def evaluator_from(entry: Any, place: KeyPath) -> Evaluator:
    """Raises Refused."""
    if isinstance(entry, str):
        entry = {entry: None}
    if not isinstance(entry, dict) or len(entry) != 1:
        fix = "Indent its options under its name, as in `- bleu: {threshold: 0.3}`."
        raise Refused(Problem("should be a name, or one name with its options.", fix, key=place))
    [(name, options)] = entry.items()
    if (kind := evaluator_types().get(name)) is None:
        fix = f'For your own, write `- function: "{name}"`.' if ":" in name else suggest(name, public_evaluators())
        raise Refused(Problem(f"there is no evaluator {name!r}.", fix, key=place))
    try:
        return kind.model_validate({} if options is None else options)
    except ValidationError as error:
        raise Refused(*problems_in(error, kind, (*place, name))) from None


def keys_of(evaluator: Evaluator) -> set[str]:
    return {evaluator.key, *(info.key for info in evaluator.metrics())}
