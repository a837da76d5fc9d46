"""What the binary formats ask of the file and of the installation."""

from importlib.util import find_spec
from pathlib import Path

from evalfleet_shared.errors import Problem, Refused


def check_readable(path: Path, module: str, extra: str) -> None:
    if path.suffix.lower() == ".gz":
        raise Refused(Problem("is compressed twice.", f"Unpack it, and name the .{extra} file.", str(path)))
    if find_spec(module) is None:
        raise Refused(Problem(f"reading it needs {module}.", f"Install evalfleet[{extra}].", str(path)))
