"""Reads the `matrix` key: which keys it varies, and the label and the value of each choice."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import PurePath
from typing import Any, NamedTuple

from evalfleet.config.text_files import file_named_by
from evalfleet.config.variables import expand_variables
from evalfleet_shared.errors import KeyPath, Problem, Refused
from evalfleet_shared.json_values import as_text

MAX_COMBINATIONS = 64

_SHARED_KEYS = ("name", "matrix", "budget", "schedule")
_SECTIONS = ("target", "user", "models", "dataset", "contexts")


class Choice(NamedTuple):
    key: str  # dotted, as for --set
    label: str
    value: Any
    place: KeyPath  # in a list it is a number, since a value that is refused may be a secret


def choices_in(matrix: object) -> dict[str, list[Choice]]:
    """Returns each key's choices. Raises Refused."""
    if not isinstance(matrix, dict) or not matrix:
        fix = "Write `target.model: [small, large]` under it."
        raise Refused(Problem("should map each key that varies to its values.", fix, key=("matrix",)))
    choices, problems = {}, []
    for key, given in matrix.items():
        try:
            choices[key] = _choices(key, given)
        except ValueError as error:
            problems.append(Problem(str(error), key=("matrix", key)))
    if problems:
        raise Refused(*problems)
    return choices


def combinations(choices: dict[str, list[Choice]]) -> Iterator[tuple[Choice, ...]]:
    """Raises Refused if there are too many."""
    if (count := math.prod(map(len, choices.values()))) > MAX_COMBINATIONS:
        what = f"makes {count:,} combinations, and the limit is {MAX_COMBINATIONS}."
        raise Refused(Problem(what, "Vary fewer keys at a time.", key=("matrix",)))
    return product(*choices.values())


def _choices(key: str, given: object) -> list[Choice]:
    if not all(key.split(".")):
        raise ValueError("is not a key. Write it as for --set, such as target.model.")
    if (first := key.partition(".")[0]) in _SHARED_KEYS:
        raise ValueError(f"cannot vary, since all the variants share one `{first}`.")
    if not isinstance(given, list | dict) or not given:
        raise ValueError("should be a list of values, or a mapping of labels to values.")
    if isinstance(given, list):
        choices = [Choice(key, label_of(key, value), value, ("matrix", key, at)) for at, value in enumerate(given)]
    else:
        _check_labels(key, given)
        choices = [Choice(key, label, value, ("matrix", key, label)) for label, value in given.items()]
    [(label, count)] = Counter(choice.label for choice in choices).most_common(1)
    if count > 1:
        raise ValueError(f"has {label!r} twice. Remove one, or give each a label, as in {{first: ..., second: ...}}.")
    return choices


def _check_labels(key: str, given: dict[str, Any]) -> None:
    if file_named_by(given) is not None:
        raise ValueError("names a file where its labels should be. Write {LABEL: {file: NAME}}, or a list of files.")
    if key in _SECTIONS and (inner := next((label for label in given if isinstance(given[label], list)), None)):
        raise ValueError(f"takes labels, not further keys. Write `{key}.{inner}: [...]` as one key.")
    if not all(label.strip() for label in given):
        raise ValueError("has a blank label.")


def label_of(key: str, value: object) -> str:
    """Raises ValueError."""
    if (file := file_named_by(value)) is not None:
        return PurePath(file).stem
    if isinstance(value, list | dict):
        raise ValueError("has a value that cannot be its own label. Give each one, as in {first: ..., second: ...}.")
    problems: list[Problem] = []  # they are reported with the value itself
    filled = expand_variables(value, problems, tuple(key.split(".")))
    return as_text(value if problems else filled) or "none"
