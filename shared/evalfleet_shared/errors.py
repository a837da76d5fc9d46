"""The exceptions that reach users."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from pydantic_core import ValidationError

from evalfleet_shared.json_values import MAX_DEPTH

KeyPath = tuple[str | int, ...]

_SEPARATORS = re.compile(r"[-_\s]")
_NUMBER = re.compile(r"\d+")
_RANDOM_ID = re.compile(r"[0-9a-f]{8}")
_SHORT, _LONG = 4, 8  # letters


def is_within(key: KeyPath, outer: KeyPath) -> bool:
    return key[: len(outer)] == outer


class EvalfleetError(Exception):
    """The root of every exception that evalfleet raises on purpose."""


@dataclass(frozen=True)
class Problem:
    """One thing wrong with the user's input."""

    what: str
    fix: str = ""
    where: str = ""
    key: KeyPath = ()  # in the experiment file; its loader turns this into a line

    def __str__(self) -> str:
        location = [part for part in (self.where, ".".join(map(str, self.key))) if part]
        return " ".join([*(f"{part}:" for part in location), self.what, self.fix]).strip()


class Refused(EvalfleetError, ValueError):
    """The input is wrong, and nothing was paid for."""

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = [Problem(problem) if isinstance(problem, str) else problem for problem in problems]
        super().__init__("\n".join(map(str, self.problems)))


def suggest(name: str, known: Iterable[str]) -> str:
    """Returns a likely fix for a name that is not among the known ones."""
    names = list(known)
    if meant := closest(name, names) or _completion(name, names):
        return f"Did you mean {meant!r}?"
    return f"Choose from: {listing(names)}." if names else ""


def listing(names: Iterable[str], most: int = 60) -> str:
    """Says how many are left out, so that a name is not taken to be missing."""
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if every[most:] else "")


def closest(name: str, known: Iterable[str]) -> str | None:
    """Returns the known name that differs only by case, separators, a plural or a slip of the fingers."""
    given = _letters(name)
    distances = {each: edits for each in known if (edits := _edits(given, _letters(each))) is not None}
    return min(distances, key=distances.__getitem__, default=None)


def _letters(name: str) -> str:
    return _SEPARATORS.sub("", name.casefold())


def _singular(name: str) -> str:
    return re.sub("ies$", "y", name).removesuffix("s")


def _edits(given: str, known: str) -> int | None:
    """Returns how many edits lie between two names, or None if they are different names."""
    from rapidfuzz.distance import OSA  # two swapped letters are one edit

    if given == known:
        return 0
    if _singular(given) == _singular(known):
        return 1
    shorter, longer = sorted((len(given), len(known)))
    # `v1` is no typo of `v2`, nor `cost` of `host`.
    is_renumbered = _NUMBER.sub("0", given) == _NUMBER.sub("0", known) and not _RANDOM_ID.search(known)
    is_other_word = longer <= _SHORT and given[:1] != known[:1] and sorted(given) != sorted(known)
    if is_renumbered or is_other_word or longer < 3:
        return None
    allowed = 2 if shorter >= _LONG else 1
    edits = OSA.distance(given, known, score_cutoff=allowed)
    return edits if edits <= allowed else None


def _completion(name: str, known: list[str]) -> str | None:
    """Returns the only name that starts with this one, as `exact_match` does with `exact`."""
    longer = {each for each in known if len(name) >= 4 and each.casefold().startswith(name.casefold())}
    return longer.pop() if len(longer) == 1 else None


def unreadable_file(path: Path, error: OSError, key: KeyPath = ()) -> Problem:
    """Describes a file that cannot be read. With a `key`, the path is that key's value in the experiment file."""
    fix = "Paths are relative to the experiment file." if key and isinstance(error, FileNotFoundError) else ""
    with suppress(OSError):
        if meant := _file_like(path):
            fix = f"Did you mean {meant!r}?"
    return Problem(f"cannot read {path} ({error.strerror}).", fix, key=key)


