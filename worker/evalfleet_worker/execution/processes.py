"""Finds and ends processes. It never reaps one: whoever started it is still to learn how it ended."""

import threading
import time
from collections.abc import Callable, Container
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil  # imported where it is used, since most runs never give a call up

GRACE_SECONDS = 2  # between SIGTERM and SIGKILL
_HELPERS = ("multiprocessing.resource_tracker", "multiprocessing.forkserver")

_endings: set[Callable[[], None]] = set()


def is_descendant(pid: int) -> bool:
    """Returns whether it runs, and descends from this process, as an unrelated one that took its id would not."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return _is_running(process) and psutil.Process() in process.parents()
    return False


def started_since(moment: float, known: Container[int]) -> list[int]:
    """Returns this process's running children that are not known, and are no older than that."""
    import psutil

    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            # A start time is exact only to the second.
            if child.pid not in known and child.create_time() > moment - 1 and _is_running(child):
                command = " ".join(child.cmdline())
                found += [] if any(helper in command for helper in _HELPERS) else [child.pid]
    return found


def end(pids: list[int], closers: list[Callable[[], None]]) -> None:
    """Ends the processes and their descendants, and calls the closers, which may block. It returns at once."""
    import psutil

    family: list[psutil.Process] = []
    for pid in pids:
        with suppress(psutil.Error):
            parent = psutil.Process(pid)
            family += [parent, *parent.children(recursive=True)]
    _endings.add(ending := partial(_kill_after, time.monotonic() + GRACE_SECONDS, family))

    def run() -> None:
        ending()
        _endings.discard(ending)

    with suppress(RuntimeError):  # the interpreter is exiting, and `finish` follows
        for job in (*closers, run):
            threading.Thread(target=job, name="evalfleet-children", daemon=True).start()
    for process in family:
        with suppress(psutil.Error):
            process.terminate()


def finish() -> None:
    """Returns once every process that is being ended has been."""
    for ending in list(_endings):
        ending()


def _kill_after(deadline: float, family: "list[psutil.Process]") -> None:
    import psutil

    while any(map(_is_running, family)) and time.monotonic() < deadline:
        time.sleep(0.02)
    for process in filter(_is_running, family):
        with suppress(psutil.Error):
            for each in (*process.children(recursive=True), process):
                with suppress(psutil.Error):
                    each.kill()


def _is_running(process: "psutil.Process") -> bool:
    import psutil

    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
