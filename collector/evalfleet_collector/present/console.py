"""Standard output and error. Users' and models' text is never read as markup or as control codes."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TextIO

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.text import Text

from evalfleet_shared.errors import Problem, Refused

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_ESCAPED_IN_JSON = re.compile(_CONTROL.pattern + r"|[\u2028\u2029\ud800-\udfff]")
_PIPE_WIDTH = 160


def _discard(stream: IO[str]) -> None:
    """Silences a stream whose reader has gone, as after `| head`. The command goes on, and its exit code stands."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _Console(Console):
    def on_broken_pipe(self) -> None:
        _discard(self.file)


def console(stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return _Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, width=None if is_terminal else _PIPE_WIDTH
    )


def text(value: object, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(value)), style)


def say(message: str, label: str | None = None) -> None:
    """Prints to standard error."""
    prefix = (f"{label}: " if label else "", "bold yellow" if label == "warning" else "bold red")
    console(stderr=True).print(Text.assemble(prefix, text(message)), soft_wrap=True)


def print_json(document: Any) -> None:
    """Writes each character as itself where the output is UTF-8, unless it could act on a terminal or end a line."""
    with output_to(None) as out:
        is_utf8 = (out.encoding or "").lower().replace("-", "") == "utf8"
        written = json.dumps(to_jsonable_python(document, inf_nan_mode="null"), indent=2, ensure_ascii=not is_utf8)
        print(_ESCAPED_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", written), file=out)


@contextmanager
def output_to(path: Path | None) -> Iterator[TextIO]:
    """Opens the file, or else yields standard output."""
    if path is None:
        try:
            yield sys.stdout
            sys.stdout.flush()
        except BrokenPipeError:
            _discard(sys.stdout)
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise Refused(Problem(f"cannot be written ({error.strerror}).", where=str(path))) from None


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"
