"""Makes a spec of an experiment's keys or, where they have a `matrix`, one for each combination."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from evalfleet.config.matrix import Choice, choices_in, combinations
from evalfleet.config.overrides import Override, has_value, set_value
from evalfleet_shared.errors import KeyPath, Problem, Refused, is_within
from evalfleet_shared.json_values import as_text, digest
from evalfleet_shared.spec.experiment import MAX_NAME_LENGTH, ExperimentSpec

_MAX_LABEL_IN_NAME = 40


@dataclass(frozen=True)
class Variant:
    """One combination. Without a matrix there is one variant, with no labels."""

    spec: ExperimentSpec
    labels: dict[str, str] = field(default_factory=dict)  # by the key that varies
    places: dict[KeyPath, KeyPath] = field(default_factory=dict)  # where in the matrix each such key got its value

    @property
    def own_spec(self) -> ExperimentSpec:
        """It has the name of the variant's own history, which does not depend on the order of the matrix's keys."""
        if not self.labels:
            return self.spec
        endings = Counter(key.rpartition(".")[2] for key in self.labels)
        parts = []
        for key, label in sorted(self.labels.items()):
            ending = key.rpartition(".")[2]
            parts.append(f"{key if endings[ending] > 1 else ending}={_fitted(label, _MAX_LABEL_IN_NAME)}")
        return self.spec.model_copy(update={"name": _fitted(f"{self.spec.name}@{','.join(parts)}", MAX_NAME_LENGTH)})


def variants_of(
    values: dict[str, Any], parse: Callable[[dict[str, Any]], ExperimentSpec], overrides: Sequence[Override] = ()
) -> list[Variant]:
    """`overrides` have been applied to the values, and still hold inside what the matrix replaces. Raises Refused."""
    if values.get("matrix") is None:
        return [Variant(parse(values))]
    choices = _narrowed(choices_in(values["matrix"]), overrides)
    _check_sections(values, choices, overrides)
    inner = [each for each in overrides if any(each.dotted.startswith(f"{key}.") for key in choices)]
    variants = []
    refusals: list[tuple[dict[str, str], list[Problem]]] = []
    for combination in combinations(choices):
        own, places = deepcopy({key: value for key, value in values.items() if key != "matrix"}), {}
        labels = {choice.key: choice.label for choice in combination}
        try:
            for choice in sorted(combination, key=lambda choice: choice.key.count(".")):  # a section before its keys
                places[set_value(own, choice.key, deepcopy(choice.value), "matrix")] = choice.place
            for override in inner:
                set_value(own, override.dotted, deepcopy(override.value), "--set")
            variants.append(Variant(parse(own), labels, places))
            refusals.append((labels, []))
        except Refused as refusal:
            refusals.append((labels, relocated(refusal.problems, places)))
    if problems := merged(refusals):
        raise Refused(*problems)
    return variants


def relocated(problems: Iterable[Problem], places: dict[KeyPath, KeyPath]) -> list[Problem]:
    """Points each problem with a value that the matrix gave at that value."""

    def moved(problem: Problem) -> Problem:
        key = max((key for key in places if is_within(problem.key, key)), key=len, default=None)
        return problem if key is None else replace(problem, key=(*places[key], *problem.key[len(key) :]))

    return list(map(moved, problems))


def merged(by_variant: Sequence[tuple[dict[str, str], list[Problem]]]) -> list[Problem]:
    """Returns each problem once. One that only some variants have, for no reason that it shows, names them."""
    found: dict[Problem, list[dict[str, str]]] = {}
    for labels, problems in by_variant:
        for problem in dict.fromkeys(problems):
            found.setdefault(problem, []).append(labels)
    return [
        problem if len(sufferers) == len(by_variant) or problem.key[:1] == ("matrix",) else _naming(problem, sufferers)
        for problem, sufferers in found.items()
    ]


def described(labels: dict[str, str]) -> str:
    return ", ".join(f"{key}={_fitted(label, _MAX_LABEL_IN_NAME)}" for key, label in labels.items())


def _naming(problem: Problem, sufferers: list[dict[str, str]]) -> Problem:
    common = {key: label for key, label in sufferers[0].items() if all(each[key] == label for each in sufferers)}
    return replace(problem, what=f"with {described(common or sufferers[0])}: {problem.what}")


def _narrowed(choices: dict[str, list[Choice]], overrides: Sequence[Override]) -> dict[str, list[Choice]]:
    """Setting a key that varies picks one of its labels. Any other value would be replaced without a word."""
    picked = {override.dotted: as_text(override.value) or "none" for override in overrides}
    for key in picked.keys() & choices.keys():
        if not (kept := [choice for choice in choices[key] if choice.label == picked[key]]):
            labels = ", ".join(_fitted(choice.label, _MAX_LABEL_IN_NAME) for choice in choices[key])
            fix = f"Pick one of its labels ({labels}), or give it new values with --set 'matrix.{key}=[...]'."
            raise Refused(Problem("the matrix varies this key.", fix, f"--set {key}"))
        choices = choices | {key: kept}
    return choices


def _check_sections(values: dict[str, Any], varied: Iterable[str], overrides: Sequence[Override]) -> None:
    """A section that is set whole may hold a key that varies, as `dataset=a.csv` holds `dataset.path`."""
    for key, override in product(varied, overrides):
        if key.startswith(f"{override.dotted}.") and has_value(values, key, "matrix"):
            fix = f"Pick a label with --set {key}=LABEL, or give it new values with --set 'matrix.{key}=[...]'."
            raise Refused(Problem(f"the matrix varies {key}.", fix, f"--set {override.dotted}"))


def _fitted(text: str, limit: int) -> str:
    """Texts that differ still do when they are cut, or put on one line."""
    line = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    return text if line == text and len(text) <= limit else f"{line[: limit - 7]}~{digest(text)[:6]}"
