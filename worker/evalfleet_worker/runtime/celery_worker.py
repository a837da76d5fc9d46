"""The Celery worker. Its solo pool takes a message, hands it to the event loop, and waits while the loop is full."""

import asyncio
import json
import signal
import threading
import time
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any, TypeVar

from celery.worker import state as celery_state
from pydantic import ValidationError

from evalfleet_shared.fleet import keys
from evalfleet_shared.fleet.connection import celery_app
from evalfleet_shared.fleet.messages import Envelope, Manifest, Task
from evalfleet_shared.fleet.redis_worker import RedisWorkerBackend
from evalfleet_shared.logs import log
from evalfleet_worker.evaluators.registry import evaluator_types
from evalfleet_worker.execution.timing import new_event_loop
from evalfleet_worker.runtime.engine import Engine
from evalfleet_worker.runtime.readiness import load_sdk
from evalfleet_worker.user_code import AllowList, UserCode

T = TypeVar("T")

REPORT_LINGER = 0.01
MAX_ABANDONED_THREADS = 50
STUCK_SECONDS = 60
WATCH_SECONDS = 0.1


def _envelope(body: str) -> Envelope:
    try:
        return Envelope.model_validate_json(body)
    except ValidationError:
        # It is from another release. Every version has these fields, so its items can be declined with the reason.
        raw = json.loads(body)
        tasks = [Task.model_construct(item=task["item"], ticket=task["ticket"]) for task in raw["tasks"]]  # type: ignore[call-arg]
        return Envelope.model_construct(version=0, key=raw["key"], epoch=2**62, tasks=tasks)


class Worker:
    def __init__(self, redis_url: str, slots: int, folders: Sequence[Path], allowed: AllowList, grace: float) -> None:
        self._url, self._grace, self._folders, self._allowed = redis_url, grace, folders, allowed
        self._loop = new_event_loop()
        self._backend = RedisWorkerBackend(redis_url)
        self._engine = Engine(self._backend, slots, self._code, REPORT_LINGER, on_fleet=True)
        self._stopping = False  # not an Event: the signal's handler would wait for a lock that its own thread holds
        self._exit_code = 0
        self._last_consumed, self._handing_over = time.monotonic(), False

    def health_problem(self) -> str | None:
        """Returns what is stuck, if anything. Being idle, full, short of quota or cut off from Redis is not."""
        if time.monotonic() - self._engine.last_heartbeat > STUCK_SECONDS:
            return "the event loop is blocked"
        if error := self._engine.report_error(for_at_least=STUCK_SECONDS):
            return f"Redis does not take its results: {error}"
        if self._engine.starved_for(self._last_consumed) > STUCK_SECONDS and not self._handing_over:
            return "tasks are waiting, and this worker has room but takes none"
        return None

    def run(self) -> int:
        """Works until SIGTERM or SIGINT, and returns the exit code."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stop())
        load_sdk()  # so that a worker which says that it is ready starts at once
        evaluator_types()
        threading.Thread(target=self._loop.run_forever, name="evalfleet-loop", daemon=True).start()
        self._await(self._engine.start())
        # Celery gets a thread that can be left behind: while Redis is away, it ignores a stop.
        consumer = threading.Thread(target=self._consume, name="evalfleet-celery", daemon=True)
        consumer.start()
        log.info("ready", worker=self._engine.id)
        while not self._stopping:
            if problem := self._fatal_problem(consumer):
                log.error(problem)
                self._stop(exit_code=1)
            else:
                time.sleep(WATCH_SECONDS)
        log.info("stopping", grace=self._grace)
        try:
            self._await(self._engine.stop(self._grace), timeout=self._grace + 15)
        except TimeoutError:
            log.error("the event loop is blocked; exiting without it")
            return 1
        consumer.join(timeout=2)
        self._await(self._backend.close())
        return self._exit_code

    def _fatal_problem(self, consumer: threading.Thread) -> str | None:
        if not consumer.is_alive() and not self._stopping:  # a signal ends it too, and may have come just now
            return "Celery's consumer has ended"
        if self._engine.resources.threads.abandoned > MAX_ABANDONED_THREADS:
            return "too many functions hang past their timeouts; exiting for a restart"
        return None

    def _code(self, manifest: Manifest) -> UserCode:
        """The plan's own folders are the driver's, and play no part here."""
        return UserCode(self._folders, None, manifest.plan.functions, self._allowed, manifest.code)

    def _stop(self, exit_code: int = 0) -> None:
        if self._stopping:  # asked twice: give up the grace
            self._grace = 0
            self._loop.call_soon_threadsafe(self._engine.abandon)
        self._exit_code = self._exit_code or exit_code
        celery_state.should_stop = 0  # type: ignore[assignment]
        self._stopping = True

    def _await(self, coroutine: Coroutine[Any, Any, T], timeout: float | None = None) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(timeout)

    def _consume(self) -> None:
        app: Any = celery_app(self._url)
        app.set_current()  # Celery looks tasks up in the current app

        def run_items(body: str) -> None:
            self._handing_over = True
            try:
                self._await(self._engine.take(_envelope(body)))
            finally:
                self._last_consumed, self._handing_over = time.monotonic(), False

        app.task(name=keys.TASK_NAME, shared=False)(run_items)
        app.WorkController(
            hostname=f"evalfleet@{self._engine.id}",
            pool_cls="solo",
            concurrency=1,
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
        ).start()
