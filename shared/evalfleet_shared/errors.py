"""The exceptions that reach users."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import ValidationError

KeyPath = tuple[str | int, ...]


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
        place = [part for part in (self.where, ".".join(map(str, self.key))) if part]
        return " ".join([*(f"{part}:" for part in place), self.what, self.fix]).strip()


class Refused(EvalfleetError, ValueError):
    """The input is wrong, and nothing was paid for."""

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = [Problem(problem) if isinstance(problem, str) else problem for problem in problems]
        super().__init__("\n".join(map(str, self.problems)))


def suggest(name: str, known: Iterable[str]) -> str:
    """A likely fix for a name that is not among the known ones."""
    names = list(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names[:40])}." if names else ""


def unreadable(path: Path, error: OSError, key: KeyPath = ()) -> Problem:
    """With a `key`, the path is that key's value in the experiment file."""
    fix = "Paths are relative to the experiment file." if key and isinstance(error, FileNotFoundError) else ""
    with suppress(OSError):
        neighbours = [file.name for file in path.parent.iterdir() if file != path]
        if close := difflib.get_close_matches(path.name, neighbours, n=1, cutoff=0.75):
            fix = f"Did you mean {close[0]!r}?"
    return Problem(f"cannot read {path} ({error.strerror}).", fix, key=key)


def problems_in(error: ValidationError, known_keys: Iterable[str], under: KeyPath = ()) -> Iterator[Problem]:
    """Pydantic's findings in plain words. Values are left out, since one may be a misplaced secret."""
    for finding in error.errors():
        key = (*under, *finding["loc"])
        if finding["type"] == "extra_forbidden":
            yield Problem("unknown key.", suggest(str(key[-1]), known_keys), key=key)
        elif finding["type"] == "missing":
            yield Problem("is required.", key=key)
        elif finding["type"] == "model_type":
            yield Problem("should be a mapping of keys to values.", key=key)
        else:
            yield Problem(finding["msg"].removeprefix("Value error, ").rstrip(".?") + ".", key=key)
