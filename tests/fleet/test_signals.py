"""A signal's handler runs between any two lines of the main thread, so it must never wait for a lock."""

import sys

import pytest

# The command, which is sent SIGTERM at each line that its main thread runs in `threading`, once it has a handler.
SIGNALLED = """
import signal, sys, threading
from evalfleet.cli.app import main

def on_line(*_):
    if callable(signal.getsignal(signal.SIGTERM)):
        signal.raise_signal(signal.SIGTERM)
    return on_line

sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename == threading.__file__ else None)
main()
"""


@pytest.mark.parametrize("command", [["worker"], ["serve", "--port", 0]], ids=["worker", "serve"])
def test_a_signal_that_arrives_while_the_main_thread_holds_a_lock_stops_the_process(
    project, spawn, redis_server, command
):
    process = spawn([sys.executable, "-c", SIGNALLED, *command, "--redis", redis_server.url], project.folder)
    assert process.wait(60) == 0
    assert '"stopping"' in process.stderr
