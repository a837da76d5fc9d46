"""Reads the state of the fleet: workers, running experiments and quotas."""

import json

import redis

from evalfleet_shared.fleet import keys
from evalfleet_shared.fleet.backend import FleetView
from evalfleet_shared.fleet.connection import redis_errors
from evalfleet_shared.fleet.messages import Demand, WorkerState
from evalfleet_shared.fleet.quotas import QuotaState


def observe(client: redis.Redis, quotas: list[str] | None = None) -> FleetView:
    """Returns a view with the named quotas, or with every quota in recent use. Raises RedisUnavailable."""
    with redis_errors():
        if quotas is None:
            quota_keys = client.scan_iter(f"{keys.QUOTA_PREFIX}*", count=1000)
            quotas = sorted({str(key).removeprefix(keys.QUOTA_PREFIX) for key in quota_keys})
        script = client.register_script(keys.lua("clock", "quota", "observe"))
        workers, demands, states = script([keys.WORKERS, keys.DEMANDS, *(keys.QUOTA_PREFIX + name for name in quotas)])
        with client.pipeline(transaction=False) as pipeline:
            for level in keys.QUEUE_LEVELS.values():
                pipeline.llen(level)
            queued = sum(pipeline.execute())
    return FleetView(
        workers=sorted(map(WorkerState.model_validate_json, workers), key=lambda worker: worker.id),
        demands=[Demand.model_validate_json(demand) for demand in demands],
        quotas={n: QuotaState(name=n, **json.loads(state)) for n, state in zip(quotas, states, strict=True) if state},
        queued=queued,
    )