def _file_like(path: Path) -> str | None:
    """Stems and suffixes are compared apart, since a shared suffix makes any two short names look alike."""
    neighbours = sorted(file for file in path.parent.iterdir() if file != path)
    same_suffix = {file.stem: file.name for file in neighbours if file.suffix.lower() == path.suffix.lower()}
    if stem := closest(path.stem, same_suffix):
        return same_suffix[stem]
    same_stem = {file.suffix: file.name for file in neighbours if file.stem == path.stem}
    return same_stem.get(closest(path.suffix, same_stem) or "") or _completion(path.name, [*same_stem.values()])


_MESSAGES = {
    "missing": "is required.",
    "model_type": "should be a mapping of keys to values.",
    "dict_type": "should be a mapping of keys to values.",
    "list_type": "should be a list, as in [a, b].",
    "string_type": "should be text, in quotes if need be.",
    "int_parsing": "should be a whole number, in digits alone.",
    "float_parsing": "should be a number, such as 0.25, with no unit or comma.",
}
_SECRET_KEYS = re.compile(r"api.?key|key|token|bearer|password|secret|authorization|webhook(_url)?", re.IGNORECASE)
_UNION_BRANCH = re.compile(r"str|int|float|bool|\S+\[.*\]")  # pydantic puts these among the keys


def problems_in(error: ValidationError, known_keys: Iterable[str] | type, under: KeyPath = ()) -> Iterator[Problem]:
    """Returns pydantic's errors in plain words. Values are left out, since one may be a misplaced secret.

    Given the model in place of its keys, it suggests the keys of the section that has the error.
    """
    problems: dict[KeyPath, Problem] = {}
    misspelt: set[KeyPath] = set()
    for detail in error.errors():
        location = tuple(part for part in detail["loc"] if not _UNION_BRANCH.fullmatch(str(part)))
        if detail["type"] == "extra_forbidden":
            section, name = detail["loc"][:-1], str(detail["loc"][-1])
            keys = _keys_at(known_keys, section) if isinstance(known_keys, type) else list(known_keys)
            if meant := closest(name, keys):
                misspelt.add((*under, *section, meant))
            problem = _unknown_key(name, keys, (*under, *section))
        else:
            message = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
            what = _MESSAGES.get(detail["type"], message if message.endswith((".", "?")) else f"{message}.")
            wants_keys = detail["type"] == "model_type" and isinstance(known_keys, type)
            fix = f"Its keys are: {', '.join(_keys_at(known_keys, location))}." if wants_keys else ""
            problem = Problem(what, fix, key=(*under, *location))
        problems.setdefault(problem.key, problem)
    return (p for p in problems.values() if not (p.key in misspelt and p.what == _MESSAGES["missing"]))


def _unknown_key(name: str, keys: list[str], section: KeyPath) -> Problem:
    name, *joined_value = re.split("[:=]", name, maxsplit=1)
    from_environment = [key for key in keys if key.endswith("_env")]
    if joined_value:
        fix = "Write a colon and a space between a key and its value."
    elif _SECRET_KEYS.fullmatch(name) and (from_environment or name != "key"):
        fix = f"Secrets stay out of this file: name a variable in {' or '.join(from_environment) or 'a *_env key'}."
    else:
        fix = suggest(name, keys)
    return Problem("unknown key.", fix, key=(*section, name))


def _keys_at(model: Any, section: KeyPath) -> list[str]:
    for part in section:
        if field := model.model_fields.get(part):
            model = _model_in(field.annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> Any:
    if isinstance(annotation, type) and hasattr(annotation, "model_fields"):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def too_deep(where: str) -> Refused:
    return Refused(Problem(f"this is nested more than {MAX_DEPTH} levels deep.", where=where))


def repeated_name(name: object, where: str) -> Refused:
    return Refused(Problem(f"the name {name!r} is repeated.", "Rename or remove one of them.", where))
