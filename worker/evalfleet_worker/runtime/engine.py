"""A worker's event loop: it claims tasks, runs them in its slots, and keeps its claims alive."""

import asyncio
import itertools
import os
import secrets
import socket
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import ValidationError
from structlog.contextvars import bind_contextvars

from evalfleet_shared.fleet.backend import WORKER_SECONDS, ClaimStatus, RedisUnavailable, WorkerBackend
from evalfleet_shared.fleet.messages import MESSAGE_VERSION, Envelope, Load, Manifest, Report, WorkerState
from evalfleet_shared.logs import log
from evalfleet_worker.claims import ClaimedItem, Interrupted, Permit
from evalfleet_worker.llm.services import WorkerResources
from evalfleet_worker.pipeline import Pipeline
from evalfleet_worker.runtime.readiness import obstacles, warm_up
from evalfleet_worker.runtime.reporter import Reporter
from evalfleet_worker.user_code import UserCode

BEAT_SECONDS = 0.5
PERMIT_TRUSTED = WORKER_SECONDS - 2  # so that a worker stops calling before its claims can lapse
IDLER_SECONDS = 5
RECHECK_SECONDS = 5
FORGET_SECONDS = 300


@dataclass
class _Experiment:
    manifest: Manifest
    epoch: int
    pipeline: Pipeline | str  # or why this worker declines
    used: float = field(default_factory=time.monotonic)
    permit: Permit = field(default_factory=Permit)


