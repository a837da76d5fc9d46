"""Threads that start together, as the drivers of a matrix do, share what a process has only one of."""

import subprocess
import sys

import pytest

# Each thread is held up as it enters the function that makes the object, so all of them ask before it exists.
TOGETHER = """
import threading, time
from concurrent.futures import ThreadPoolExecutor
from {module} import {name} as get

def linger(frame, event, _):
    if event == "call" and frame.f_code is get.__wrapped__.__code__:
        time.sleep(0.2)

threading.setprofile(linger)
with ThreadPoolExecutor(4) as pool:
    results = list(pool.map(lambda _: get(), range(4)))
print(len(set(map(id, results))))
"""


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("evalfleet.runs.embedded", "local_quotas"),
        ("evalfleet.api.job", "background_loop"),
        ("evalfleet.api.evaluate", "_temporary_store"),
        ("evalfleet_shared.secrets", "_known_secrets"),
    ],
)
def test_threads_that_ask_at_once_get_the_same_object(module, name):
    script = TOGETHER.format(module=module, name=name)
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "1\n"
