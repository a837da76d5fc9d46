"""The worker's side of the seam, on Redis."""

import json
from itertools import chain
from typing import Any, Literal

from redis.asyncio import BlockingConnectionPool, Redis

from evalfleet_shared.fleet import keys
from evalfleet_shared.fleet.backend import WORKER_SECONDS, ClaimStatus
from evalfleet_shared.fleet.connection import CLIENT_OPTIONS, reaching
from evalfleet_shared.fleet.messages import Batch, Manifest, WorkerState
from evalfleet_shared.fleet.quotas import QuotaGrant, QuotaRequest


class RedisWorkerBackend:
    def __init__(self, client: Redis) -> None:
        self._client = client
        self._claim, self._reserve, self._charge = (
            client.register_script(keys.lua(name)) for name in ("claim", "reserve", "charge")
        )
        self._beat = client.register_script(keys.lua("clock", "beat"))
        self._exchange = client.register_script(keys.lua("clock", "quota", "exchange"))

    @classmethod
    def to(cls, url: str) -> "RedisWorkerBackend":
        return cls(Redis.from_pool(BlockingConnectionPool.from_url(url, max_connections=16, **CLIENT_OPTIONS)))

    async def manifest(self, key: str) -> Manifest | None:
        with reaching():
            text = await self._client.get(keys.ExperimentKeys(key).manifest)
        return Manifest.model_validate_json(text) if text else None

    async def claim(self, key: str, worker: str, tickets: dict[int, str]) -> ClaimStatus:
        own = keys.ExperimentKeys(key)
        arguments: list[Any] = [worker, *chain(*tickets.items())]
        with reaching():
            permitted, held = await self._claim([own.claims, own.permit], arguments)
        return ClaimStatus(bool(permitted), set(map(int, held)))

    async def beat(self, state: WorkerState) -> bool:
        arguments: list[Any] = [state.id, state.model_dump_json(), WORKER_SECONDS]
        with reaching():
            return bool(await self._beat([keys.WORKERS, *keys.QUEUE_LEVELS.values()], arguments))

    async def leave(self, worker: str) -> None:
        with reaching():
            await self._client.hdel(keys.WORKERS, worker)

    async def report(self, key: str, batch: Batch) -> None:
        stream = keys.ExperimentKeys(key).stream
        with reaching():
            async with self._client.pipeline(transaction=False) as pipeline:
                pipeline.xadd(stream, {"batch": batch.model_dump_json(exclude_defaults=True)})
                pipeline.expire(stream, keys.KEEP_SECONDS)
                await pipeline.execute()

    async def reserve(self, key: str, call: str, amount: float) -> Literal["reserved", "over_budget", "no_permit"]:
        own = keys.ExperimentKeys(key)
        with reaching():
            answer: Any = await self._reserve([own.ledger, own.permit], [call, f"{amount:.15f}"])
        return "reserved" if answer == "reserved" else "over_budget" if answer == "over_budget" else "no_permit"

    async def charge(self, key: str, call: str, amount: float) -> None:
        with reaching():
            await self._charge([keys.ExperimentKeys(key).ledger], [call, amount])

    async def exchange(self, quota: str, ask: QuotaRequest) -> QuotaGrant:
        with reaching():
            grant: QuotaGrant = json.loads(await self._exchange([keys.QUOTA_PREFIX + quota], [json.dumps(ask)]))
        grant["delays"] = list(grant["delays"])  # Redis writes an empty list as {}
        return grant

    async def close(self) -> None:
        await self._client.aclose()
