"""A worker stops by cancelling its tasks, so no command to Redis may swallow a cancellation, whenever it arrives."""

import asyncio
import itertools
from contextlib import suppress

import pytest

from evalfleet_shared.fleet import keys
from evalfleet_shared.fleet.backend import RedisUnavailable
from evalfleet_shared.fleet.ledger import Hold, Outputs
from evalfleet_shared.fleet.messages import Batch, WorkerState
from evalfleet_shared.fleet.quotas import QuotaRequest
from evalfleet_shared.fleet.redis_worker import RedisWorkerBackend
from evalfleet_worker.runtime.engine import Engine

HOLD = Hold("worker call", 0.01)
REQUEST = QuotaRequest(worker="worker", in_flight=0, wants=[], urgent=False, limits={}, news={})
COMMANDS = {
    "manifest": ["key"],
    "image": ["key", "digest"],
    "claim": ["key", "worker", {0: "ticket"}],
    "heartbeat": [WorkerState(id="worker", slots=1)],
    "leave": ["worker"],
    "report": ["key", Batch(reports=[])],
    "reserve": ["key", HOLD],
    "charge": ["key", HOLD, 0.01, Outputs()],
    "exchange": ["quota", REQUEST],
}


async def turn_loop(turns):
    for _ in range(turns):
        await asyncio.sleep(0)


async def turns_that_lose_a_cancellation(command):
    """Cancels the command after each turn of the loop, until it is over before it can be cancelled."""
    lost = []
    for turns in range(50):
        with suppress(RedisUnavailable):
            await command()  # a cancellation closes the connection, and this opens another
        task = asyncio.create_task(command())
        await turn_loop(turns)
        was_running = task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        if not was_running:
            break
        if not task.cancelled():
            lost.append(turns)
    return lost


@pytest.fixture
def on_backend(redis_server):
    backend = RedisWorkerBackend(redis_server.url)
    with asyncio.Runner() as runner:
        yield lambda scenario: runner.run(scenario(backend))
        runner.run(backend.close())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_can_be_cancelled_at_any_moment(on_backend, name):
    async def scenario(backend):
        return await turns_that_lose_a_cancellation(lambda: getattr(backend, name)(*COMMANDS[name]))

    assert on_backend(scenario) == []


def test_a_command_that_redis_refuses_can_be_cancelled_at_any_moment(on_backend, redis_server):
    with redis_server.client() as client:
        client.set(keys.WORKERS, "not a hash")

    async def scenario(backend):
        with pytest.raises(RedisUnavailable, match="WRONGTYPE"):
            await backend.leave("worker")
        return await turns_that_lose_a_cancellation(lambda: backend.leave("worker"))

    assert on_backend(scenario) == []


def test_a_cancelled_task_can_still_use_redis_to_clean_up(on_backend):
    async def scenario(backend):
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
        return await backend.claim("key", "worker", {})

    assert on_backend(scenario) == (False, set())


@pytest.mark.parametrize("turns", range(3))
def test_a_worker_that_is_stopped_during_a_heartbeat_leaves(redis_server, turns):
    beating, beats = asyncio.Event(), itertools.count()

    class Backend(RedisWorkerBackend):
        async def heartbeat(self, state):
            if next(beats):  # the first is part of starting
                beating.set()
            return await super().heartbeat(state)

    async def scenario(client):
        backend = Backend(redis_server.url)
        engine = Engine(backend, 1, code=None, linger=0, on_fleet=True)
        await engine.start()
        assert client.hkeys(keys.WORKERS) == [engine.id]
        await beating.wait()
        await turn_loop(turns)
        await asyncio.wait_for(engine.stop(grace=0), timeout=30)  # it only keeps a broken test from hanging
        await backend.close()

    with redis_server.client() as client:
        asyncio.run(scenario(client))
        assert client.hkeys(keys.WORKERS) == []