class Engine:
    def __init__(self, link: WorkerBackend, slots: int, code: Callable[[], UserCode], linger: float = 0) -> None:
        self.id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}".replace(" ", "-")
        self.equipment = WorkerResources(link, self.id)
        self.last_pulse = time.monotonic()
        self._link, self._slots, self._code = link, slots, code
        self._reporter = Reporter(link, linger)
        self._experiments: dict[str, _Experiment] = {}
        self._holds: dict[ClaimedItem, asyncio.Task[None]] = {}
        self._free_slots = asyncio.Semaphore(slots)
        self._room = asyncio.Event()
        self._stopping = False
        self._beats = itertools.count()
        self._next_alone: tuple[str, set[int]] | None = None  # claimed, and waiting for the worker to empty
        self._queue_seen_empty = time.monotonic()
        self._heart: asyncio.Task[None] | None = None

    async def start(self) -> None:
        with suppress(RedisUnavailable):
            await self._beat()
        self._heart = asyncio.create_task(self._beat_forever())

    async def take(self, envelope: Envelope) -> None:
        """Starts the envelope's tasks, and returns once there is room for more.

        What cannot be claimed is dropped: the driver sends it again.
        """
        alone = any(task.alone for task in envelope.tasks)
        try:
            experiment = await self._experiment(envelope)
            asked, tickets = time.monotonic(), {task.item: task.ticket for task in envelope.tasks}
            standing = await self._link.claim(envelope.key, self.id, tickets)
            if alone and standing.held and self._holds:
                self._next_alone = (envelope.key, standing.held)
                await self._until_holding(0)
                self._next_alone = None
                asked, standing = time.monotonic(), await self._link.claim(envelope.key, self.id, tickets)
        except RedisUnavailable:
            return
        tasks = [task for task in envelope.tasks if task.item in standing.held]
        pipeline = experiment.pipeline if experiment else "it cannot read this release's messages"
        if isinstance(pipeline, str) or experiment is None:
            for task in tasks:
                reason = f"worker {self.id}: {pipeline}"
                self._reporter.add(
                    envelope.key, Report(item=task.item, ticket=task.ticket, ending="declined", reason=reason)
                )
            await asyncio.sleep(BEAT_SECONDS if tasks else 0)  # lets the workers that can run it get there first
            return
        self._heed(experiment, standing, asked, [])
        for task in tasks:
            hold = ClaimedItem(envelope.key, experiment.manifest, experiment.permit, task)
            if self._stopping:
                hold.interrupt("released")
            self._holds[hold] = asyncio.create_task(self._run(hold, pipeline))
        await self._until_holding(0 if alone else self._slots - 1)

    def stop_taking(self) -> None:
        self._stopping = True
        self._room.set()
        for hold in self._holds:
            hold.interrupt("released")

    def abandon(self) -> None:
        for task in self._holds.values():
            task.cancel()

    def starved_for(self, last_taken: float) -> float:
        """For how long tasks have stood in the queue while this worker took none."""
        return time.monotonic() - max(last_taken, self._queue_seen_empty)

    async def stop(self, grace: float) -> None:
        """Lets calls in flight finish for that long, and hands everything else back."""
        self.stop_taking()
        if self._holds:
            await asyncio.wait(self._holds.values(), timeout=grace)
        if running := list(self._holds.values()):
            self.abandon()
            await asyncio.wait(running, timeout=1)
        await self._reporter.close(timeout=3)
        if self._heart is not None:
            self._heart.cancel()
            await asyncio.wait([self._heart])
        for lane in self.equipment.lanes.values():
            await lane.close()
        with suppress(RedisUnavailable):
            await self._link.leave(self.id)
        await self.equipment.clients.close()

    async def _until_holding(self, most: int) -> None:
        while len(self._holds) > most and not self._stopping:
            self._room.clear()
            await self._room.wait()

    async def _experiment(self, envelope: Envelope) -> _Experiment | None:
        known = self._experiments.get(envelope.key)
        if known and known.epoch >= envelope.epoch:
            if not isinstance(known.pipeline, str):
                known.used = time.monotonic()
            if time.monotonic() - known.used < RECHECK_SECONDS:
                return known
        try:
            manifest = await self._link.manifest(envelope.key) if envelope.version == MESSAGE_VERSION else None
        except ValidationError:
            return None
        if manifest is None:
            if envelope.version == MESSAGE_VERSION:
                raise RedisUnavailable("the experiment has ended, or Redis has lost it")
            return None
        pipeline = await asyncio.to_thread(self._prepare, manifest)
        if isinstance(pipeline, str):
            log.warning("declining", experiment=manifest.experiment, reason=pipeline)
        else:
            log.info("joining", experiment=manifest.experiment)
        experiment = _Experiment(manifest, envelope.epoch, pipeline, permit=known.permit if known else Permit())
        self._experiments[envelope.key] = experiment
        return experiment

    def _prepare(self, manifest: Manifest) -> Pipeline | str:
        code = self._code()
        try:
            if found := obstacles(manifest, code):
                return " ".join(map(str, found))
            warm_up(manifest.plan)
            return Pipeline(manifest.plan, self.equipment, code)
        except Exception as error:
            return f"it cannot set up the evaluators: {error}"

    async def _run(self, hold: ClaimedItem, pipeline: Pipeline) -> None:
        task = hold.task
        bind_contextvars(experiment=hold.manifest.experiment, item=task.example.id, repetition=task.repetition)

        def report(**news: object) -> None:
            made = Report(item=task.item, ticket=task.ticket, spend=hold.take_spend(), **news)
            self._reporter.add(hold.key, made)

        finished = False
        try:
            async with self._free_slots:
                hold.check()
                hold.started = True
                if task.alone:
                    report(started_alone=True)
                    await self._reporter.flush(timeout=PERMIT_TRUSTED)
                await pipeline.run(hold, report)
                finished = True
        except Interrupted:
            pass
        except Exception as error:
            log.exception("an item failed in a way that it should not")
            hold.interrupt("halted", f"evalfleet failed on example {task.example.id}: {type(error).__name__}")
        finally:
            report(
                ending="finished" if finished else hold.ending or "released", reason=hold.reason, charged=hold.charged
            )
            del self._holds[hold]
            self._room.set()

    def _heed(self, experiment: _Experiment, standing: ClaimStatus, asked: float, holds: list[ClaimedItem]) -> None:
        experiment.permit.until = asked + PERMIT_TRUSTED if standing.permitted else 0
        for hold in holds:
            if not standing.permitted or hold.task.item not in standing.held:
                hold.interrupt("released")

    async def _beat_forever(self) -> None:
        reachable = True
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            self.last_pulse = time.monotonic()
            try:
                await self._beat()
                reachable = True
            except RedisUnavailable as error:
                if reachable:
                    log.warning("Redis is unreachable; keeping results until it is back", cause=str(error))
                reachable, self._queue_seen_empty = False, time.monotonic()
            except Exception:
                log.exception("a heartbeat failed")

    async def _beat(self) -> None:
        if len(self._holds) >= self._slots:
            for lane in self.equipment.lanes.values():
                lane.hand_back_idlers(IDLER_SECONDS)
        held: dict[str, list[ClaimedItem]] = {}
        for hold in self._holds:
            held.setdefault(hold.key, []).append(hold)
        loads = {
            key: Load(
                items={hold.task.item for hold in holds},
                running=sum(hold.started and (hold.calls_in_flight > 0 or not hold.queued_for) for hold in holds),
                waiting=Counter(hold.queued_for[0] for hold in holds if hold.queued_for),
            )
            for key, holds in held.items()
        }
        if self._next_alone:
            key, items = self._next_alone
            loads.setdefault(key, Load()).items.update(items)
        slots = 0 if self._stopping else self._slots
        state = WorkerState(id=self.id, slots=slots, beat=next(self._beats), held=len(self._holds), loads=loads)
        if not await self._link.beat(state):
            self._queue_seen_empty = time.monotonic()
        for key, holds in held.items():
            asked, experiment = time.monotonic(), self._experiments[key]
            standing = await self._link.claim(key, self.id, {hold.task.item: hold.task.ticket for hold in holds})
            self._heed(experiment, standing, asked, holds)
            experiment.used = asked
        for key in [key for key, old in self._experiments.items() if time.monotonic() - old.used > FORGET_SECONDS]:
            if all(hold.key != key for hold in self._holds):
                del self._experiments[key]
