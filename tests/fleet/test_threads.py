"""A worker's main thread counts the functions that hang, while its event loop abandons more of them."""

import asyncio
import sys
import threading

from evalfleet_worker.threads import Threads
from support.processes import wait_until


def test_a_function_that_is_abandoned_during_a_count_is_in_the_next_one():
    threads, released, abandoned = Threads(), threading.Event(), []

    async def abandon_one():
        call = asyncio.create_task(threads.run(released.wait))
        await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        abandoned.append(call)

    def interleave(*_):  # at each function call, where Python may switch threads
        if len(abandoned) < 10:
            runner.run(abandon_one())

    with asyncio.Runner() as runner:
        runner.run(abandon_one())
        tracer = sys.gettrace()
        sys.settrace(interleave)
        try:
            meanwhile = threads.abandoned
        finally:
            sys.settrace(tracer)
    assert 1 <= meanwhile < threads.abandoned == len(abandoned)
    released.set()
    wait_until(lambda: threads.abandoned == 0)
