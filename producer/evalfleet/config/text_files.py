"""Reads the texts that an experiment keeps in files of their own, such as prompts and criteria."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalfleet_shared.errors import KeyPath, Problem, Refused, unreadable_file
from evalfleet_shared.json_values import MAX_ROW_BYTES

TARGET_TEXTS = ("prompt", "system")
USER_TEXTS = ("instructions",)
EVALUATOR_TEXTS = ("criteria",)


def file_named_by(value: object) -> str | None:
    """Returns the path in `{file: PATH}`."""
    path = value.get("file") if isinstance(value, dict) and len(value) == 1 else None
    return path if isinstance(path, str) else None


def read_texts(values: dict[str, Any], folder: Path) -> list[Problem]:
    """Puts each file's text in place of its `{file: PATH}`, and returns what is wrong."""
    problems = []
    for section, key in _places(values):
        try:
            section[key[-1]] = _text(section[key[-1]], folder, key)
        except Refused as refusal:
            problems += refusal.problems
    return problems


def text_of(path: Path, key: KeyPath) -> str:
    """Raises Refused."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_ROW_BYTES + 1)
    except OSError as error:
        raise Refused(unreadable_file(path, error, key)) from None
    except ValueError:
        raise Refused(Problem(f"{path} is not UTF-8 text.", "Save it as UTF-8.", key=key)) from None
    if len(text) > MAX_ROW_BYTES:
        fix = "Fetch the part that each item needs with a function."
        raise Refused(Problem(f"{path} is larger than {MAX_ROW_BYTES >> 20} MiB.", fix, key=key))
    return text


def _places(values: dict[str, Any]) -> Iterator[tuple[dict[Any, Any], KeyPath]]:
    sections: list[tuple[object, KeyPath, tuple[str, ...]]] = [(values.get("target"), ("target",), TARGET_TEXTS)]
    sections.append((values.get("user"), ("user",), USER_TEXTS))
    entries = values.get("evaluators")
    for index, entry in enumerate(entries if isinstance(entries, list) else ()):
        for name, options in entry.items() if isinstance(entry, dict) else ():
            sections.append((options, ("evaluators", index, name), EVALUATOR_TEXTS))
            if isinstance(options, dict):  # `prepare_data` wraps another evaluator
                sections.append((options.get("options"), ("evaluators", index, name), EVALUATOR_TEXTS))
    for section, key, names in sections:
        if isinstance(section, dict):
            yield from ((section, (*key, name)) for name in names if name in section)


def _text(given: object, folder: Path, key: KeyPath) -> object:
    if isinstance(given, str) and (name := _mistaken_for_file(given, folder)):
        what = "is the name of a file, which would be sent in place of its text."
        raise Refused(Problem(what, f"Write {{file: {name}}}.", key=key))
    if not isinstance(given, dict):
        return given
    if (name := file_named_by(given)) is None:
        fix = "Put a text that starts with { in quotes."
        raise Refused(Problem("should be a text, or {file: PATH}.", fix, key=key))
    path = folder / os.path.expanduser(name)  # noqa: PTH111 (Path raises for a name such as ~$prompt.txt)
    text = text_of(path, key).rstrip("\n")  # whether a file ends in a newline is its editor's choice
    if "\0" in text:
        raise Refused(Problem(f"{path} is not UTF-8 text.", "Save it as UTF-8.", key=key))
    if not text.strip():
        raise Refused(Problem(f"{path} is empty.", "Fill it in, or leave the key out.", key=key))
    return text


def _mistaken_for_file(text: str, folder: Path) -> str | None:
    name = text.removeprefix("file://").removeprefix("file:").removeprefix("@").strip()
    if "\n" in name or "{{" in name or not os.path.splitext(name)[1]:  # noqa: PTH122
        return None
    is_file = text.startswith("file://") or os.path.isfile(folder / name)  # noqa: PTH113 (a long text makes Path raise)
    return name if is_file else None
