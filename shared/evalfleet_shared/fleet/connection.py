"""Connects to Redis, for us and for Celery, and reads the state of the fleet."""

import json
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

import redis

from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.fleet import keys
from evalfleet_shared.fleet.backend import FleetView, RedisUnavailable
from evalfleet_shared.fleet.messages import Demand, WorkerState
from evalfleet_shared.fleet.quotas import QuotaState
from evalfleet_shared.secrets import redact, register_secret

if TYPE_CHECKING:
    from celery import Celery

CLIENT_OPTIONS: dict[str, Any] = {"decode_responses": True, "socket_timeout": 5, "socket_connect_timeout": 3}


@contextmanager
def redis_errors() -> Iterator[None]:
    """Turns any failure of Redis, including a full memory, into RedisUnavailable."""
    try:
        yield
    except (redis.RedisError, OSError) as error:
        raise RedisUnavailable(redact(str(error))) from error


def client_for(url: str) -> redis.Redis:
    """Returns a client that has not connected yet. Raises Refused."""
    try:
        parts = urlsplit(url)
        only_tls_options = all(name.startswith("ssl_") for name, _ in parse_qsl(parts.query))  # Celery ignores others
        if parts.scheme not in ("redis", "rediss") or not only_tls_options:
            raise ValueError
        client = redis.Redis.from_url(url, **CLIENT_OPTIONS)
    except (ValueError, TypeError):
        fix = "Write it as redis://:PASSWORD@host:6379/0 or rediss://..., and percent-encode symbols in the password."
        raise Refused(Problem("The Redis URL is malformed.", fix)) from None
    register_secret(parts.password or "")
    return client


def connect(url: str) -> redis.Redis:
    """Returns a client that has answered a ping. Raises Refused."""
    client = client_for(url)
    try:
        client.ping()
    except (redis.RedisError, OSError) as error:
        client.close()
        fix = "Start one with `redis-server`, or correct --redis (EVALFLEET_REDIS_URL)."
        if isinstance(error, redis.AuthenticationError):
            fix = "Give the password in the URL: redis://:PASSWORD@host:6379."
        raise Refused(Problem(redact(f"Cannot use Redis at {url} ({str(error).rstrip('.')})."), fix)) from None
    return client


def celery_app(url: str) -> "Celery[Any]":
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
    if parts.scheme == "rediss":  # kombu checks no certificate unless it is told to
        files = {name: path for name, path in parse_qsl(parts.query) if name.startswith("ssl_")}
        app.conf.broker_use_ssl = {**files, "ssl_cert_reqs": ssl.CERT_REQUIRED}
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
