"""A worker's event loop: it claims tasks, runs them in its slots, and keeps its claims alive."""

import asyncio
import itertools
import os
import secrets
import socket
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from structlog.contextvars import bind_contextvars

from evalfleet_shared.fleet.backend import WORKER_SECONDS, ClaimStatus, RedisUnavailable, WorkerBackend
from evalfleet_shared.fleet.messages import Envelope, Load, Manifest, Report, WorkerState
from evalfleet_shared.logs import log
from evalfleet_worker.claims import ClaimedItem, Interrupted
from evalfleet_worker.images import fetch_images
from evalfleet_worker.llm.resources import WorkerResources
from evalfleet_worker.runtime.experiments import Experiment, Experiments, Setup
from evalfleet_worker.runtime.reporter import Reporter
from evalfleet_worker.user_code import UserCode

BEAT_SECONDS = 0.5
PERMIT_SECONDS = WORKER_SECONDS - 2  # so that a worker stops calling before its claims can lapse
PREEMPT_SECONDS = 5
LEAVE_SECONDS = 5  # if Redis is not told by then, what the worker holds there lapses
REFUSED_SECONDS = 2  # a full Redis that the driver is draining takes a report sooner


class Engine:
    def __init__(
        self, backend: WorkerBackend, slots: int, code: Callable[[Manifest], UserCode], linger: float, on_fleet: bool
    ) -> None:
        self.id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}".replace(" ", "-")
        self.resources = WorkerResources(backend, self.id, slots, on_fleet)
        self.last_heartbeat = time.monotonic()
        self._backend, self._slots = backend, slots
        self._reporter = Reporter(backend, self.id if on_fleet else None, linger)
        self._experiments = Experiments(self.resources, code)
        self._claims: dict[ClaimedItem, asyncio.Task[None]] = {}
        self._capacity, self._running = slots, 0  # it is above the slots where Redis is far away
        self._unstarted: deque[asyncio.Future[None]] = deque()
        self._taken_out_of: set[tuple[str, int]] = set()
        self._slot_freed = asyncio.Event()
        self._stopping = self._abandoned = False
        self._beats = itertools.count()
        self._next_alone: tuple[str, set[int]] | None = None  # claimed, and waiting for the worker to empty
        self._queue_seen_empty = time.monotonic()
        self._heartbeat: asyncio.Task[None] | None = None

    async def start(self) -> None:
        with suppress(RedisUnavailable):
            await self._beat()
        self._heartbeat = asyncio.create_task(self._beat_forever())

    async def take(self, envelope: Envelope) -> None:
        """Starts the envelope's tasks, and returns once there is room for more.

        What cannot be claimed is dropped: the driver sends it again.
        """
        if self.id in envelope.avoid:
            await self._pass_on(envelope)
            return
        alone = any(task.alone for task in envelope.tasks)
        try:
            experiment = await self._experiments.join(envelope, self._busy())
            # They are fetched first, since the driver drops an item's images once it is claimed.
            images = await fetch_images(self._backend, envelope.key, envelope.tasks)
            tickets = {task.item: task.ticket for task in envelope.tasks if task.item in images}
            asked_at = time.monotonic()
            status = await self._backend.claim(envelope.key, self.id, tickets)
            if alone and status.held and self._claims:
                self._next_alone = (envelope.key, status.held)
                await self._wait_until(lambda: not self._claims)
                self._next_alone = None
                asked_at, status = time.monotonic(), await self._backend.claim(envelope.key, self.id, tickets)
        except RedisUnavailable:
            return
        tasks = [task for task in envelope.tasks if task.item in status.held]
        setup = experiment.setup if experiment else "it cannot read this release's messages"
        if isinstance(setup, str) or experiment is None:
            reason = f"worker {self.id}: {setup}"
            for task in tasks:
                report = Report(item=task.item, ticket=task.ticket, ending="declined", reason=reason)
                self._reporter.add(envelope.key, report)
            await asyncio.sleep(BEAT_SECONDS if tasks else 0)  # lets the workers that can run it get there first
            return
        self._apply_status(experiment, status, asked_at, [])
        for task in tasks:
            claim = ClaimedItem(envelope.key, experiment.manifest, experiment.permit, task, images[task.item])
            if self._stopping:
                claim.interrupt("released")
            self._experiments.in_use[setup] += 1
            self._claims[claim] = asyncio.create_task(self._run(claim, setup))
        await self._wait_until(lambda: len(self._claims) < (1 if alone else self._capacity))

    def abandon(self) -> None:
        self._abandoned = True
        for task in self._claims.values():
            task.cancel()

    def report_error(self, for_at_least: float) -> str | None:
        """Returns why Redis, though it answers, has taken none of some experiment's results for that long."""
        return self._reporter.any_refusal(for_at_least)

    def starved_for(self, last_taken: float) -> float:
        """Returns how long tasks have waited in the queue while this worker took none."""
        return time.monotonic() - max(last_taken, self._queue_seen_empty)

    async def stop(self, grace: float) -> None:
        """Lets calls in flight finish and reach Redis for that long, and hands everything else back."""
        self._stopping, deadline = True, time.monotonic() + grace
        self._slot_freed.set()
        for claim in self._claims:
            claim.interrupt("released")
        if self._claims:
            await asyncio.wait(self._claims.values(), timeout=grace)
        if running := list(self._claims.values()):
            self.abandon()
            await asyncio.wait(running, timeout=1)
        while self._reporter.unsent_items() and not self._abandoned and time.monotonic() < deadline:
            await self._reporter.flush(timeout=BEAT_SECONDS)
        await self._reporter.close(timeout=3)
        if self._heartbeat is not None:
            self._heartbeat.cancel()
            await asyncio.wait([self._heartbeat])
        await self.resources.accounts.close()
        with suppress(RedisUnavailable, TimeoutError):
            async with asyncio.timeout(LEAVE_SECONDS):
                await asyncio.gather(*(limiter.close() for limiter in self.resources.limiters.values()))
                await self._backend.leave(self.id)
        await self.resources.admission.close()
        await self.resources.connections.close()

    async def _pass_on(self, envelope: Envelope) -> None:
        """Hands back tasks that the driver wants run elsewhere."""
        key, cause = envelope.key, envelope.avoid[self.id]
        if cause and (key, envelope.epoch) not in self._taken_out_of:
            self._taken_out_of.add((key, envelope.epoch))
            name = joined.manifest.experiment if (joined := self._experiments.get(key)) else key
            log.warning("taken out, because what failed here succeeded on other workers", experiment=name, cause=cause)
        for task in envelope.tasks:
            self._reporter.add(key, Report(item=task.item, ticket=task.ticket, ending="released"))
        if not self._experiments.serves_another(key):
            await asyncio.sleep(BEAT_SECONDS)  # it has nothing else to do, and lets the others get there first

    def _busy(self) -> set[str]:
        return {claim.key for claim in self._claims}

    async def _wait_until(self, has_room: Callable[[], bool]) -> None:
        while not (has_room() or self._stopping):
            self._slot_freed.clear()
            await self._slot_freed.wait()

    async def _run(self, claim: ClaimedItem, setup: Setup) -> None:
        task = claim.task
        bind_contextvars(experiment=claim.manifest.experiment, item=task.example.id, repetition=task.repetition)

        def report(**fields: object) -> None:
            message = Report(item=task.item, ticket=task.ticket, spend=claim.take_spend(), **fields)
            self._reporter.add(claim.key, setup.stamp.apply(message))

        finished, claim.report, claim.reported = False, report, partial(self._reporter.sent, claim.key)
        try:
            while self._running >= self._capacity:  # a message can hold more tasks than there was room for
                self._unstarted.append(asyncio.get_running_loop().create_future())
                await claim.wait(self._unstarted[-1])
            claim.check()
            claim.started = True
            self._running += 1
            if task.alone:
                report(started_alone=True)
                await self._reporter.flush(timeout=PERMIT_SECONDS)
            await setup.pipeline.run(claim, report)
            finished = True
        except Interrupted:
            pass
        except Exception as error:
            log.exception("an item failed unexpectedly")
            claim.interrupt("halted", f"evalfleet failed on example {task.example.id}: {type(error).__name__}")
        finally:
            ending = "finished" if finished else claim.ending or "released"
            report(ending=ending, reason=claim.reason, unreachable=claim.unreachable)
            claim.images.release()
            del self._claims[claim]
            self._experiments.in_use[setup] -= 1
            self._running -= claim.started
            self._offer_room(1)

    def _offer_room(self, items: int) -> None:
        self._slot_freed.set()
        while items > 0 and self._unstarted:
            if not (waiter := self._unstarted.popleft()).done():
                waiter.set_result(None)
                items -= 1

    def _apply_status(
        self, experiment: Experiment, status: ClaimStatus, asked_at: float, claims: list[ClaimedItem]
    ) -> None:
        experiment.permit.until = asked_at + PERMIT_SECONDS if status.permitted else 0
        for claim in claims:
            if not status.permitted or claim.task.item not in status.held:
                claim.interrupt("released")

    async def _beat_forever(self) -> None:
        reachable = True
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            self.last_heartbeat = time.monotonic()
            try:
                await self._beat()
                reachable = True
            except RedisUnavailable as error:
                if reachable:
                    log.warning("Redis is unreachable; keeping results until it is back", cause=str(error))
                reachable, self._queue_seen_empty = False, time.monotonic()
                self._reporter.forget_refusals()
            except Exception:
                log.exception("a heartbeat failed")

    async def _beat(self) -> None:
        if not self._claims:
            self.resources.slots.forget_durations()
        round_trip = self.resources.round_trips.seconds
        self._capacity = self._slots + self.resources.slots.read_ahead(round_trip)
        self._offer_room(self._capacity - self._running)
        if len(self._claims) >= self._capacity:
            for limiter in self.resources.limiters.values():
                limiter.preempt_waiters(PREEMPT_SECONDS)
        held: dict[str, list[ClaimedItem]] = {}
        for claim in self._claims:
            held.setdefault(claim.key, []).append(claim)
        loads = {
            key: Load(
                items={claim.task.item for claim in claims},
                running=sum(claim.started and (claim.calls_in_flight > 0 or not claim.queued_for) for claim in claims),
                waiting=Counter(claim.queued_for[0] for claim in claims if claim.queued_for),
            )
            for key, claims in held.items()
        }
        if self._next_alone:
            key, items = self._next_alone
            loads.setdefault(key, Load()).items.update(items)
        for key, items in self._reporter.unsent_items().items():  # or the driver would send them again
            load = loads.setdefault(key, Load())
            load.items.update(items)
            load.report_error = self._reporter.refusal(key, REFUSED_SECONDS)
        state = WorkerState(
            id=self.id,
            slots=0 if self._stopping else self._slots,
            beat=next(self._beats),
            held=len(self._claims),
            round_trip=round_trip,
            slot_seconds=self.resources.slots.mean_seconds,
            cpu=self.resources.admission.state(),
            loads=loads,
            accounts=self.resources.accounts.statement(),
        )
        with self.resources.round_trips.timing():
            if not await self._backend.heartbeat(state):
                self._queue_seen_empty = time.monotonic()
        for key, claims in held.items():
            if (experiment := self._experiments.get(key)) is None:  # its items ended meanwhile, and it was dropped
                continue
            asked_at = time.monotonic()
            status = await self._backend.claim(key, self.id, {claim.task.item: claim.task.ticket for claim in claims})
            self._apply_status(experiment, status, asked_at, claims)
            experiment.used = asked_at
        self._experiments.forget_idle(self._busy())
