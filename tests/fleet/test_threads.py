"""A collection that one thread reads may be added to by another at any moment."""

import asyncio
import secrets
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

from evalfleet_shared.secrets import Masker, register_secret
from evalfleet_worker.execution.children import Children
from evalfleet_worker.threads import Threads
from support.processes import wait_until


@contextmanager
def interleaved(action):
    """Runs the action before the block, and at its first hundred calls, where Python may switch threads."""
    results, tracer = [action()], sys.gettrace()
    sys.settrace(lambda *_: results.append(action()) if len(results) <= 100 else None)
    try:
        yield results
    finally:
        sys.settrace(tracer)


def test_a_function_that_is_abandoned_during_a_count_is_in_the_next_one():
    threads, released = Threads(), threading.Event()

    async def abandon_one():
        call = asyncio.create_task(threads.run(released.wait))
        await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])

    with asyncio.Runner() as runner, interleaved(lambda: runner.run(abandon_one())) as abandoned:
        meanwhile = threads.abandoned
    assert 1 <= meanwhile < threads.abandoned == len(abandoned)
    released.set()
    wait_until(lambda: threads.abandoned == 0)


def test_a_call_can_be_given_up_while_others_start_processes():
    def start_one():
        call = Children("other", timeout=1)
        call.note(SimpleNamespace(pid=0, returncode=0))
        return call

    async def give_up():
        call = Children("given up", timeout=1)
        with interleaved(start_one):
            return await call.warn_of_survivors()

    assert asyncio.run(give_up()) is False


def test_an_archive_can_be_masked_while_tokens_are_fetched():
    with interleaved(lambda: register_secret(f"sk-0{secrets.token_hex(8)}")) as tokens:
        masker = Masker()
    assert masker.in_text(tokens[0]) == "*" * len(tokens[0])
