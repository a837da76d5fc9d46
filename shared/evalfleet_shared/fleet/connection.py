"""Connects to Redis, for us and for Celery, and reads the state of the fleet."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import redis

from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.fleet import keys, redis_url, requirements
from evalfleet_shared.fleet.backend import FleetView, RedisUnavailable
from evalfleet_shared.fleet.messages import Demand, WorkerState
from evalfleet_shared.fleet.quotas import QuotaState
from evalfleet_shared.logs import log
from evalfleet_shared.secrets import redact

if TYPE_CHECKING:
    from celery import Celery

CLIENT_OPTIONS: dict[str, Any] = {"decode_responses": True, "socket_timeout": 5, "socket_connect_timeout": 3}

_importing_celery = threading.Lock()


@contextmanager
def redis_errors() -> Iterator[None]:
    """Turns any failure of Redis, including a full memory, into RedisUnavailable."""
    try:
        yield
    except (redis.RedisError, OSError) as error:
        raise RedisUnavailable(redact(str(error))) from error


def client_for(url: str) -> redis.Redis:
    """Returns a client that has not connected yet. Raises Refused."""
    redis_url.tls_options(url)
    return redis.Redis.from_url(url, **CLIENT_OPTIONS)


def connect(url: str) -> redis.Redis:
    """Returns a client of a server that has answered, and can do all that a fleet needs. Raises Refused."""
    client, address = client_for(url), redis_url.shown(url)
    try:
        client.ping()
        if not (problem := requirements.unmet_requirement(client)):
            if policy := requirements.eviction_policy(client):
                _warn_of_eviction(address, policy)
            return client
    except (redis.RedisError, OSError) as error:
        problem = requirements.explain(error, uses_tls=url.startswith("rediss:"))
    client.close()
    raise Refused(Problem(redact(f"Cannot use Redis at {address} ({problem.what})."), problem.fix))


@cache  # once is enough
def _warn_of_eviction(address: str, policy: str) -> None:
    log.warning(
        f"Redis at {address} has maxmemory-policy {policy}. When it is full it will drop results that are paid for,"
        " and the budget's ledger. Set maxmemory-policy noeviction."
    )


def celery_app(url: str) -> "Celery[Any]":
    with _importing_celery:  # it swaps its own module while it loads, which breaks another thread's import
        from celery import Celery

    parts = urlsplit(url)
    broker = parts._replace(query="").geturl()

    class FixedBrokerCelery(Celery):
        """Ignores CELERY_BROKER_URL and the like, which override any setting but are meant for the user's app."""

        def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
            return super().connection_for_read(broker, **options)

        def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
            return super().connection_for_write(broker, **options)

    app = FixedBrokerCelery("evalfleet", set_as_current=False, loader="app", backend="disabled", fixups=[])
    app.conf.update(
        task_default_queue=keys.QUEUE,
        task_ignore_result=True,
        accept_content=["json"],
        # These survive repeated kills of Redis. Remote control crashes a partly busy worker when Redis
        # dies, and with any other prefetch one failed ack leaves the worker alive but consuming nothing.
        worker_prefetch_multiplier=0,
        task_acks_late=True,
        worker_enable_remote_control=False,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        broker_connection_retry_on_startup=True,
        task_publish_retry=False,
        # Claims track what is outstanding, so kombu's record of unacked messages would only leave stale keys.
        broker_transport_options={"ack_emulation": False, "socket_timeout": 5, "socket_connect_timeout": 3},
    )
    if options := redis_url.tls_options(url):  # kombu checks no certificate unless it is told to
        app.conf.broker_use_ssl = options
    return app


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
