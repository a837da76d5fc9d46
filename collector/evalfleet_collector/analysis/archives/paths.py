"""Tells the path of an archive from the other things that a baseline can be."""

import os
from contextlib import suppress
from pathlib import Path

import yaml

from evalfleet_collector.analysis.archives.format import SUFFIX


def archive_path(choice: str) -> Path | None:
    """Returns the file that a baseline names, or None for a keyword, an id or a name."""
    if choice.startswith("{"):
        with suppress(yaml.YAMLError, RecursionError):
            match yaml.safe_load(choice):
                case {"file": str(file), **others} if not others:
                    return expanded(file)
    is_file = ("." in choice or os.sep in choice) and os.path.isfile(choice)  # noqa: PTH113 (a long name makes Path raise)
    return expanded(choice) if is_file or choice.lower().endswith(SUFFIX) else None


def expanded(file: str) -> Path:
    return Path(os.path.expanduser(file))  # noqa: PTH111 (Path raises for an unknown user)
