"""A worker inside the driver's process, with no Redis between them."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from evalfleet_shared.fleet.local_backend import LocalBackend, LocalQuotas
from evalfleet_shared.fleet.messages import Envelope
from evalfleet_shared.once import once
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.execution.timing import new_event_loop
from evalfleet_worker.runtime.engine import Engine
from evalfleet_worker.targets.registry import target_of
from evalfleet_worker.user_code import UserCode

REPORT_LINGER = 0.002


@once
def local_quotas() -> LocalQuotas:
    """Experiments that run at once in one process share their quotas, as on a fleet."""
    return LocalQuotas()


def slots_for(plan: Plan) -> int:
    return plan.spec.concurrency or target_of(plan.spec, plan.answers).default_concurrency


@contextmanager
def own_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """Runs that share users' modules need one loop, since an async client is bound to the loop that first used it."""
    loop = new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="evalfleet-loop", daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join(timeout=5)
        if not thread.is_alive():
            loop.close()


@contextmanager
def embedded_backend(
    slots: int, code: UserCode, loop: asyncio.AbstractEventLoop | None = None
) -> Iterator[LocalBackend]:
    """`loop` runs in another thread, and is for users' async clients, which are bound to the loop that made them."""
    with ExitStack() as stack:
        running = loop or stack.enter_context(own_loop())
        envelopes: asyncio.Queue[Envelope] = asyncio.Queue()
        fleet = LocalBackend(
            lambda envelope: running.call_soon_threadsafe(envelopes.put_nowait, envelope), local_quotas()
        )
        engine = Engine(fleet, slots, lambda _: code, REPORT_LINGER, on_fleet=False)
        fleet.suspend_calls = engine.resources.slots.suspend

        async def consume() -> None:
            while True:
                await engine.take(await envelopes.get())

        async def start() -> asyncio.Task[None]:
            await engine.start()
            return asyncio.create_task(consume())

        async def stop() -> None:
            consumer.cancel()
            await asyncio.wait([consumer])
            await engine.stop(grace=0)

        consumer = asyncio.run_coroutine_threadsafe(start(), running).result()
        try:
            yield fleet
        finally:
            asyncio.run_coroutine_threadsafe(stop(), running).result()
