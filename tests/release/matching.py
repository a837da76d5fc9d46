"""Compares what this version does with what a release did. A later version may add keys, and may reword prose."""

import json
import math
from pathlib import Path

from release.corrections import corrected

RELEASED = Path(__file__).with_name("released")

# In a recorded document, these stand for any value of the type.
TEXT, NUMBER = "<any text>", "<any number>"
# The only key of a mapping whose list must be found in the same order, perhaps among new entries.
IN_ORDER = "<in this order>"

PROSE = frozenset({"reason", "message", "title", "cause", "error", "comment", "limited_by", "detail", "trouble"})
PROSE |= {"notes", "problems", "warnings", "comments"}
TIMES = frozenset({"latency", "duration", "seconds", "started_at", "created_at", "finished_at", "execution_time"})


def releases_with(name):
    """The folder of each release that recorded this file."""
    return sorted(path.parent for path in RELEASED.glob(f"*/{name}"))


def masked(value, keys, hidden=False):
    """Keeps only the type of each text and number that is under one of the keys."""
    if isinstance(value, dict):
        if value.get("part") == "dataset":  # a comparison says in words how two datasets differ
            keys = {*keys, "what", "base", "candidate"}
        return {key: masked(inner, keys, hidden or key in keys) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [masked(inner, keys, hidden) for inner in value]
    if not hidden or value is None or isinstance(value, bool):
        return value
    return TEXT if isinstance(value, str) else NUMBER


def differences(now, then, path=""):
    """Yields a line for each thing that was removed or changed."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key not in now:
                yield f"{path}/{key} is gone"
            elif key == IN_ORDER:
                if [entry for entry in now[key] if entry in value] != value:
                    yield f"{path} was {value}, and is {now[key]}"
            elif key == "required" or key.endswith(" requires"):
                # Less may be required, of a file or of a command.
                # A key of the file that took no mapping may gain one, with keys of its own.
                if "object" in then.get("types", ["object"]) and not set(now[key]) <= set(value):
                    yield f"{path} required {value}, and requires {now[key]}"
            else:
                yield from differences(now[key], value, f"{path}/{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        for place, pair in enumerate(zip(now, then, strict=True)):
            yield from differences(*pair, f"{path}/{place}")
    elif not _same(now, then, path):
        yield f"{path} was {then!r:.300}, and is {now!r:.300}"


def _same(now, then, path):
    if path.endswith("/repeatable") and now is True:  # an option may come to be repeatable
        return True
    is_fraction = isinstance(then, float) or (type(then) is int and path.endswith("cost"))
    if is_fraction and type(now) in (int, float):
        return math.isclose(now, then, rel_tol=1e-6, abs_tol=1e-12)
    return type(now) is type(then) and now == then


def assert_as_released(now, path):
    __tracebackhide__ = True
    name = path.relative_to(RELEASED).as_posix()
    then = corrected(json.loads(path.read_text(encoding="utf-8")), name)
    found = list(differences(json.loads(json.dumps(now)), then))
    assert not found, "\n".join([f"{len(found)} differences from {name}:", *found[:60]])
