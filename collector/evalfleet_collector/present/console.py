"""Output. Users' and models' text is never read as markup, and never sends the terminal a control code."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TextIO

from pydantic_core import to_jsonable_python
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from evalfleet_shared.errors import Problem, Refused

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PIPE_WIDTH = 160


def _discard(stream: IO[str]) -> None:
    """Its reader has gone, as after `| head`. The command goes on, and its exit code stands."""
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
    return Text(_CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value)), style)


def say(message: str, label: str | None = None) -> None:
    """To standard error."""
    console(stderr=True).print(
        Text.assemble(*([(f"{label}: ", "bold red")] if label else []), text(message)), soft_wrap=True
    )


def table(*headings: str) -> Table:
    """A heading that starts with > is that of a column of figures."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
    for heading in headings:
        is_figure = heading.startswith(">")
        made.add_column(
            text(heading.removeprefix(">")),
            justify="right" if is_figure else "left",
            overflow="fold",
            no_wrap=is_figure,
        )
    return made


def print_json(document: Any) -> None:
    with output_to(None) as out:
        print(json.dumps(to_jsonable_python(document, inf_nan_mode="null"), indent=2), file=out)


@contextmanager
def output_to(path: Path | None) -> Iterator[TextIO]:
    """The file, or standard output."""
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
