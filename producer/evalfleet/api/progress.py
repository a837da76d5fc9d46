"""Progress for a call from Python: one line that changes in a notebook, and the command's display elsewhere."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from evalfleet.runs import progress as on_terminal
from evalfleet.runs.control import Progress


@contextmanager
def shown() -> Iterator[Callable[[Progress], None]]:
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        with on_terminal.shown() as show:
            yield show
        return
    line = ipython.display.display({"text/plain": "Starting."}, raw=True, display_id=True)

    def update(progress: Progress) -> None:
        note = progress.note if progress.done < progress.total else ""
        line.update(
            {"text/plain": f"{progress.done:,}/{progress.total:,} done, {progress.errored:,} errored. {note}"}, raw=True
        )

    yield update
