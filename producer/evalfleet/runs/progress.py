"""Live progress on standard error: a bar on a terminal, one changing line in a notebook, and plain lines elsewhere."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from evalfleet.runs.control import STARTING, Control, Progress
from evalfleet_collector.formatting import money
from evalfleet_collector.present import console
from evalfleet_collector.store import rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment

LINE_SECONDS = 10
NEW_NOTE_SECONDS = 1


def at_rest(db: Database, experiment: Experiment) -> Progress:
    """Returns the progress of an experiment that has nothing in flight."""
    spend = rows.spend_of(db, experiment)
    cost = None if any(part.unpriced_calls for part in spend) else sum(part.cost for part in spend)
    return Progress(experiment.total, experiment.done, experiment.errored, 0, cost, "")


def _figures(progress: Progress) -> str:
    parts = [f"{progress.done:,}/{progress.total:,} done", f"{progress.errored:,} errored", f"{progress.rate:,.1f}/s"]
    parts.append(f"cost {money(progress.cost)}")
    if progress.seconds_left:
        parts.append(f"{console.duration(progress.seconds_left)} left")
    return ", ".join(parts)


class _Lines:
    def __init__(self) -> None:
        self._printed, self._subjects = time.monotonic(), {STARTING}

    def __call__(self, progress: Progress) -> None:
        subject, since = re.sub(r"\d", "", progress.note), time.monotonic() - self._printed
        if progress.done < progress.total and since > (LINE_SECONDS if subject in self._subjects else NEW_NOTE_SECONDS):
            self._printed = time.monotonic()
            self._subjects.add(subject)
            console.say(f"{_figures(progress)}. {progress.note}")


def _in_notebook(ipython: Any) -> Callable[[Progress], None]:
    line = ipython.display.display({"text/plain": STARTING}, raw=True, display_id=True)

    def update(progress: Progress) -> None:
        note = progress.note if progress.done < progress.total else ""
        line.update(
            {"text/plain": f"{progress.done:,}/{progress.total:,} done, {progress.errored:,} errored. {note}"}, raw=True
        )

    return update


@contextmanager
def shown(control: Control) -> Iterator[None]:
    with _display() as control.on_progress:
        yield


@contextmanager
def _display() -> Iterator[Callable[[Progress], None]]:
    if (ipython := sys.modules.get("IPython")) and hasattr(ipython.get_ipython(), "kernel"):
        yield _in_notebook(ipython)
        return
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich.console import Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    with Live(console=console.console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False) as live:

        def show(progress: Progress) -> None:
            line = Table.grid(padding=(0, 1))
            line.add_row(ProgressBar(progress.total, progress.done, width=16), console.text(_figures(progress)))
            live.update(Group(line, console.text(progress.note, "dim")), refresh=True)

        yield show
