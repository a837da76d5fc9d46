"""The worker's backend on a fleet, which uses Redis."""

import asyncio
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.exceptions import OutOfMemoryError

from evalfleet_shared.fleet import keys
from evalfleet_shared.fleet.backend import WORKER_SECONDS, ClaimStatus
from evalfleet_shared.fleet.connection import CLIENT_OPTIONS, redis_errors
from evalfleet_shared.fleet.ledger import Balance, Hold, Outputs
from evalfleet_shared.fleet.messages import Batch, Manifest, WorkerState
from evalfleet_shared.fleet.quotas import QuotaGrant, QuotaRequest


@contextmanager
def _command() -> Iterator[None]:
    """Raises RedisUnavailable for any failure of Redis, and CancelledError if the task was cancelled meanwhile.

    redis-py sends through `asyncio.wait_for`, which on Python 3.11 swallows a cancellation that arrives as the
    send ends. A loop such as the heartbeat's would then run on, and a worker that is stopping would wait for it.
    """
    task = asyncio.current_task()
    assert task is not None
    cancellations = task.cancelling()  # a task that is already cancelled may be cleaning up
    try:
        with redis_errors():
            yield
    finally:
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError


class RedisWorkerBackend:
    def __init__(self, url: str) -> None:
        self._client = Redis.from_pool(BlockingConnectionPool.from_url(url, max_connections=64, **CLIENT_OPTIONS))
        sources = [("claim",), ("reserve",), ("charge",), ("clock", "beat"), ("clock", "quota", "exchange")]
        self._scripts = {files[-1]: self._client.register_script(keys.lua("when_full", *files)) for files in sources}

    async def manifest(self, key: str) -> Manifest | None:
        with _command():
            text = await self._client.get(keys.ExperimentKeys(key).manifest)
        return Manifest.model_validate_json(text) if text else None

    async def image(self, key: str, digest: str) -> str | None:
        with _command():
            data_url: Any = await self._client.hget(keys.ExperimentKeys(key).images, digest)
        return data_url or None

    async def claim(self, key: str, worker: str, tickets: dict[int, str]) -> ClaimStatus:
        names = keys.ExperimentKeys(key)
        permitted, claimed = await self._run("claim", [names.claims, names.permit], worker, *chain(*tickets.items()))
        return ClaimStatus(bool(permitted), set(map(int, claimed)))

    async def heartbeat(self, state: WorkerState) -> bool:
        names = [keys.WORKERS, *keys.QUEUE_LEVELS.values()]
        return bool(await self._run("beat", names, state.id, state.model_dump_json(), WORKER_SECONDS))

    async def leave(self, worker: str) -> None:
        with _command():
            await self._client.hdel(keys.WORKERS, worker)

    async def report(self, key: str, batch: Batch) -> None:
        stream, text = keys.ExperimentKeys(key).stream, batch.model_dump_json(exclude_defaults=True)
        with _command():
            async with self._client.pipeline(transaction=False) as pipeline:
                pipeline.xadd(stream, {"batch": text})
                pipeline.expire(stream, keys.KEEP_SECONDS)
                added, _ = await pipeline.execute(raise_on_error=False)  # it would quote the command
            if isinstance(added, OutOfMemoryError):
                size = math.ceil(len(text.encode()) / 1000)
                raise OutOfMemoryError(f"it is full, with no room for {size:,} kB more; raise maxmemory")
            if isinstance(added, Exception) and not str(added).startswith("WRONGTYPE"):  # see `erase_experiment`
                raise added

    async def reserve(self, key: str, hold: Hold) -> Balance | None:
        names, amounts = keys.ExperimentKeys(key), (f"{amount:.15f}" for amount in (hold.amount, hold.likely))
        if not (
            reply := await self._run(
                "reserve", [names.ledger, names.permit], hold.call, *amounts, hold.spare, hold.kind
            )
        ):
            return None
        granted, ledger, (unspent, room), (replies, largest, overran) = reply
        outputs = Outputs(int(replies), int(largest), bool(int(overran)))
        return Balance(bool(granted), ledger, float(unspent), float(room), outputs)

    async def charge(self, key: str, hold: Hold, amount: float, news: Outputs) -> None:
        await self._run("charge", [keys.ExperimentKeys(key).ledger], hold.call, amount, hold.kind, *map(int, news))

    async def exchange(self, quota: str, request: QuotaRequest) -> QuotaGrant:
        reply = await self._run("exchange", [keys.QUOTA_PREFIX + quota], json.dumps(request))
        grant: QuotaGrant = json.loads(reply)
        grant["delays"] = list(grant["delays"])  # Redis writes an empty list as {}
        return grant

    async def close(self) -> None:
        await self._client.aclose()

    async def _run(self, script: str, names: list[str], *arguments: Any) -> Any:
        with _command():
            return await self._scripts[script](names, arguments)
